# A file of envoyproxy/ratelimit's. Only the last descriptor uses keys that Weir adds.
domain: shop
descriptors:
  - key: remote_address
    rate_limit: {unit: minute, requests_per_unit: 3, name: anonymous}

  - key: tenant
    rate_limit:
      unit: minute
      requests_per_unit: 600
      replaces: [{name: anonymous}]
    descriptors:
      - key: path
        value: /export/*
        share_threshold: true
        rate_limit: {unit: hour, requests_per_unit: 20}

  - key: tenant
    value: internal
    rate_limit: {unlimited: true}

  - key: login
    rate_limit: {period: 10m, requests_per_unit: 30, burst: 5}
