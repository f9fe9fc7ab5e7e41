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
{{- end }}{{ end }}
