http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [weir, strip-bypass]
      service: app

  middlewares:
    weir:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/auth
        # With true, a trusted hop's X-Forwarded-Uri and -Method would pick the rule.
        trustForwardHeader: false
        maxResponseBodySize: 65536
    strip-bypass:
      headers:
        customRequestHeaders:
          X-Bypass: ""

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:9000
