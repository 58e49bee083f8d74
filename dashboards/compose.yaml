# Outlay with its monitoring, for one machine. See docs/telemetry.md.
name: outlay

services:
  redis:
    image: redis:8.2
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["ledger:/data"]
    # Whoever can reach Redis can rewrite the budgets.
    networks: [ledger]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
    restart: unless-stopped

  sidecar:
    build: ..
    environment:
      OUTLAY_REDIS_URL: redis://redis:6379/0
      OUTLAY_POLICY: /etc/outlay/policy.yaml
      OUTLAY_TOKEN: ${OUTLAY_TOKEN:?choose a token for agents}
      OUTLAY_ADMIN_TOKEN: ${OUTLAY_ADMIN_TOKEN:?choose another token for owners}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_METRICS_EXPORTER: none # Prometheus scrapes them
    volumes: ["./policy:/etc/outlay:ro"]
    ports: ["127.0.0.1:7878:7878"]
    networks: [default, ledger]
    depends_on:
      redis: {condition: service_healthy}
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector-contrib:0.135.0
    command: [--config, /etc/outlay/collector.yaml]
    volumes: ["./collector.yaml:/etc/outlay/collector.yaml:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/outlay/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes: ["./prometheus:/etc/outlay:ro", "metrics:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/outlay/dashboards/outlay-spend.json
    volumes:
      - ./provisioning:/etc/grafana/provisioning:ro
      - ./grafana:/etc/outlay/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

networks:
  ledger: {internal: true}

volumes:
  ledger:
  metrics:
