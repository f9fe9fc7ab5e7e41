# The large libraries that four images need, as one layer that they share. Otherwise each would be
# installed, copied and unpacked four times. tests/containers installs each extra on its own.
ARG BASE
FROM $BASE
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --constraint /tmp/requirements.txt \
    boto3 llmcompressor peft scipy sqlalchemy torch
