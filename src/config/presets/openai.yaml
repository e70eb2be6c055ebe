hosts: [api.openai.com, "*.api.openai.com"]

# An answer takes up to ten minutes, and a reasoning model may be silent for most of them.
timeouts: {response: 10m, idle: 10m}

rules:
  # Billing: no wait will help.
  - {status: 429, json: {/error/code: insufficient_quota}, then: pass}
  - {status: 429, json: {/error/type: insufficient_quota}, then: pass}
  # x-should-retry overrides the status. After a 5xx the request may have been applied, so it is kept.
  - {status: [500, 502, 503, 504], header: {x-should-retry: "false"}, then: reject}
  - {status: [408, 425, 429], header: {x-should-retry: "false"}, then: pass}
  - {status: 429, then: throttle}
  - {header: {x-should-retry: "true"}, then: retry}

# These only compute an answer, though a repeat may be billed and logged. /v1/responses is left
# out: it can add to a conversation and call remote tools.
routes:
  - {path: /v1/chat/completions, methods: [POST], retry: {idempotent: true}}
  - {path: /v1/completions, methods: [POST], retry: {idempotent: true}}
  - {path: /v1/embeddings, methods: [POST], retry: {idempotent: true}}
  - {path: /v1/moderations, methods: [POST], retry: {idempotent: true}}
