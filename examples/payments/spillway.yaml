# A payment pipeline: each record goes to a payments API, and then to a warehouse.
# Every address defaults to api.py, on this machine. A variable overrides each address and time.

listen: ${LISTEN:-127.0.0.1:7420}
admin:
  listen: ${ADMIN_LISTEN:-127.0.0.1:7421}
pipeline: {name: payments}

alerts:
  channels:
    team:
      webhook: ${TEAM_WEBHOOK:-http://127.0.0.1:7430/alerts}
    pager:
      pagerduty: ${PAGERDUTY_KEY:-demo}
      url: ${PAGERDUTY_URL:-http://127.0.0.1:7430/pager} # Remove this line to page for real.
      severities: [critical]

defaults:
  retry:
    base_delay: ${BASE_DELAY:-2s}
    max_delay: ${MAX_DELAY:-60s}
    jitter: additive # Never less than the doubling delay.

upstreams:
  payments:
    url: ${PAYMENTS_URL:-http://127.0.0.1:7430}
    # A 429 is retried 5 times. Retry-After, where the API sends it, replaces the backoff.
    retry:
      max_retries: 5
    # The job gets 202 for a write that is stored, and carries on. Spillway redelivers it.
    dead_letter:
      respond: accepted
      redeliver_for: ${REDELIVER_FOR:-24h} # After this, it waits for an operator.
    rules:
      # The customer may only be late: another job creates them.
      - {status: 404, json: {/error/code: customer_unknown}, then: later}
    validate:
      # Corrected first, and listed by `spillway dlq audit`.
      fix:
        /email: [trim, lowercase]
        /currency: [{default: USD}, uppercase]
      # What fails this is quarantined. A field that it does not name passes, and is reported.
      schema:
        type: object
        required: [id, customer, amount, currency]
        properties:
          id: {type: string}
          customer: {type: string}
          email: {type: string}
          amount: {type: number, minimum: 0}
          currency: {type: string, pattern: "^[A-Z]{3}$"}
      # What fails this is sent, with a warning.
      warn:
        properties:
          amount: {maximum: 1000000}

  # Rows are written with PUT, which is safe to repeat after a timeout.
  warehouse:
    url: ${WAREHOUSE_URL:-http://127.0.0.1:7430/warehouse}
    timeouts:
      response: ${WAREHOUSE_TIMEOUT:-30s}
    retry:
      max_retries: 3
    # An open breaker is a critical alert, so it pages.
    breaker:
      consecutive_failures: 5
      cooldown: ${BREAKER_COOLDOWN:-120s}
      hold: 0s
