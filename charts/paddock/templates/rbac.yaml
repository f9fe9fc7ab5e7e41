{{- $account := list (dict "name" "paddock-airflow" "namespace" .Release.Namespace) }}
{{- $subjects := concat $account (.Values.airflow.enabled | ternary list .Values.airflow.external.serviceAccounts) }}
{{- range $part := list "airflow" "prepare" "models" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-{{ $part }}
  namespace: {{ $.Release.Namespace }}
  {{- with get $.Values.serviceAccounts $part }}
  annotations: {{ toJson . }}
  {{- end }}
{{- if ne $part "airflow" }}
# It has no rights in the cluster, and only carries pull secrets or a cloud identity.
automountServiceAccountToken: false
{{- end }}
{{- include "paddock.pullSecrets" $ }}
{{- end }}
---
# Airflow's tasks and the reconciler are the only parts of Paddock that talk to the Kubernetes API.
# The role covers both kinds of service, since running models keep their kind.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paddock-airflow
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [create, delete, get, list, patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, delete, get, list, patch]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete, get]}
  - {apiGroups: [""], resources: [pods, configmaps], verbs: [create, delete, get, list, patch]}
  - {apiGroups: [""], resources: [pods/log, persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paddock-airflow
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: paddock-airflow}
subjects:
  {{- range $subjects }}
  - {kind: ServiceAccount, name: {{ .name | quote }}, namespace: {{ .namespace | quote }}}
  {{- end }}
{{- if .Values.nodeReader }}
{{- $name := eq .Release.Namespace "paddock" | ternary "paddock-doctor" (print "paddock-doctor-" .Release.Namespace) }}
---
# To size pods for the nodes, and to refuse what fits on none. All else works without it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  {{- range $subjects }}
  - {kind: ServiceAccount, name: {{ .name | quote }}, namespace: {{ .namespace | quote }}}
  {{- end }}
{{- end }}
