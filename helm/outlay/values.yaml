image:
  # No image is published: build the Dockerfile, push it where your nodes can pull, and name it here.
  repository: outlay
  # Defaults to the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Like [{name: registry}]. Injected pods get these too, so each of their namespaces needs them.
  pullSecrets: []

# The policy, as a mapping or as text (--set-file policy=policy.yaml). A change restarts nothing.
# With none, Outlay only records.
policy:

# Tokens that are left empty are generated once and kept.
auth:
  token: ""
  adminToken: ""
  # A Secret of yours with the keys `token` and `admin-token`.
  existingSecret: ""

# The admin API, approvals, ledger metrics, and agents that have no sidecar of their own.
central:
  replicas: 2
  port: 7878
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

injection:
  enabled: true
  # What `outlay.dev/inject: "true"` gives a pod: `sidecar` or `central`.
  mode: sidecar
  # Globs. Whoever can create pods in these namespaces can obtain the Redis URL, as a sidecar
  # does. Pods elsewhere use the central Deployment.
  sidecarNamespaces: ["*"]
  # Limits this release to some namespaces, so that several releases can share a cluster.
  namespaceSelector: {}
  # Globs of containers that are not guarded unless `outlay.dev/containers` names them.
  skipContainers: [istio-*, linkerd-*, opentelemetry-auto-instrumentation*, otc-container, vault-agent*]
  policyRefreshSeconds: 5
  initResources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {cpu: "1", memory: 256Mi}
  sidecarResources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 384Mi}
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT. References are looked up in the pod's namespace.
  sidecarEnv: []

webhook:
  replicas: 2
  port: 9443
  # Where the API server and pods reach the webhook, if not at its Service: https://HOST:PORT.
  url: ""
  timeoutSeconds: 10
  # For the MutatingWebhookConfiguration, such as cert-manager.io/inject-ca-from.
  annotations: {}
  tls:
    # A Secret of yours with tls.crt, tls.key and ca.crt. Otherwise one is generated and kept.
    existingSecret: ""
    # That Secret's ca.crt, as PEM. Needed where Helm cannot read the cluster, as under Argo CD.
    caBundle: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# One Redis server, unless externalRedis names another.
redis:
  image: redis:8.2
  port: 6379
  # It goes into a URL, so only letters, digits and ._~- will do. Generated and kept if empty.
  password: ""
  # A Secret of yours with the key `password`.
  existingSecret: ""
  # With `everysec`, a node that loses power can forget about a second of spend.
  appendfsync: always
  # Keep it to half of the memory limit, so that a full Redis refuses and is not killed.
  maxmemory: 512mb
  storage:
    size: 4Gi
    className: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Set these to null on OpenShift, which picks its own.
  podSecurityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

externalRedis:
  # redis://, rediss://, redis+sentinel:// or redis+cluster://. It is stored in a Secret.
  url: ""
  # Or a Secret of yours with the key `url`.
  existingSecret: ""
  # A Secret whose keys every sidecar gets as files in /var/run/outlay/redis-tls.
  tlsSecret: ""

# For every container that runs Outlay, injected ones included.
securityContext:
  runAsNonRoot: true
  # Set these two to null on OpenShift, which picks its own.
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

# "::" on an IPv6 cluster.
listenAddress: 0.0.0.0

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  # Who may reach the central Deployment, besides this namespace and pods in central mode.
  centralFrom:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}

monitoring:
  # A ServiceMonitor for the central Deployment, and a PodMonitor for injected sidecars.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboards:
    enabled: false
    # Defaults to the release's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}
