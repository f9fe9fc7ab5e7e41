{{- if .Values.migrationHook -}}
# Before an upgrade, so that a failed migration leaves the old release running.
apiVersion: batch/v1
kind: Job
metadata:
  name: paddock-migrate
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: post-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-migrate
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "paddock.pod" (list . 10001) | nindent 6 }}
      containers:
        - name: ledger
          command: {{ include "paddock.migrate" . | splitList " " | toJson }}
          {{- include "paddock.gatewayContainer" . | nindent 10 }}
        {{- if and .Values.airflow.enabled .Release.IsUpgrade }}
        - name: airflow
          image: {{ include "paddock.image" (list . "airflow") }}
          command: [airflow, db, migrate]
          envFrom:
            # Optional, since this may be the upgrade that turns Airflow on.
            - secretRef: {name: {{ include "paddock.airflowSecret" . }}, optional: true}
          resources: {{ get .Values.airflow.resources "api-server" | toJson }}
          securityContext: {{- include "paddock.confined" . | nindent 12 }}
        {{- end }}
{{- end }}
