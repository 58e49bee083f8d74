{{- if .Values.injection.enabled }}
{{- $name := print (include "outlay.name" .) "-webhook" }}
{{- $config := omit .Values.injection "enabled" "namespaceSelector" | merge (dict
  "image" (include "outlay.image" .)
  "imagePullPolicy" .Values.image.pullPolicy
  "imagePullSecrets" .Values.image.pullSecrets
  "centralUrl" (include "outlay.centralUrl" .)
  "webhookUrl" (include "outlay.webhookUrl" .)
  "listenAddress" .Values.listenAddress
  "securityContext" .Values.securityContext
) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "outlay.metadata" (list . "-webhook" "webhook") | nindent 2 }}
data:
  config.json: |
    {{- toPrettyJson $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "outlay.metadata" (list . "-webhook" "webhook") | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "outlay.selector" (list . "webhook") | nindent 6 }}
  template:
    {{- include "outlay.podTemplate" (list . "webhook" (list $config .Values.auth.token .Values.redis.password .Values.externalRedis)) | nindent 4 }}
      serviceAccountName: {{ $name }}
      containers:
        - {{ include "outlay.container" (list . "webhook") | indent 10 | trim }}
          command:
            - outlay
            - webhook
            - --port={{ .Values.webhook.port }}
            - --config=/etc/outlay/webhook/config.json
            - --policy=/etc/outlay/policy/policy.yaml
            - --tls=/etc/outlay/tls
            - --service-account=/var/run/secrets/kubernetes.io/serviceaccount
            {{- if .Values.externalRedis.tlsSecret }}
            - --redis-tls=/var/run/outlay/redis-tls
            {{- end }}
          env:
            {{- include "outlay.credentials" . | nindent 12 }}
          ports:
            - {name: https, containerPort: {{ .Values.webhook.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          volumeMounts:
            {{- include "outlay.mounts" . | nindent 12 }}
            - {name: config, mountPath: /etc/outlay/webhook, readOnly: true}
            - {name: tls, mountPath: /etc/outlay/tls, readOnly: true}
      volumes:
        {{- include "outlay.volumes" . | nindent 8 }}
        - name: config
          configMap: {name: {{ $name }}}
        - name: tls
          secret: {secretName: {{ include "outlay.tlsSecret" . | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "outlay.metadata" (list . "-webhook" "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "outlay.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}
