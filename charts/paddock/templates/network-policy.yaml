{{- if .Values.networkPolicy.enabled }}
{{- $own := dict "key" "app.kubernetes.io/name" "operator" "In" "values" (list "paddock-airflow" "paddock-gateway" "paddock-reconciler" "paddock-migrate") }}
{{- $peers := list (dict "podSelector" (dict "matchExpressions" (list $own))) }}
{{- if not .Values.airflow.enabled }}{{ range .Values.airflow.external.serviceAccounts }}
  {{- $peers = append $peers (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .namespace))) }}
{{- end }}{{ end }}
{{- $guarded := dict
  "models" (list (dict "paddock/role" "model") (concat $peers .Values.networkPolicy.modelClients))
  "signer" (list (dict "app.kubernetes.io/name" "paddock-signer") (list (dict "podSelector" (dict "matchLabels" (dict "paddock/role" "model")))))
  "airflow" (list (dict "app.kubernetes.io/name" "paddock-airflow") $peers)
  "postgresql" (list (dict "app.kubernetes.io/name" "paddock-postgresql") $peers)
}}
{{- range $name, $rule := $guarded }}
---
# Only the gateway is open to all. A port-forward passes any policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: paddock-{{ $name }}
  namespace: {{ $.Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{ first $rule | toJson }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ last $rule | uniq | toJson }}
{{- end }}
{{- end }}
