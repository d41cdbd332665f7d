global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: cuebook
    static_configs:
      - targets: ["scheduler:9191"]
