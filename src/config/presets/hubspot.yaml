hosts: [api.hubapi.com, "api-*.hubapi.com"]

rules:
  # A 429 may carry no hint, but names its limit. The daily one ends at the account's midnight.
  - {status: 429, json: {/policyName: DAILY}, then: throttle, wait: 1h}
  - {status: 429, json: {/policyName: TEN_SECONDLY_ROLLING}, then: throttle, wait: 10s}
  - {status: 429, json: {/policyName: SECONDLY}, then: throttle, wait: 1s}
  # Locked for two seconds by a large sync.
  - {status: 423, then: retry, wait: 2s}
  # The account is being moved between data centres; Retry-After may be up to a day.
  - {status: 477, then: throttle}

# Reads sent as POSTs. Search has a lower limit of its own.
routes:
  - {path: /crm/*/search, methods: [POST], retry: {idempotent: true}, limit: {adaptive: true}}
  - {path: /crm/*/batch/read, methods: [POST], retry: {idempotent: true}}
