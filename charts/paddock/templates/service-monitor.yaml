{{- with .Values.serviceMonitor }}{{ if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: paddock-gateway
  namespace: {{ $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-gateway
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval }}
      authorization:
        credentials:
          name: {{ required "Set serviceMonitor.tokenSecret: /metrics needs a token." .tokenSecret }}
          key: token
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: paddock
  namespace: {{ $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec: {{ $.Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: paddock-dashboard
  namespace: {{ $.Release.Namespace }}
  labels:
    grafana_dashboard: "1"
data:
  paddock.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}{{ end }}
