{{- /* Takes (list $ COMPONENT), and ends where the rule's `from` would go. */}}
{{- define "outlay.networkPolicy" -}}
{{- $component := index . 1 -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "outlay.metadata" (list (first .) (print "-" $component) $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "outlay.selector" (list (first .) $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ (get (first .).Values $component).port }}}]
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{ include "outlay.networkPolicy" (list . "central") }}
      from:
        - podSelector: {}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {outlay.dev/mode: central}
        {{- range .Values.networkPolicy.centralFrom }}
        - {{ toJson . }}
        {{- end }}
{{- if include "outlay.bundlesRedis" . }}
---
{{ include "outlay.networkPolicy" (list . "redis") }}
      from:
        - podSelector:
            matchLabels:
              {{- include "outlay.selector" (list . "central") | nindent 14 }}
        {{- if and .Values.injection.enabled .Values.injection.sidecarNamespaces }}
        - namespaceSelector: {{ toJson .Values.injection.namespaceSelector }}
          podSelector:
            matchLabels: {outlay.dev/mode: sidecar}
        {{- end }}
{{- end }}
{{- if .Values.injection.enabled }}
---
# The webhook admits any source, since the API server is not a pod that a selector could name.
{{ include "outlay.networkPolicy" (list . "webhook") }}
{{- end }}
{{- end }}
