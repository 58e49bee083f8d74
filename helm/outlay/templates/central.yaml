apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "outlay.metadata" (list . "" "central") | nindent 2 }}
spec:
  replicas: {{ .Values.central.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "outlay.selector" (list . "central") | nindent 6 }}
  template:
    {{- include "outlay.podTemplate" (list . "central" (list .Values.auth .Values.redis.password .Values.externalRedis)) | nindent 4 }}
      containers:
        - {{ include "outlay.container" (list . "central") | indent 10 | trim }}
          command:
            - outlay
            - serve
            - {{ print "--host=" .Values.listenAddress | quote }}
            - --port={{ .Values.central.port }}
            - --policy=/etc/outlay/policy/policy.yaml
          env:
            {{- include "outlay.credentials" . | nindent 12 }}
            - name: OUTLAY_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "outlay.tokenSecret" . | quote }}, key: admin-token}
            {{- range .Values.central.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.central.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          volumeMounts:
            {{- include "outlay.mounts" . | nindent 12 }}
      volumes:
        {{- include "outlay.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "outlay.metadata" (list . "" "central") | nindent 2 }}
spec:
  selector:
    {{- include "outlay.selector" (list . "central") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.central.port }}, targetPort: http}
