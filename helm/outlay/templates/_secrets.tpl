{{/* In base64: the given value, or the one in the cluster, or a new one. Takes (list $ SECRET KEY GIVEN). */}}
{{- define "outlay.lastingSecret" -}}
{{- $stored := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) | dig "data" (index . 2) "" -}}
{{ last . | b64enc | default $stored | default (randAlphaNum 40 | b64enc) }}
{{- end }}

{{/* Secrets outlive the release, because running pods still use them after a reinstall. */}}
{{- define "outlay.keep" -}}
annotations:
  helm.sh/resource-policy: keep
{{- end }}

{{/* The data of the webhook's TLS Secret. A new certificate differs each time, so include this once. */}}
{{- define "outlay.certificate" -}}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "outlay.tlsSecret" .) | dig "data" dict }}
{{- $host := include "outlay.webhookUrl" . | urlParse | dig "hostname" "" }}
{{- if or .Values.webhook.tls.existingSecret (eq (get $stored "host") (b64enc $host)) }}
{{- toYaml $stored }}
{{- else }}
{{- $isAddress := regexMatch "^[0-9.]+$|:" $host }}
{{- $ca := genCA "outlay-webhook-ca" 3650 }}
{{- $cert := genSignedCert "outlay-webhook" ($isAddress | ternary (list $host) list) ($isAddress | ternary list (list $host)) 3650 $ca }}
host: {{ b64enc $host }}
ca.crt: {{ b64enc $ca.Cert }}
tls.crt: {{ b64enc $cert.Cert }}
tls.key: {{ b64enc $cert.Key }}
{{- end }}
{{- end }}
