apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-gateway
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-gateway
      {{- include "paddock.restartOnChange" . | replace "\n" "\n      " }}
    spec:
      automountServiceAccountToken: false
      # Longer than a request may take, so that running requests finish.
      terminationGracePeriodSeconds: {{ get .Values.settings "PADDOCK_REQUEST_TIMEOUT" | default 600 | float64 | int | add 15 }}
      {{- include "paddock.pod" (list . 10001) | nindent 6 }}
      {{- if include "paddock.files" . }}
      volumes:
        - {name: files, configMap: {name: paddock-files}}
      {{- end }}
      initContainers:
        - name: migrate
          command: {{ include "paddock.migrate" . | splitList " " | toJson }}
          {{- include "paddock.gatewayContainer" . | nindent 10 }}
      containers:
        - name: gateway
          {{- include "paddock.gatewayContainer" . | nindent 10 }}
          {{- if include "paddock.files" . }}
          volumeMounts:
            - {name: files, mountPath: /etc/paddock}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              # Requests keep coming until every node has dropped this pod from the Service.
              exec:
                command: [sleep, "5"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paddock-gateway
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-gateway
---
apiVersion: v1
kind: Service
metadata:
  # As `paddock-gateway`, it would set PADDOCK_GATEWAY_PORT to a URL in other pods here.
  name: gateway
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: paddock-gateway
  annotations: {{ toJson .Values.gateway.serviceAnnotations }}
spec:
  selector:
    app.kubernetes.io/name: paddock-gateway
  ports:
    - {name: http, port: 8000, targetPort: http}
