{{/* The name is kept short, so that a StatefulSet's revision label still fits with a suffix. */}}
{{- define "outlay.name" -}}
{{- $name := contains "outlay" .Release.Name | ternary .Release.Name (print .Release.Name "-outlay") -}}
{{- $name | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* The name for resources that belong to no namespace. */}}
{{- define "outlay.clusterName" -}}
{{ include "outlay.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "outlay.selector" -}}
app.kubernetes.io/name: outlay
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "outlay.labels" -}}
{{- $chart := (first .).Chart -}}
{{ include "outlay.selector" . }}
app.kubernetes.io/version: {{ $chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
helm.sh/chart: {{ print $chart.Name "-" $chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list $ NAME_SUFFIX COMPONENT). */}}
{{- define "outlay.metadata" -}}
{{- $root := first . -}}
name: {{ include "outlay.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "outlay.labels" (list $root (last .)) | nindent 2 }}
{{- end }}

{{- define "outlay.image" -}}
{{- with .Values.image -}}
{{- .repository -}}
{{- if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "outlay.centralUrl" -}}
http://{{ include "outlay.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.central.port }}
{{- end }}

{{- define "outlay.webhookHost" -}}
{{ include "outlay.name" . }}-webhook.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "outlay.webhookUrl" -}}
{{ .Values.webhook.url | default (print "https://" (include "outlay.webhookHost" .)) }}
{{- end }}

{{- define "outlay.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (print (include "outlay.name" .) "-tokens") }}
{{- end }}

{{- define "outlay.tlsSecret" -}}
{{ .Values.webhook.tls.existingSecret | default (print (include "outlay.name" .) "-webhook") }}
{{- end }}

{{- define "outlay.redisSecret" -}}
{{ .Values.redis.existingSecret | default (print (include "outlay.name" .) "-redis") }}
{{- end }}

{{- define "outlay.bundlesRedis" -}}
{{ if not (or .Values.externalRedis.url .Values.externalRedis.existingSecret) }}true{{ end }}
{{- end }}
