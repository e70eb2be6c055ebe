hosts: [slack.com, api.slack.com, hooks.slack.com]

routes:
  # A webhook's secret is its path.
  - {path: /services/*, dead_letter: {secret_path: true}}
  - {path: /workflows/*, dead_letter: {secret_path: true}}
  - {path: /triggers/*, dead_letter: {secret_path: true}}
  - {path: /commands/*, dead_letter: {secret_path: true}}
  - {path: /actions/*, dead_letter: {secret_path: true}}
  # Limits are per method, so the busy methods each get a gate. Slack's SDKs send reads as POSTs.
  - {path: /api/chat.postMessage, limit: {adaptive: true}}
  - {path: /api/conversations.history, limit: {adaptive: true}, retry: {idempotent: true}}
  - {path: /api/conversations.replies, limit: {adaptive: true}, retry: {idempotent: true}}
  - {path: /api/conversations.members, limit: {adaptive: true}, retry: {idempotent: true}}
  - {path: /api/conversations.list, limit: {adaptive: true}, retry: {idempotent: true}}
  - {path: /api/users.list, limit: {adaptive: true}, retry: {idempotent: true}}
  - {path: /api/users.info, limit: {adaptive: true}, retry: {idempotent: true}}
  - {path: /api/*.list, retry: {idempotent: true}}
  - {path: /api/*.info, retry: {idempotent: true}}
