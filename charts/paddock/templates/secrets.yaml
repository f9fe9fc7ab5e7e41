{{- /* What is generated is read back from the cluster, so that an upgrade keeps it. */ -}}
{{- $kept := dict }}
{{- range list "paddock-postgresql" "paddock-airflow" "paddock-models" }}
  {{- range $name, $value := (lookup "v1" "Secret" $.Release.Namespace .).data }}
    {{- $_ := set $kept $name (b64dec $value) }}
  {{- end }}
{{- end }}
{{- $secrets := dict }}

{{- $ledger := .Values.postgresql.ledgerUrl }}
{{- $metadata := .Values.postgresql.airflowUrl }}
{{- if .Values.postgresql.enabled }}
  {{- if or $ledger $metadata .Values.existingSecrets.paddock .Values.existingSecrets.airflow }}
    {{- fail "With a database or secrets of your own, set postgresql.enabled to false." }}
  {{- end }}
  {{- $password := $kept.password | default (randAlphaNum 32) }}
  {{- $server := printf "postgresql://paddock:%s@postgresql.%s.svc" $password .Release.Namespace }}
  {{- $ledger = print $server "/paddock" }}
  {{- $metadata = print $server "/airflow" }}
  {{- $_ := set $secrets "paddock-postgresql" (dict "password" $password) }}
{{- end }}

{{- $signIn := .Values.airflow.external }}
{{- if .Values.airflow.enabled }}
  {{- $old := (lookup "v1" "Secret" .Release.Namespace "paddock").data | default dict }}
  {{- $signIn = dict "password" (get $old "PADDOCK_AIRFLOW_PASSWORD" | b64dec | default (randAlphaNum 32)) }}
  {{- if not .Values.existingSecrets.airflow }}
    {{- $url := required "Set postgresql.airflowUrl, or postgresql.enabled." $metadata }}
    {{- $_ := set $secrets "paddock-airflow" (dict
      "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN" (regexReplaceAll "^postgres(ql)?:" $url "postgresql+psycopg:")
      "AIRFLOW__CORE__FERNET_KEY" ($kept.AIRFLOW__CORE__FERNET_KEY | default (randBytes 32 | replace "+" "-" | replace "/" "_"))
      "AIRFLOW__API__SECRET_KEY" ($kept.AIRFLOW__API__SECRET_KEY | default (randAlphaNum 64))
      "AIRFLOW__API_AUTH__JWT_SECRET" ($kept.AIRFLOW__API_AUTH__JWT_SECRET | default (randAlphaNum 64))
    ) }}
  {{- end }}
{{- end }}

{{- if not .Values.existingSecrets.paddock }}
  {{- $_ := required "Set airflow.external.password or airflow.external.token." (or $signIn.password $signIn.token) }}
  {{- $_ = set $secrets "paddock" (dict
    "PADDOCK_DATABASE_URL" (required "Set postgresql.ledgerUrl, or postgresql.enabled." $ledger)
    "PADDOCK_AIRFLOW_PASSWORD" $signIn.password
    "PADDOCK_AIRFLOW_TOKEN" $signIn.token
  ) }}
{{- end }}

{{- with .Values.store }}{{ if not $.Values.existingSecrets.store }}
  {{- range list . .reader }}{{ if ne (empty .accessKeyId) (empty .secretAccessKey) }}
    {{- fail "An S3 key needs both its accessKeyId and its secretAccessKey." }}
  {{- end }}{{ end }}
  {{- $place := dict "AWS_ENDPOINT_URL" .endpoint "AWS_DEFAULT_REGION" .region }}
  {{- $writer := dict "AWS_ACCESS_KEY_ID" .accessKeyId "AWS_SECRET_ACCESS_KEY" .secretAccessKey "AWS_SESSION_TOKEN" .sessionToken }}
  {{- $reader := dict "AWS_ACCESS_KEY_ID" .reader.accessKeyId "AWS_SECRET_ACCESS_KEY" .reader.secretAccessKey }}
  {{- if and .accessKeyId (eq .accessKeyId .reader.accessKeyId) }}
    {{- fail "store.reader has the key that writes. Give it one that can only read, or leave it empty." }}
  {{- end }}
  {{- if include "paddock.hasSigner" $ }}
    {{- if and .accessKeyId (has (get $.Values.settings "PADDOCK_VLLM_STREAMING" | toString | lower) (list "true" "1" "yes" "on")) }}
      {{- fail "With PADDOCK_VLLM_STREAMING, vLLM reads S3 itself. Set store.reader to keys that can only read and list." }}
    {{- end }}
    {{- $reader = dict
      "STORE_SIGNER_URL" (printf "http://signer.%s.svc:8000" $.Release.Namespace)
      "STORE_SIGNER_TOKEN" ($kept.STORE_SIGNER_TOKEN | default (randAlphaNum 32))
    }}
  {{- end }}
  {{- $hub := dict "HF_TOKEN" $.Values.hub.token "HF_ENDPOINT" $.Values.hub.endpoint }}
  {{- $_ := set $secrets "paddock-prepare" (merge (dict) $place $writer $hub) }}
  {{- $_ = set $secrets "paddock-models" (merge (dict) $place $reader) }}
{{- end }}{{ end }}

{{- $bringsBoth := and .Values.existingSecrets.paddock .Values.existingSecrets.airflow }}
{{- $generates := or .Values.postgresql.enabled (and .Values.airflow.enabled (not $bringsBoth)) (include "paddock.hasSigner" .) }}
{{- if and $generates (not .Values.newSecrets) (not (include "paddock.seesCluster" .)) }}
  {{- fail "Helm cannot read the cluster here, so it would make new passwords, and those lock Paddock out of an existing database. Add --dry-run=server, or set existingSecrets, or for a first install set newSecrets=true." }}
{{- end }}

{{- range $name, $values := $secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  {{- if has $name (list "paddock-postgresql" "paddock-airflow") }}
  annotations:
    # The database outlives an uninstall, and cannot be read without this.
    helm.sh/resource-policy: keep
  {{- end }}
data:
  {{- range $key, $value := $values }}{{ if $value }}
  {{ $key }}: {{ b64enc $value }}
  {{- end }}{{ end }}
{{- end }}
