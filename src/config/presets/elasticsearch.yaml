hosts: ["*.cloud.es.io", "*.elastic-cloud.com", "*.elastic.cloud", "*.found.io"]

routes:
  # A 200 can hide failed items. Resending the batch would repeat those that succeeded, so it is
  # kept for review. The answer has a line for each item, and a rule can read only a buffered one.
  - path: "*/_bulk"
    retry: {buffer_response: 4MiB}
    rules:
      - {status: 200, json: {/errors: "true"}, then: reject}
  # Each call moves the cursor, even a GET: a repeat would skip a page.
  - {path: /_search/scroll*, methods: [GET, POST], retry: {idempotent: false}}
  # Reads sent as POSTs.
  - {path: "*/_search", methods: [POST], retry: {idempotent: true}}
  - {path: "*/_msearch", methods: [POST], retry: {idempotent: true}}
  - {path: "*/_count", methods: [POST], retry: {idempotent: true}}
  - {path: "*/_mget", methods: [POST], retry: {idempotent: true}}
