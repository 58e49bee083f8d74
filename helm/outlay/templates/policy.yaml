{{- $policy := .Values.policy | default dict }}
{{- if not (kindIs "string" $policy) }}
{{- $policy = merge (deepCopy $policy) (dict "budgets" list) | toYaml }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "outlay.metadata" (list . "-policy" "central") | nindent 2 }}
data:
  {{- /* The last line tells a sidecar that a policy which got shorter is not half written. */}}
  policy.yaml: {{ print $policy "\n# end\n" | toJson }}
