global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: outlay
    static_configs:
      - targets: ["sidecar:7878"]
  # Whatever metrics the agents send to the Collector.
  - job_name: collector
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]
