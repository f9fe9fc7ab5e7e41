# Runs `paddock prepare` in prepare pods, and `paddock serve` for the transformers engine.
ARG BASE=python:3.11.13-slim-bookworm
FROM $BASE

# Triton compiles its launchers when a GPU kernel first runs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

# The dependencies come first, for an empty package, so that a change of the code reuses them.
ARG EXTRAS=prepare,serve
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
# Where GKE mounts the driver. Without it, torch finds no GPU there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENTRYPOINT ["paddock"]
CMD ["prepare", "--help"]
