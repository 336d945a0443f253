groups:
  - name: bowout
    rules:
      - alert: BowoutOfflineTooLong
        expr: max without (state) (bowout_provider_offline_seconds{hold="false"}) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} at {{ $labels.address }} has been out of traffic for over 15 minutes"
          description: Run `bowout status` on its host. `bowout online` brings it back.
      - alert: BowoutHoldForgotten
        expr: max without (state) (bowout_provider_offline_seconds{hold="true"}) > 24 * 3600
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.provider }} at {{ $labels.address }} has been held for over a day"
          description: "`bowout online --release` lifts the hold."
      - alert: BowoutDrainsFailing
        expr: increase(bowout_events_total{action="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An offline or an online failed on {{ $labels.instance }}
          description: "`bowout history` there says why."
      - alert: BowoutRegistryUnreachable
        expr: bowout_registries_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot reach a registry, so nothing there can be drained
          description: Run `bowout doctor` there.
      - alert: BowoutConfigNotReloaded
        expr: bowout_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} refused its new config, and still runs on the old one
          description: Its log names the key at fault.
      - alert: BowoutAgentDown
        expr: up{job="bowout"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} is down
          description: Traffic is not affected, but stops there are not drained, and its subscribers cannot acknowledge.
