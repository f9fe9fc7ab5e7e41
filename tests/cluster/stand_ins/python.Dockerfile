# Stands in for python:3.11-slim-bookworm: `python` and `pip` on PATH. Debian's own Python is
# older than some of the locked packages allow.
ARG BASE
FROM $BASE
ARG PYTHON
COPY micromamba /usr/local/bin/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates netbase tzdata \
    && micromamba create --quiet --yes --prefix /opt/python --override-channels \
        --ssl-verify /etc/ssl/certs/ca-certificates.crt --channel conda-forge python=$PYTHON pip \
    && micromamba clean --quiet --yes --all --force-pkgs-dirs
ENV PATH=/opt/python/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
