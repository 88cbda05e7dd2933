global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # The alert OgiveDown knows the servers by this name.
  - job_name: ogive
    static_configs:
      - targets: ["127.0.0.1:5557"]
