{{- if .Values.injection.enabled }}
{{- $webhook := .Values.webhook }}
{{- $certificate := include "outlay.certificate" . | fromYaml }}
{{- $caBundle := get $certificate "ca.crt" }}
{{- if not $webhook.tls.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "outlay.metadata" (list . "-webhook" "webhook") | nindent 2 }}
  {{- include "outlay.keep" . | nindent 2 }}
type: kubernetes.io/tls
data: {{ toJson $certificate }}
{{- else if hasKey $webhook.annotations "cert-manager.io/inject-ca-from" }}
{{- $caBundle = "" }}
{{- else }}
{{- $caBundle = b64enc $webhook.tls.caBundle | default $caBundle | required "Helm cannot read ca.crt from webhook.tls.existingSecret. Create the Secret first, or set webhook.tls.caBundle." }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "outlay.clusterName" . }}
  labels:
    {{- include "outlay.labels" (list . "webhook") | nindent 4 }}
  annotations: {{ toJson $webhook.annotations }}
webhooks:
  - name: inject.outlay.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    # The API server itself tells which pods opted in, so only those wait for the webhook.
    failurePolicy: Fail
    matchConditions:
      - name: opted-in
        expression: >-
          has(object.metadata.annotations)
          && object.metadata.annotations.exists(key, key.startsWith('outlay.dev/'))
          && object.metadata.annotations[?'outlay.dev/inject'].orValue('') != 'false'
    # Another webhook may put its own folder ahead of ours on PYTHONPATH.
    reinvocationPolicy: IfNeeded
    namespaceSelector: {{ toJson .Values.injection.namespaceSelector }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    clientConfig:
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
      {{- if $webhook.url }}
      url: {{ print $webhook.url "/mutate" | quote }}
      {{- else }}
      service:
        name: {{ include "outlay.name" . }}-webhook
        namespace: {{ quote .Release.Namespace }}
        path: /mutate
      {{- end }}
{{- end }}
