# The built-in layer, under every configuration.
listen: 127.0.0.1:7420
admin:
  listen: 127.0.0.1:7421
store:
  dir: spillway-data
  max_size: 4GiB
  keep_closed: 7d
client_timeout: 30s
shutdown_grace: 25s
alerts:
  rules:
    breaker_open: {severity: critical}
    dead_letter_rate: {threshold: 1%, critical_threshold: 5%, min_requests: 100, severity: warning}
    dead_letter_age: {threshold: 7d, severity: warning}
    store_full: {threshold: 80%, severity: warning}
    budget_exhausted: {threshold: 1, severity: warning}
    volume_anomaly: {threshold: 50%, min_requests: 100, severity: warning}
    freshness: {severity: critical}
    validation_warning: {threshold: 1, severity: warning}
    schema_drift: {threshold: 7d, severity: info}
    failing_fast: {severity: critical}
    pipeline_failure: {threshold: 1, severity: critical}
defaults:
  max_body: 1GiB
  timeouts: {connect: 5s, response: 2m, idle: 2m, connection_age: 1m}
  retry:
    max_retries: 3
    base_delay: 1s
    max_delay: 60s
    jitter: full
    deadline: 5m
    statuses: [408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529]
    idempotent: auto
    add_idempotency_key: false
    ordered: true
    buffer_response: 256KiB
  budget: {ratio: 0.2, min_per_second: 1, burst: 500, max_wait_window: 1h}
  breaker:
    enabled: true
    consecutive_failures: 20
    failure_rate: 0.5
    window: 10s
    min_calls: 100
    cooldown: 2s
    hold: 10s
  limit: {adaptive: true}
  dead_letter:
    enabled: true
    respond: error
    redeliver_for: 24h
    secret_path: false
