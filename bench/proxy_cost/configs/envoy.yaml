static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: $port}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: proxy
                # Off, like dynamic_stats below, because the other proxies do no such work.
                generate_request_id: false
                route_config:
                  virtual_hosts:
                    - name: origin
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route:
                            cluster: origin
                            retry_policy: {retry_on: "5xx,reset,connect-failure", num_retries: 3}
                http_filters:
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      dynamic_stats: false
  clusters:
    - name: origin
      connect_timeout: 5s
      circuit_breakers:
        thresholds:
          - {max_connections: 4096, max_pending_requests: 4096, max_requests: 4096}
      load_assignment:
        cluster_name: origin
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: $origin_port}
$tls
