{{- if not .Values.auth.existingSecret }}
{{- if and .Values.auth.token (eq .Values.auth.token .Values.auth.adminToken) }}
{{- fail "auth.adminToken must differ from auth.token, or agents could raise their own caps." }}
{{- end }}
{{- $name := include "outlay.tokenSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "outlay.metadata" (list . "-tokens" "central") | nindent 2 }}
  {{- include "outlay.keep" . | nindent 2 }}
data:
  token: {{ include "outlay.lastingSecret" (list . $name "token" .Values.auth.token) }}
  admin-token: {{ include "outlay.lastingSecret" (list . $name "admin-token" .Values.auth.adminToken) }}
{{- end }}
{{- if and (include "outlay.bundlesRedis" .) (not .Values.redis.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "outlay.metadata" (list . "-redis" "redis") | nindent 2 }}
  {{- include "outlay.keep" . | nindent 2 }}
data:
  password: {{ include "outlay.lastingSecret" (list . (include "outlay.redisSecret" .) "password" .Values.redis.password) }}
{{- end }}
{{- with .Values.externalRedis.url }}
{{- if $.Values.externalRedis.existingSecret }}
{{- fail "Set externalRedis.url or externalRedis.existingSecret, not both." }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "outlay.metadata" (list $ "-redis-url" "redis") | nindent 2 }}
data:
  url: {{ b64enc . }}
{{- end }}
