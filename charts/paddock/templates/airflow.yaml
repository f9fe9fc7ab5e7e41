{{- define "paddock.airflowContainer" -}}
image: {{ include "paddock.image" (list . "airflow") }}
envFrom:
  - configMapRef: {name: paddock}
  - secretRef: {name: {{ include "paddock.secret" . }}}
  - secretRef: {name: {{ include "paddock.airflowSecret" . }}}
  - secretRef: {name: paddock-prepare, optional: true}
  {{- range .Values.extraSecrets }}
  - secretRef: {name: {{ . }}}
  {{- end }}
env:
  {{- $env := dict
    "AIRFLOW__CORE__PARALLELISM" 8
    "AIRFLOW__CORE__EXECUTION_API_SERVER_URL" "http://127.0.0.1:8080/execution/"
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS" "admin:admin"
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE" "/var/lib/paddock/passwords.json"
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL" 3600
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT" 60
    "HF_HOME" "/var/lib/paddock/hub"
  }}
  {{- range $name, $value := .Values.airflow.env }}{{ $_ := set $env $name $value }}{{ end }}
  {{- range $name, $value := $env }}
  - {name: {{ $name }}, value: {{ include "paddock.text" $value | quote }}}
  {{- end }}
volumeMounts:
  - {name: home, mountPath: /var/lib/paddock}
  {{- if include "paddock.files" . }}
  - {name: files, mountPath: /etc/paddock}
  {{- end }}
securityContext: {{- include "paddock.confined" . | nindent 2 }}
{{- end }}
{{- if .Values.airflow.enabled -}}
# A small Airflow in one pod. That is enough, since the heavy work runs in pods of its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-airflow
  namespace: {{ .Release.Namespace }}
spec:
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-airflow
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-airflow
      {{- include "paddock.restartOnChange" . | replace "\n" "\n      " }}
    spec:
      serviceAccountName: paddock-airflow
      {{- include "paddock.pod" (list . 10001) | nindent 6 }}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: paddock-airflow}}
        {{- if include "paddock.files" . }}
        - {name: files, configMap: {name: paddock-files}}
        {{- end }}
      initContainers:
        # It makes the tables of a new installation, whose database no hook could wait for.
        - name: migrate
          command:
            - sh
            - -ec
            - |
              python -c 'import json, os; print(json.dumps({"admin": os.environ["PADDOCK_AIRFLOW_PASSWORD"]}))' \
                > "$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"
              {{ include "paddock.migrate" . }}
              exec airflow db migrate
          resources: {{ get .Values.airflow.resources "api-server" | toJson }}
          {{- include "paddock.airflowContainer" . | nindent 10 }}
      containers:
        {{- $jobs := dict "scheduler" "SchedulerJob" "dag-processor" "DagProcessorJob" "triggerer" "TriggererJob" }}
        {{- range $name := list "api-server" "scheduler" "dag-processor" "triggerer" }}
        - name: {{ $name }}
          command: [airflow, {{ $name }}]
          resources: {{ get $.Values.airflow.resources $name | toJson }}
          {{- if eq $name "api-server" }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /api/v2/monitor/health, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /api/v2/monitor/health, port: http}
          {{- else }}
          {{- if eq $name "dag-processor" }}
          # Until then, Airflow would refuse a submission.
          startupProbe:
            exec:
              command: [airflow, dags, details, paddock_submission]
            initialDelaySeconds: 20
            periodSeconds: 15
            timeoutSeconds: 60
            failureThreshold: 40
          {{- end }}
          livenessProbe:
            exec:
              command: [airflow, jobs, check, --local, --job-type, {{ get $jobs $name }}]
          {{- end }}
            initialDelaySeconds: 120
            periodSeconds: 120
            timeoutSeconds: 60
            failureThreshold: 3
          {{- include "paddock.airflowContainer" $ | nindent 10 }}
        {{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: paddock-airflow
  namespace: {{ .Release.Namespace }}
spec: {{- include "paddock.claim" .Values.airflow | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  # As `paddock-airflow`, it would set PADDOCK_AIRFLOW_PORT to a URL in other pods here.
  name: airflow
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: paddock-airflow
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
