{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "outlay.metadata" (list $ "" "central") | nindent 2 }}
  {{- include "outlay.moreLabels" .labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "outlay.selector" (list $ "central") | nindent 6 }}
  endpoints:
    - {port: http, interval: {{ quote .interval }}}
{{- if $.Values.injection.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "outlay.metadata" (list $ "-sidecar" "sidecar") | nindent 2 }}
  {{- include "outlay.moreLabels" .labels }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {outlay.dev/mode: sidecar}
  podMetricsEndpoints:
    - port: outlay-metrics
      interval: {{ quote .interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: outlay-sidecar}
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "outlay.metadata" (list $ "" "monitoring") | nindent 2 }}
  {{- include "outlay.moreLabels" .labels }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- $dashboards := .Values.monitoring.dashboards }}
{{- if $dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/grafana/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outlay.name" $ }}-dashboard-{{ base $path | trimSuffix ".json" | replace "_" "-" }}
  namespace: {{ $dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "outlay.labels" (list $ "monitoring") | nindent 4 }}
    {{- include "outlay.moreLabels" $dashboards.labels }}
  annotations: {{ toJson $dashboards.annotations }}
data:
  {{- /* Grafana's loader puts every chart's dashboards in one folder. */}}
  outlay-{{ base $path | trimPrefix "outlay-" }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}

{{- define "outlay.moreLabels" }}
{{- with . }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
