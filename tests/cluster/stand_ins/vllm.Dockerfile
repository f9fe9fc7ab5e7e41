# Stands in for vLLM's image: `vllm` on PATH, and a user 2000 in group 0. It is the CPU build.
ARG BASE
FROM $BASE
RUN apt-get install --yes --no-install-recommends libnuma1 \
    && useradd --uid 2000 --gid 0 --create-home vllm
COPY . /opt/vllm
ARG START
RUN printf '#!/bin/sh\nexec env PYTHONPATH=/opt/vllm %s\n' "$START" > /opt/python/bin/vllm \
    && chmod +x /opt/python/bin/vllm
