# Only `store.uri` is required. Objects have fixed names, so give each release its own namespace.

store:
  # s3://bucket/prefix
  uri: ""
  # For a store other than AWS.
  endpoint: ""
  region: ""
  # Leave the keys empty to use a cloud identity: see `serviceAccounts`.
  accessKeyId: ""
  secretAccessKey: ""
  sessionToken: ""
  # Keys that can only read, for models' pods. Empty, those pods get signed links and no keys.
  reader:
    accessKeyId: ""
    secretAccessKey: ""

hub:
  # For private and gated repos.
  token: ""
  # A mirror of huggingface.co.
  endpoint: ""

image:
  # Where you pushed the images of containers/, such as registry.example.com/team.
  registry: ""
  # Empty, it is the chart's appVersion.
  tag: ""
  # The names of secrets that may pull them.
  pullSecrets: []

# `deployment`, or `kserve` on a cluster that has it.
serving: deployment

# Any of docs/settings.md, such as `PADDOCK_GPU_MEMORY: 24`. These win over what the chart sets.
settings: {}

# Laid over every service and every prepare pod. See "Patches" in docs/pods.md.
servicePatch: {}
preparePatch: {}

# Custom engines by name, as docs/engines.md declares them.
engines: {}

modelCache:
  enabled: true
  # The claim is made once, and outlives an uninstall. To enlarge it, edit it and then this.
  size: 200Gi
  # ReadWriteMany, with a class that allows it, or ReadWriteOnce if only one node has GPUs. Empty, a
  # cluster of one node, with GPUs, gets ReadWriteOnce, and any other gets no cache.
  accessMode: ""
  storageClass: ""
  existingClaim: ""

# Secrets of your own, in place of those that the chart makes. docs/production.md lists their keys.
existingSecrets:
  # In place of `paddock` and `paddock-airflow`.
  paddock: ""
  airflow: ""
  # True if you make `paddock-prepare` and `paddock-models`, whose names are fixed.
  store: false

# Lets `helm template`, which cannot read the secrets that exist, make new ones at each run.
newSecrets: false

# More secrets whose keys become variables of Airflow and the gateway, such as a provider's API key.
extraSecrets: []

postgresql:
  # False to use a server of your own, with the two URLs below or with `existingSecrets`.
  enabled: true
  # Each as postgresql://user:password@host/name.
  ledgerUrl: ""
  airflowUrl: ""
  image: postgres:18.1
  size: 20Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}

airflow:
  # False to use the Airflow that `external` describes.
  enabled: true
  external:
    url: ""
    # A user and a password, or a token.
    username: admin
    password: ""
    token: ""
    # Of its workers and its triggerer, as {name, namespace}. They get Paddock's role, and their
    # namespaces may reach the models and the ledger.
    serviceAccounts: []
  # As a browser reaches it. This suits a port-forward.
  publicUrl: http://127.0.0.1:8080
  # More variables, such as AIRFLOW__CORE__PARALLELISM.
  env: {}
  # For task logs and the safety judge.
  size: 50Gi
  storageClass: ""
  resources:
    api-server:
      requests: {cpu: 250m, memory: 1Gi}
    scheduler:
      requests: {cpu: "2", memory: 4Gi}
    dag-processor:
      requests: {cpu: 100m, memory: 512Mi}
    triggerer:
      requests: {cpu: 250m, memory: 1Gi}

gateway:
  replicas: 2
  # Such as GKE's cloud.google.com/backend-config, without which its ingress ends requests at 30 s.
  serviceAnnotations: {}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}

# Of Airflow, the gateway, PostgreSQL and the migration.
nodeSelector: {}
tolerations: []

# Annotations, such as those that give a cloud identity. That of `models` should only read.
serviceAccounts:
  airflow: {}
  prepare: {}
  models: {}

# False for a tool that runs hooks before the first install too. Pods migrate as they start anyway.
migrationHook: true

# Lets Paddock size pods for your nodes. False makes nothing outside the namespace.
nodeReader: true

networkPolicy:
  enabled: true
  # More peers that may reach models' pods, which ask for no token.
  modelClients: []

ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # `secret` needs `tlsSecret`. `external` is for a load balancer that has the certificate. With
  # `none`, tokens travel as plain text.
  tls: secret
  tlsSecret: ""

# Also adds the alert rules and the Grafana dashboard of monitoring/.
serviceMonitor:
  enabled: false
  # A secret whose key `token` holds a token of the gateway. The role `app` is enough.
  tokenSecret: ""
  interval: 30s
  labels: {}
