# For the replicas of compose.yaml. Each is a target of its own, at its `admin_listen`, where /metrics needs no key.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: tidings
    static_configs:
      - targets: ["one:9091", "two:9091", "three:9091"]
