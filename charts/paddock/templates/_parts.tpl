{{/* One of Paddock's images: (list $ "gateway") */}}
{{- define "paddock.image" -}}
{{- $root := first . -}}
{{- with $root.Values.image.registry }}{{ trimSuffix "/" . }}/{{ end -}}
paddock-{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "paddock.secret" }}{{ .Values.existingSecrets.paddock | default "paddock" }}{{ end }}

{{- define "paddock.airflowSecret" }}{{ .Values.existingSecrets.airflow | default "paddock-airflow" }}{{ end }}

{{/* A variable's value. Helm reads numbers as floats, and would print a large one as 1e+06. */}}
{{- define "paddock.text" }}{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}{{ end }}

{{- define "paddock.pullSecrets" }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What the specs of the chart's own pods share: (list $ GROUP_OF_ITS_VOLUMES) */}}
{{- define "paddock.pod" -}}
{{- $root := first . -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- include "paddock.pullSecrets" $root }}
{{- with $root.Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $root.Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The values that Paddock reads as files in /etc/paddock. */}}
{{- define "paddock.files" }}
{{- range $name, $value := pick .Values "servicePatch" "preparePatch" "engines" }}{{ if $value }}
{{ $name }}.json: {{ toJson $value | quote }}
{{- end }}{{ end }}
{{- end }}

{{/* The model cache's claim, or nothing. One that a single node can mount would stall other nodes. */}}
{{- define "paddock.cacheClaim" }}
{{- with .Values.modelCache }}{{ if .enabled }}
  {{- if .existingClaim }}{{ .existingClaim }}
  {{- else if .accessMode }}paddock-model-cache
  {{- else if $.Values.nodeReader }}
    {{- $nodes := (lookup "v1" "Node" "" "").items | default list }}
    {{- $gpu := get $.Values.settings "PADDOCK_GPU_RESOURCE" | default "nvidia.com/gpu" }}
    {{- /* A lone node without GPUs is one that an autoscaler will add others to. */}}
    {{- if and (eq (len $nodes) 1) (dig "status" "capacity" $gpu "" (first $nodes)) }}paddock-model-cache{{ end }}
  {{- end }}
{{- end }}{{ end }}
{{- end }}

{{/* Not empty if models' pods have neither keys nor an identity of their own. */}}
{{- define "paddock.hasSigner" }}
{{- if not (or .Values.store.reader.accessKeyId .Values.existingSecrets.store .Values.serviceAccounts.models) }}true{{ end }}
{{- end }}

{{/* Not empty if `lookup` works. A cluster answers with a list even where it has no items. */}}
{{- define "paddock.seesCluster" }}{{ if lookup "v1" "Secret" .Release.Namespace "" }}true{{ end }}{{ end }}

{{- define "paddock.ingressUrl" }}{{ eq .Values.ingress.tls "none" | ternary "http" "https" }}://{{ .Values.ingress.host }}{{ end }}

{{- define "paddock.confined" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{/* Pods read their variables once, so an upgrade that changes any has to replace them. */}}
{{- define "paddock.restartOnChange" }}
annotations:
  {{- $values := pick .Values "store" "hub" "existingSecrets" }}
  {{- $values = set $values "urls" (pick .Values.postgresql "ledgerUrl" "airflowUrl") }}
  {{- $values = set $values "airflow" .Values.airflow.external }}
  {{- $settings := include (print .Template.BasePath "/settings.yaml") . }}
  paddock/configuration: {{ print $settings (toJson $values) | sha256sum }}
{{- end }}

{{/* The spec of a volume claim, from values that have `size` and `storageClass`. */}}
{{- define "paddock.claim" -}}
accessModes: [{{ .accessMode | default "ReadWriteOnce" }}]
{{- with .storageClass }}
storageClassName: {{ . }}
{{- end }}
resources:
  requests:
    storage: {{ .size }}
{{- end }}

{{/* A command that waits until the ledger's database answers, and then migrates the ledger. */}}
{{- define "paddock.migrate" }}paddock migrate --wait 300{{ end }}

{{- define "paddock.gatewayContainer" -}}
image: {{ include "paddock.image" (list . "gateway") }}
envFrom:
  - configMapRef: {name: paddock}
  - secretRef: {name: {{ include "paddock.secret" . }}}
  {{- range .Values.extraSecrets }}
  - secretRef: {name: {{ . }}}
  {{- end }}
resources: {{ toJson .Values.gateway.resources }}
securityContext: {{- include "paddock.confined" . | nindent 2 }}
{{- end }}
