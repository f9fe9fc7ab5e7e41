# Stands in for llama.cpp's `full` image: its programs and its converter in /app.
ARG BASE
FROM $BASE
COPY . /opt/llama.cpp
RUN ln -s /opt/llama.cpp/bin /app
