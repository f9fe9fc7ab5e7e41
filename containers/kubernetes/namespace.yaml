apiVersion: v1
kind: Namespace
metadata:
  # With KServe, at most 18 characters, so that every model's host name fits in 63.
  name: paddock
  labels:
    # Whoever may make pods here still cannot make one that reaches into its node.
    pod-security.kubernetes.io/enforce: baseline
