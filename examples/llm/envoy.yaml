static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ingress
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      request_headers_to_remove: [accept-encoding] # or a client could have its usage compressed out of sight
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app, timeout: 300s}
                http_filters:
                  - name: envoy.filters.http.json_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
                      request_rules:
                        rules:
                          - {selectors: [{key: model}], on_present: {metadata_namespace: llm, key: model, type: STRING}}
                          - {selectors: [{key: max_tokens}], on_present: {metadata_namespace: llm, key: max_tokens, type: STRING}}
                      response_rules:
                        rules:
                          - {selectors: [{key: usage}, {key: total_tokens}], on_present: {metadata_namespace: llm, key: tokens}}
                          - {selectors: [{key: usage}, {key: microdollars}], on_present: {metadata_namespace: llm, key: microdollars}}
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: llm
                      timeout: 0.1s
                      failure_mode_deny: true
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: {envoy_grpc: {cluster_name: weir}}
                      rate_limits:
                        # On the way in: who asks for what, and that a ticket is wanted.
                        - actions: [{generic_key: {descriptor_key: weir.finish, descriptor_value: ticket}}]
                        - actions: [{request_headers: {header_name: x-api-key, descriptor_key: api_key}}]
                        - actions: [{metadata: {descriptor_key: model, metadata_key: {key: llm, path: [{key: model}]}}}]
                        - actions: [{metadata: {descriptor_key: max_tokens, metadata_key: {key: llm, path: [{key: max_tokens}]}}}]
                        # At the end. Each descriptor has the ticket, so that a request without one makes no call.
                        - apply_on_stream_done: true
                          actions:
                            - &ticket {metadata: {descriptor_key: weir.ticket, metadata_key: {key: envoy.filters.http.ratelimit, path: [{key: ticket}]}}}
                        - apply_on_stream_done: true
                          actions: [*ticket, {generic_key: {descriptor_key: weir.unit, descriptor_value: tokens}}]
                          hits_addend: {format: "%DYNAMIC_METADATA(llm:tokens)%"}
                        - apply_on_stream_done: true
                          actions: [*ticket, {generic_key: {descriptor_key: weir.unit, descriptor_value: microdollars}}]
                          hits_addend: {format: "%DYNAMIC_METADATA(llm:microdollars)%"}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: weir
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              connection_keepalive: {interval: 10s, timeout: 5s}
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9000}}}
