{{- if and (include "paddock.cacheClaim" .) (not .Values.modelCache.existingClaim) }}
{{- with (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "paddock-model-cache").spec }}
  {{- $wanted := $.Values.modelCache }}
  {{- $isSameClass := eq ($wanted.storageClass | default .storageClassName) .storageClassName }}
  {{- if not (and $isSameClass (has ($wanted.accessMode | default (first .accessModes)) .accessModes)) }}
    {{- fail "The claim paddock-model-cache has another class or mode, and those cannot change. Make a new claim, and name it in modelCache.existingClaim." }}
  {{- end }}
{{- else -}}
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
{{- end }}
