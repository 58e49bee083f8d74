{{/* The start of a pod template, up to its containers. Takes (list $ COMPONENT RESTART_WHEN_THIS_CHANGES). */}}
{{- define "outlay.podTemplate" -}}
{{- $root := first . }}
{{- $component := index . 1 }}
{{- $values := get $root.Values $component -}}
metadata:
  labels:
    {{- merge (include "outlay.selector" (list $root $component) | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "checksum/settings" (last . | toJson | sha256sum)) $values.podAnnotations | toYaml | nindent 4 }}
spec:
  # A Service named outlay would otherwise set OUTLAY_PORT to a URL.
  enableServiceLinks: false
  automountServiceAccountToken: {{ eq $component "webhook" }}
  imagePullSecrets: {{ toJson $root.Values.image.pullSecrets }}
  {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "outlay.selector" (list $root $component) | nindent 10 }}
{{- end }}

{{/* What the central and the webhook containers share. Takes (list $ COMPONENT). */}}
{{- define "outlay.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ include "outlay.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
securityContext: {{ toJson $root.Values.securityContext }}
resources: {{ toJson (get $root.Values (last .)).resources }}
terminationMessagePolicy: FallbackToLogsOnError
lifecycle:
  # Keep serving until every node has taken this pod out of its Service.
  preStop: {sleep: {seconds: 5}}
{{- end }}

{{- define "outlay.redisPassword" -}}
valueFrom:
  secretKeyRef: {name: {{ include "outlay.redisSecret" . | quote }}, key: password}
{{- end }}

{{/* OUTLAY_TOKEN and OUTLAY_REDIS_URL. */}}
{{- define "outlay.credentials" -}}
- name: OUTLAY_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "outlay.tokenSecret" . | quote }}, key: token}
{{- if include "outlay.bundlesRedis" . }}
- name: REDIS_PASSWORD
  {{- include "outlay.redisPassword" . | nindent 2 }}
- name: OUTLAY_REDIS_URL
  value: redis://:$(REDIS_PASSWORD)@{{ include "outlay.name" . }}-redis.{{ .Release.Namespace }}.svc:{{ .Values.redis.port }}
{{- else }}
- name: OUTLAY_REDIS_URL
  valueFrom:
    secretKeyRef:
      name: {{ .Values.externalRedis.existingSecret | default (print (include "outlay.name" .) "-redis-url") | quote }}
      key: url
{{- end }}
{{- end }}

{{- define "outlay.mounts" -}}
- {name: policy, mountPath: /etc/outlay/policy, readOnly: true}
{{- if .Values.externalRedis.tlsSecret }}
- {name: redis-tls, mountPath: /var/run/outlay/redis-tls, readOnly: true}
{{- end }}
{{- end }}

{{- define "outlay.volumes" -}}
- name: policy
  configMap: {name: {{ include "outlay.name" . }}-policy}
{{- with .Values.externalRedis.tlsSecret }}
- name: redis-tls
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- end }}
