global:
  scrape_interval: 15s
  scrape_timeout: 15s  # a sidecar waits ten seconds for a silent database before it says so
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: cuebook
    static_configs:
      - targets: ["scheduler:9191"]
