{{- define "paddock.uninstallMetadata" -}}
name: paddock-uninstall
namespace: {{ .Release.Namespace }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
# Helm knows nothing of models' pods. They are stopped last, when nothing can start them again.
apiVersion: batch/v1
kind: Job
metadata: {{- include "paddock.uninstallMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: paddock-uninstall
      {{- include "paddock.pod" (list . 10001) | nindent 6 }}
      containers:
        - name: stop-models
          image: {{ include "paddock.image" (list . "gateway") }}
          command: [python, -c, {{ .Files.Get "stop_models.py" | toJson }}]
          args: ["https://kubernetes.default.svc", /var/run/secrets/kubernetes.io/serviceaccount]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext: {{- include "paddock.confined" . | nindent 12 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "paddock.uninstallMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "paddock.uninstallMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [deletecollection]}
  - {apiGroups: [apps], resources: [deployments], verbs: [deletecollection]}
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "paddock.uninstallMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: paddock-uninstall}
subjects:
  - {kind: ServiceAccount, name: paddock-uninstall, namespace: {{ .Release.Namespace }}}
