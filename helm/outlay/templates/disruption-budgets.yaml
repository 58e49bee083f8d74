{{- if .Values.podDisruptionBudget.enabled }}
{{- /* Redis gets no budget. With a single pod, one would only block a node's drain. */}}
{{- range $component := list "central" (.Values.injection.enabled | ternary "webhook" "") | compact }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "outlay.metadata" (list $ (print "-" $component) $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "outlay.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
