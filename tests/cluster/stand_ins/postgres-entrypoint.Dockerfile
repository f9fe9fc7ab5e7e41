# Adds what the official image does at its start, as its documentation describes it.
ARG BASE
FROM $BASE
COPY postgres-entrypoint /usr/local/bin/
ENV PGDATA=/var/lib/postgresql/data
USER postgres
ENTRYPOINT ["sh", "-e", "/usr/local/bin/postgres-entrypoint"]
