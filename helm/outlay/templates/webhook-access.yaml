{{- if .Values.injection.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "outlay.metadata" (list . "-webhook" "webhook") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "outlay.clusterName" . }}
  labels:
    {{- include "outlay.labels" (list . "webhook") | nindent 4 }}
rules:
  # To learn which pod is asking for its credentials.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # To learn which CronJob a Job's pod belongs to.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "outlay.clusterName" . }}
  labels:
    {{- include "outlay.labels" (list . "webhook") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "outlay.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "outlay.name" . }}-webhook
    namespace: {{ quote .Release.Namespace }}
{{- end }}
