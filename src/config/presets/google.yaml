hosts: ["*.googleapis.com"]

# The older APIs throttle with a 403. dailyLimitExceeded is left out: no retry outlasts it.
rules:
  - {status: 403, json: {/error/errors/*/reason: rateLimitExceeded}, then: throttle}
  - {status: 403, json: {/error/errors/*/reason: userRateLimitExceeded}, then: throttle}
