rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: bowout_provider_offline_seconds{provider="orders", address="10.0.0.7:8080", state="drained", hold="false"}
        values: 0+60x20
      - series: bowout_provider_offline_seconds{provider="stock", address="10.0.0.7:8081", state="drained", hold="true"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 14m, alertname: BowoutOfflineTooLong, exp_alerts: []}
      - eval_time: 16m
        alertname: BowoutOfflineTooLong
        exp_alerts:
          - exp_labels: {severity: warning, provider: orders, address: "10.0.0.7:8080", hold: "false"}
            exp_annotations:
              summary: orders at 10.0.0.7:8080 has been out of traffic for over 15 minutes
              description: Run `bowout status` on its host. `bowout online` brings it back.
