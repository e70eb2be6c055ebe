listen: 0.0.0.0:7420
# Narrow this to your pod network. network-policy.yaml chooses among the pods.
allow_from: [10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16]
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
