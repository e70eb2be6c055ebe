hosts: [api.stripe.com, files.stripe.com]

# No POST is marked repeatable: only its Idempotency-Key, which Stripe's SDKs send, makes it so.
# Stripe-Should-Retry overrides the status.
rules:
  # A 500 is cached under its key, so a retry would only fetch it again. The write may have been
  # applied, so it is kept for review.
  - {status: [500, 502, 503, 504], header: {stripe-should-retry: "false"}, then: reject}
  - {status: [408, 409, 425, 429], header: {stripe-should-retry: "false"}, then: pass}
  # One object is locked, which is no reason to slow the account.
  - {status: 429, json: {/error/code: lock_timeout}, then: retry}
  - {status: 429, then: throttle}
  - {header: {stripe-should-retry: "true"}, then: retry}
  # An earlier request with the same key is still in flight.
  - {status: 409, then: retry}
