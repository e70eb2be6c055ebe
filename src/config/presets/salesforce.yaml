hosts: ["*.salesforce.com"]

rules:
  # The body is an array of errors, and there is no hint. The code covers both the daily quota and
  # the cap on requests that run for 20 seconds or more; a wait can only outlast the second.
  - {status: 403, json: {/*/errorCode: REQUEST_LIMIT_EXCEEDED}, then: throttle, wait: 20s}
