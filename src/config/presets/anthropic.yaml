hosts: [api.anthropic.com]

# An answer that is not streamed takes up to ten minutes, and a stream may pause for five.
timeouts: {response: 10m, idle: 5m}

rules:
  # Billing: no wait will help.
  - {status: 429, json: {/error/details/error_code: enforced_spend_limit_reached}, then: pass}
  # x-should-retry overrides the status. After a 5xx the request may have been applied, so it is kept.
  - {status: [500, 502, 503, 504], header: {x-should-retry: "false"}, then: reject}
  - {status: [408, 425, 429, 529], header: {x-should-retry: "false"}, then: pass}
  - {status: 429, then: throttle}
  - {header: {x-should-retry: "true"}, then: retry}

# /v1/messages is left out, because its server-side tools (MCP, code execution) can change data.
# It is still resent after a 429 or a 529, which say that nothing was done.
routes:
  - {path: /v1/messages/count_tokens, methods: [POST], retry: {idempotent: true}}
