# It wakes, scales and restarts services. A lease in the ledger lets one copy work at a time.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-reconciler
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-reconciler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-reconciler
      {{- include "paddock.restartOnChange" . | replace "\n" "\n      " }}
    spec:
      serviceAccountName: paddock-airflow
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
        - name: reconciler
          args: [reconciler]
          {{- include "paddock.gatewayContainer" . | nindent 10 }}
          {{- if include "paddock.files" . }}
          volumeMounts:
            - {name: files, mountPath: /etc/paddock}
          {{- end }}
