# Written by `make manifests`, from charts/paddock.
---
# Airflow and the gateway both read these. docs/settings.md lists all that there are.
apiVersion: v1
kind: ConfigMap
metadata:
  name: paddock
  namespace: paddock
data:
  PADDOCK_AIRFLOW_PUBLIC_URL: "http://127.0.0.1:8080"
  PADDOCK_AIRFLOW_URL: "http://airflow:8080"
  PADDOCK_GPU_MEMORY: "80"
  PADDOCK_NAMESPACE: "paddock"
  PADDOCK_PLATFORM: "kubernetes"
  PADDOCK_PREPARE_IMAGE: "registry.example.com/paddock-prepare:0.2.0"
  PADDOCK_SERVING: "kserve"
  PADDOCK_STORE: "s3://my-bucket/paddock"
  PADDOCK_URL: "http://127.0.0.1:8000"
