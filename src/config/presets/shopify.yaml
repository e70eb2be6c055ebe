hosts: ["*.myshopify.com"]

# REST throttles with 429 and Retry-After, which need no rule.
routes:
  # GraphQL has a bucket of its own, refilled each second, and throttles with a 200.
  # Not repeatable: the same path takes mutations.
  - path: "*/graphql.json"
    limit: {adaptive: true}
    rules:
      - {status: 200, json: {/errors/*/extensions/code: THROTTLED}, then: throttle, wait: 1s}
