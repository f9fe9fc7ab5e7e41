# Stands in for PostgreSQL's official image: its programs on PATH, and `postgres` as user 999.
ARG BASE
FROM $BASE
RUN groupadd --gid 999 postgres && useradd --uid 999 --gid 999 postgres \
    && mkdir /etc/postgresql-common \
    && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \
    && apt-get update \
    && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-confold postgresql-15
ENV PATH=/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
