# `make manifests` renders the chart with these into containers/kubernetes/.
forKustomize: true
store:
  uri: s3://my-bucket/paddock
serving: kserve
modelCache:
  enabled: false
settings:
  PADDOCK_PREPARE_IMAGE: registry.example.com/paddock-prepare:0.2.0
  PADDOCK_GPU_MEMORY: 80
