apiVersion: v2
name: paddock
description: Quantize, deploy, check, rank and retire chat models.
type: application
version: 0.3.0
appVersion: 0.3.0
# The model cache needs sidecar containers.
kubeVersion: ">=1.29.0-0"
