# Envoy before helmgemm's replicas, with the tenants and addresses of nginx/site.conf.
static_resources:
  listeners:
    - address: {socket_address: {address: 0.0.0.0, port_value: 8000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: helmgemm
                use_remote_address: true
                stream_idle_timeout: 3600s # a long recording is answered in silence
                http_filters:
                  # Each tenant's containers have a network of their own. This replaces or removes the caller's header.
                  - name: envoy.filters.http.ip_tagging
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ip_tagging.v3.IPTagging
                      ip_tag_header: {header: helmgemm-tenant, action: SANITIZE}
                      ip_tags:
                        - {ip_tag_name: search, ip_list: [{address_prefix: 10.1.1.0, prefix_len: 24}]}
                        - {ip_tag_name: chat, ip_list: [{address_prefix: 10.1.2.0, prefix_len: 24}]}
                        - {ip_tag_name: trial, ip_list: [{address_prefix: 10.1.3.0, prefix_len: 24}]}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: helmgemm
                      domains: ["*"]
                      # A stopping replica closes its idle connections, and a request may be on its way into one.
                      request_body_buffer_limit: 67108864
                      retry_policy:
                        retry_on: connect-failure,reset
                        num_retries: 2
                        host_selection_retry_max_attempts: 16
                        retry_host_predicate:
                          - name: envoy.retry_host_predicates.previous_hosts
                            typed_config:
                              "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                      # The default timeout of 15 s would cut streams.
                      routes:
                        # Quotas are per replica, so only tenants with no quota of requests or joules are spread.
                        - match:
                            prefix: /
                            headers: [{name: helmgemm-tenant, string_match: {safe_regex: {regex: "search|chat"}}}]
                          route: {cluster_header: helmgemm-tenant, timeout: 0s}
                        - match: {prefix: /}
                          route:
                            cluster: pinned
                            timeout: 0s
                            hash_policy:
                              - {header: {header_name: helmgemm-tenant}, terminal: true}
                              # The key alone, however "Bearer" is spelled.
                              - header:
                                  header_name: authorization
                                  regex_rewrite: {pattern: {regex: '^\S+ +'}, substitution: ""}
  clusters:
    - name: pinned
      lb_policy: MAGLEV
      connect_timeout: 2s
      circuit_breakers: &breakers {thresholds: [{max_connections: 4096, max_retries: 1024}]}
      health_checks: &checks
        - http_health_check: {path: /v2/health/ready}
          timeout: 2s
          interval: 1s
          no_traffic_interval: 1s
          healthy_threshold: 1
          unhealthy_threshold: 3
      load_assignment:
        cluster_name: pinned
        endpoints: &replicas
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 10.0.0.11, port_value: 8000}}}
              - endpoint: {address: {socket_address: {address: 10.0.0.12, port_value: 8000}}}
    # Shares are per replica too. Counted together, one tenant's requests could all land on one replica, and get less.
    - name: search
      lb_policy: LEAST_REQUEST
      least_request_lb_config: {choice_count: 8}
      connect_timeout: 2s
      circuit_breakers: *breakers
      health_checks: *checks
      load_assignment: {cluster_name: search, endpoints: *replicas}
    - name: chat
      lb_policy: LEAST_REQUEST
      least_request_lb_config: {choice_count: 8}
      connect_timeout: 2s
      circuit_breakers: *breakers
      health_checks: *checks
      load_assignment: {cluster_name: chat, endpoints: *replicas}
