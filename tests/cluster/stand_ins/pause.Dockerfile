# Holds a pod's namespaces.
ARG BASE
FROM $BASE
ENTRYPOINT ["sleep", "infinity"]
