# Airflow with Paddock's DAGs. It has every extra, because tasks judge safety with torch, and on
# the local platform they also prepare and serve models.
ARG BASE=python:3.11.13-slim-bookworm
FROM $BASE

# The dependencies come first, for an empty package, so that a change of the code reuses them.
ARG EXTRAS=all
COPY pyproject.toml requirements.txt /source/
RUN cd /source && mkdir -p plugins/paddock dags && touch README.md LICENSE \
    && pip install --no-cache-dir --constraint /source/requirements.txt "/source[$EXTRAS]"
COPY . /source
RUN pip install --no-cache-dir --no-deps --force-reinstall /source

RUN useradd --uid 10001 --create-home paddock \
    && install --directory --owner paddock /var/lib/paddock
USER 10001
WORKDIR /home/paddock
ENV PADDOCK_HOME=/var/lib/paddock \
    AIRFLOW_HOME=/var/lib/paddock/airflow \
    AIRFLOW__CORE__LOAD_EXAMPLES=False \
    AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST='[{"name": "paddock", "classpath": "paddock.airflow.bundle.PaddockDagBundle", "kwargs": {}}]' \
    PYTHONUNBUFFERED=1
CMD ["airflow", "scheduler"]
