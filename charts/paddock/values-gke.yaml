# GKE, with Cloud Storage through its S3 API. Replace the bucket, the project and the host, and
# give HMAC keys with --set store.accessKeyId=...,store.secretAccessKey=...
store:
  uri: s3://my-models/paddock
  endpoint: https://storage.googleapis.com
  region: auto
image:
  registry: us-docker.pkg.dev/my-project/paddock
# Filestore lets every GPU node share one copy of the weights. Its smallest volume is 1 TiB.
modelCache: {accessMode: ReadWriteMany, storageClass: standard-rwx, size: 1024Gi}
settings:
  # For when the GPU pool is at zero, and no node can tell.
  PADDOCK_GPU_MEMORY: 22.5
servicePatch:
  spec:
    predictor:
      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
gateway:
  # Make a BackendConfig named `paddock` with `timeoutSec: 900`, or requests end at 30 s.
  serviceAnnotations:
    cloud.google.com/backend-config: '{"default": "paddock"}'
    cloud.google.com/neg: '{"ingress": true}'
ingress:
  enabled: true
  host: paddock.example.com
  tlsSecret: paddock-tls
  annotations: {kubernetes.io/ingress.class: gce-internal, kubernetes.io/ingress.allow-http: "false"}
