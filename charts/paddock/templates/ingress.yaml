{{- with .Values.ingress }}{{ if .enabled -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: paddock-gateway
  namespace: {{ $.Release.Namespace }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ .host | quote }}], secretName: {{ .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ required "Set ingress.host." .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: gateway, port: {name: http}}
{{- end }}{{ end }}
