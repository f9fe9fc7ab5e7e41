"""Services are Deployments or KServe InferenceServices, and weights are prepared in pods."""

# The Airflow pool that limits how many prepare pods run at once.
POOL = "paddock_prepare"
