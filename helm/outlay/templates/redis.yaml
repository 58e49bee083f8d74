{{- if include "outlay.bundlesRedis" . }}
{{- $redis := .Values.redis }}
{{- $name := print (include "outlay.name" .) "-redis" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "outlay.metadata" (list . "-redis" "redis") | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "outlay.selector" (list . "redis") | nindent 6 }}
  template:
    {{- include "outlay.podTemplate" (list . "redis" $redis.password) | nindent 4 }}
      securityContext: {{ toJson $redis.podSecurityContext }}
      containers:
        - name: redis
          image: {{ quote $redis.image }}
          securityContext: {{ omit .Values.securityContext "runAsUser" "runAsGroup" | toJson }}
          resources: {{ toJson $redis.resources }}
          command: [redis-server]
          args: [
            --bind, {{ quote .Values.listenAddress }},
            --port, "{{ $redis.port }}",
            --requirepass, "$(REDISCLI_AUTH)",
            --dir, /data,
            --appendonly, "yes",
            --appendfsync, {{ quote $redis.appendfsync }},
            --save, "",
            --maxmemory, {{ quote $redis.maxmemory }},
            --maxmemory-policy, noeviction,
          ]
          env:
            - name: REDISCLI_AUTH
              {{- include "outlay.redisPassword" . | nindent 14 }}
          ports:
            - {name: redis, containerPort: {{ $redis.port }}}
          # Redis listens while it loads its file, so a long load does not get it killed.
          livenessProbe:
            tcpSocket: {port: redis}
            initialDelaySeconds: 10
          readinessProbe:
            exec:
              command: [redis-cli, -e, -h, localhost, -p, "{{ $redis.port }}", dbsize]
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $redis.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $redis.storage.size }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "outlay.metadata" (list . "-redis" "redis") | nindent 2 }}
spec:
  selector:
    {{- include "outlay.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: {{ $redis.port }}, targetPort: redis}
{{- end }}
