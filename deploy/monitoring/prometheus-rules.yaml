# Spillway judges its own alerts, so their thresholds and severities are set in its configuration.
# These rules pass them on, and add what Spillway cannot report of itself.
groups:
  - name: spillway
    rules:
      # Keeps the gauge's labels: rule, severity and, where there is one, upstream.
      # Route it nowhere that Spillway's own channels already reach, or each alert arrives twice.
      - alert: SpillwayAlert
        expr: spillway_alert_firing == 1
        annotations:
          summary: "{{ $labels.rule }} is firing{{ with $labels.upstream }} for {{ . }}{{ end }}"
          description: Run `spillway status` on {{ $labels.instance }} for the details.
          runbook: docs/alerts.md#{{ $labels.rule }}

      # Match your scrape job's name here, and drop finished pods from its targets.
      - alert: SpillwayDown
        expr: up{job=~".*spillway.*"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Spillway on {{ $labels.instance }} cannot be scraped
          description: If it has stopped, its clients' calls fail and none of its alerts can fire.

      - alert: SpillwayReloadFailed
        expr: spillway_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Spillway on {{ $labels.instance }} refused its new configuration
          description: The previous one is still in force. The log says why.
