# Stands in for llama.cpp's `full` image: its programs and its converter in /app.
ARG BASE
FROM $BASE
COPY . /opt/llama.cpp
ENV MKL_ENABLE_INSTRUCTIONS=AVX2 MKL_THREADING_LAYER=SEQUENTIAL
ARG PYTHON
# The environment that containers/llamacpp.Dockerfile makes will see the shared libraries.
RUN ln -s /opt/llama.cpp/bin /app && packages=lib/python$PYTHON/site-packages \
    && mkdir -p /opt/paddock/$packages \
    && echo /opt/python/$packages > /opt/paddock/$packages/shared.pth
