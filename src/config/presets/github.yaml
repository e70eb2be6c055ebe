hosts: [api.github.com]

# A plain 403 is a permission error, so each rule needs a second sign. Where GitHub gives neither
# Retry-After nor a reset, it asks for a minute.
rules:
  - {status: 403, header: {retry-after: "*"}, then: throttle, wait: 60s}
  - {status: 403, header: {x-ratelimit-remaining: "0"}, then: throttle, wait: 60s}
  # A secondary limit may come with no header at all.
  - status: 403
    json:
      /documentation_url: https://docs.github.com/en/free-pro-team@latest/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits
    then: throttle
    wait: 60s
  - status: 403
    json:
      /documentation_url: https://docs.github.com/free-pro-team@latest/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits
    then: throttle
    wait: 60s
  - {status: 429, then: throttle, wait: 60s}

# Each of these has a quota apart from the rest, and so a gate of its own.
routes:
  # Not repeatable: the same path takes mutations.
  - path: /graphql
    limit: {adaptive: true}
    rules:
      - {status: 200, json: {/errors/*/type: RATE_LIMITED}, then: throttle, wait: 60s}
      - {status: 200, json: {/errors/*/type: RATE_LIMIT}, then: throttle, wait: 60s}
  - {path: /search/code, limit: {adaptive: true}}
  - {path: /search/*, limit: {adaptive: true}}
