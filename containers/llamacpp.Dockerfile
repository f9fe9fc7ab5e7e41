# Runs `paddock prepare` for the llamacpp engine. BASE is one of llama.cpp's `full` images, pinned
# to a build, which has the converter and llama-quantize.
ARG BASE
FROM $BASE

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/paddock
ENV PATH=/opt/paddock/bin:/app:$PATH \
    LD_LIBRARY_PATH=/app:/usr/local/nvidia/lib64

# The dependencies come first, for an empty package, so that a change of the code reuses them.
ARG EXTRAS=prepare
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
ENTRYPOINT ["paddock"]
CMD ["prepare", "--help"]
