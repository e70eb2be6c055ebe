# A starting point. Only `upstreams.NAME.url` is required, and docs/configuration.md has every key.
# As it stands, it fronts the flaky API in examples/, with short waits so that there is more to see.

listen: 127.0.0.1:7420          # clients call http://127.0.0.1:7420/NAME/...
admin:
  listen: 127.0.0.1:7421        # health checks, metrics and the JSON API
store:
  dir: spillway-data            # dead letters; a relative path starts at this file

pipeline:
  name: ${PIPELINE:-demo}       # kept with each dead letter; ${VAR} and ${VAR:-default} work in any value

defaults:                       # policy for all upstreams, which each may override key by key
  timeouts:
    response: 30s

upstreams:
  demo:
    url: ${DEMO_URL:-http://127.0.0.1:7480}
    retry:
      max_retries: 3
      base_delay: 200ms         # doubles with each retry, and is jittered
    breaker:
      consecutive_failures: 2   # the default is 20
      cooldown: 10s             # the time until a probe; the default is 2s
      hold: 0s                  # fail at once; by default requests wait out a blip of 10s

  # payments:
  #   url: https://api.example.com/v1
  #   retry:
  #     deadline: 50s           # keep this below the client's own timeout
  #   tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}
