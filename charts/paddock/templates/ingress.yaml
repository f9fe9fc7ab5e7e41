{{- with .Values.ingress }}{{ if .enabled -}}
{{- $_ := required "Set ingress.host." .host }}
{{- if eq (empty .tlsSecret) (eq .tls "secret") }}
  {{- fail "Tokens pass through the ingress. Set either ingress.tlsSecret, or ingress.tls=external if a load balancer has the certificate, or ingress.tls=none for plain HTTP." }}
{{- end -}}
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
    - host: {{ .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: gateway, port: {name: http}}
{{- end }}{{ end }}
