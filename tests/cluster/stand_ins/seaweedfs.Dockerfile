# Stands in for SeaweedFS's image, which has wget and keeps its files in /data.
ARG BASE
FROM $BASE
RUN apt-get update && apt-get install --yes --no-install-recommends wget
COPY weed /usr/bin/
WORKDIR /data
ENTRYPOINT ["sh", "-c", "exec weed \"$@\" -dir=/data", "-"]
