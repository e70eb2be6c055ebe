admin:
  listen: 0.0.0.0:7421    # probes and metrics; the API stays closed to other pods
store:
  dir: /var/lib/spillway
  key_file: /etc/spillway-key/key
  max_size: 4GiB
shutdown_grace: 25s
upstreams:
  api:
    url: https://api.example.com
