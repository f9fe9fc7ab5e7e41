# The gateway, the reconciler, and `paddock fetch` in model pods.
ARG BASE=python:3.11.13-slim-bookworm
FROM $BASE

# The dependencies come first, for an empty package, so that a change of the code reuses them.
ARG EXTRAS=gateway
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
    PYTHONUNBUFFERED=1
EXPOSE 8000
ENTRYPOINT ["paddock"]
CMD ["gateway", "--host", "0.0.0.0"]
