{{- $settings := dict
  "PADDOCK_PLATFORM" "kubernetes"
  "PADDOCK_NAMESPACE" .Release.Namespace
  "PADDOCK_SERVING" .Values.serving
  "PADDOCK_STORE" (required "Set store.uri to s3://bucket/prefix." .Values.store.uri)
  "PADDOCK_PREPARE_IMAGE" (include "paddock.image" (list . "prepare"))
  "PADDOCK_FETCH_IMAGE" (include "paddock.image" (list . "gateway"))
  "PADDOCK_LLAMACPP_PREPARE_IMAGE" (include "paddock.image" (list . "llamacpp"))
  "PADDOCK_AIRFLOW_URL" "http://airflow:8080"
  "PADDOCK_AIRFLOW_PUBLIC_URL" .Values.airflow.publicUrl
  "PADDOCK_URL" "http://127.0.0.1:8000"
}}
{{- if not .Values.airflow.enabled }}
  {{- $url := required "Set airflow.external.url, or airflow.enabled." .Values.airflow.external.url }}
  {{- $_ := set $settings "PADDOCK_AIRFLOW_URL" $url }}
  {{- $_ = set $settings "PADDOCK_AIRFLOW_USERNAME" .Values.airflow.external.username }}
{{- end }}
{{- with .Values.ingress }}{{ if .enabled }}
  {{- $_ := set $settings "PADDOCK_URL" (include "paddock.ingressUrl" $) }}
{{- end }}{{ end }}
{{- with include "paddock.cacheClaim" . }}
  {{- $_ := set $settings "PADDOCK_MODEL_CACHE_CLAIM" . }}
  {{- if not $.Values.modelCache.existingClaim }}
    {{- $_ = set $settings "PADDOCK_MODEL_CACHE_SIZE" (print $.Values.modelCache.size "B") }}
  {{- end }}
{{- end }}
{{- with .Values.hub.endpoint }}{{ $_ := set $settings "HF_ENDPOINT" . }}{{ end }}
{{- range $value, $name := dict "servicePatch" "SERVICE_PATCH" "preparePatch" "PREPARE_PATCH" "engines" "ENGINES_FILE" }}
  {{- if get $.Values $value }}{{ $_ := set $settings (print "PADDOCK_" $name) (printf "/etc/paddock/%s.json" $value) }}{{ end }}
{{- end }}
{{- range $name, $value := .Values.settings }}{{ $_ := set $settings $name $value }}{{ end -}}
# Airflow and the gateway both read these. docs/settings.md lists all that there are.
apiVersion: v1
kind: ConfigMap
metadata:
  name: paddock
  namespace: {{ .Release.Namespace }}
data:
  {{- range $name, $value := $settings }}
  {{ $name }}: {{ include "paddock.text" $value | quote }}
  {{- end }}
{{- with include "paddock.files" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: paddock-files
  namespace: {{ $.Release.Namespace }}
data: {{- . | replace "\n" "\n  " }}
{{- end }}
