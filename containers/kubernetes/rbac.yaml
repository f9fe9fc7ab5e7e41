# Written by `make manifests`, from charts/paddock.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-airflow
  namespace: paddock
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-prepare
  namespace: paddock
# It has no rights in the cluster, and only carries pull secrets or a cloud identity.
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-models
  namespace: paddock
# It has no rights in the cluster, and only carries pull secrets or a cloud identity.
automountServiceAccountToken: false
# For the download step of an InferenceService that release 0.1.0 made.
secrets:
  - name: paddock-models
---
# Only `paddock doctor` uses this, to count GPUs. All else works without it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paddock-doctor
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: paddock-doctor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: paddock-doctor}
subjects:
  - {kind: ServiceAccount, name: "paddock-airflow", namespace: "paddock"}
---
# Airflow's tasks and triggers are the only part of Paddock that talks to the Kubernetes API.
# The role covers both kinds of service, since running models keep their kind.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paddock-airflow
  namespace: paddock
rules:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [create, delete, get, list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, delete, get, list]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete, get]}
  - {apiGroups: [""], resources: [pods, configmaps], verbs: [create, delete, get, list, patch]}
  - {apiGroups: [""], resources: [pods/log, persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paddock-airflow
  namespace: paddock
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: paddock-airflow}
subjects:
  - {kind: ServiceAccount, name: "paddock-airflow", namespace: "paddock"}
