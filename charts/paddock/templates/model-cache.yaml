{{- $exists := lookup "v1" "PersistentVolumeClaim" .Release.Namespace "paddock-model-cache" }}
{{- if and .Values.modelCache.enabled (not .Values.modelCache.existingClaim) (not $exists) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: paddock-model-cache
  namespace: {{ .Release.Namespace }}
  annotations:
    # Most classes bind a claim only once a pod uses it, and `--wait` would wait for that for ever.
    helm.sh/hook: pre-install,pre-upgrade
spec: {{- include "paddock.claim" .Values.modelCache | nindent 2 }}
{{- end }}
