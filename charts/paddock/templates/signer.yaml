{{- if include "paddock.hasSigner" . -}}
# It signs a link for each read of a model's pod, which so needs no keys. Weights do not pass through it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-signer
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-signer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-signer
      {{- include "paddock.restartOnChange" . | replace "\n" "\n      " }}
    spec:
      serviceAccountName: paddock-prepare
      {{- include "paddock.pod" (list . 10001) | nindent 6 }}
      containers:
        - name: signer
          image: {{ include "paddock.image" (list . "gateway") }}
          {{- $stores := list (get .Values.settings "PADDOCK_STORE" | default .Values.store.uri) }}
          {{- range .Values.engines }}{{ with .store }}{{ $stores = append $stores . }}{{ end }}{{ end }}
          command: [paddock, cache, sign, --host=0.0.0.0, --port=8000]
          args: {{ toJson $stores }}
          envFrom:
            - secretRef: {name: paddock-prepare}
            - secretRef: {name: paddock-models}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext: {{- include "paddock.confined" . | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: signer
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: paddock-signer
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- end }}
