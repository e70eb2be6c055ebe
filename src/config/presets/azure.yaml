hosts:
  - management.azure.com
  - graph.microsoft.com
  - "*.documents.azure.com"
  - "*.openai.azure.com"

# Hints in retry-after-ms and x-ms-retry-after-ms need no rule: they are read for every upstream.
rules:
  # Cosmos DB's "retry with": the write met a concurrent one, and was not applied.
  - {status: 449, then: retry}

# Reads sent as POSTs.
routes:
  - {path: /providers/Microsoft.ResourceGraph/resources, methods: [POST], retry: {idempotent: true}}
  - {path: /v1.0/search/query, methods: [POST], retry: {idempotent: true}}
  - {path: /openai/*/embeddings, methods: [POST], retry: {idempotent: true}}
