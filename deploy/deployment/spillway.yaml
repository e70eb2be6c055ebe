admin:
  listen: 0.0.0.0:7421    # probes and metrics; the API stays closed to other pods
fleet:
  redis: ${REDIS_URL}
store:
  dir: /var/lib/spillway
  key_file: /etc/spillway-key/key
  max_size: 1GiB
  ship:
    to: s3://example-bucket/spillway/worker
shutdown_grace: 25s       # the last 40% is kept for shipping
upstreams:
  api:
    url: https://api.example.com
    limit:
      rate: 100/s         # for all replicas together
