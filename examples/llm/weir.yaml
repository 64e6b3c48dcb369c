attributes:
  api_key: {secret: true}
  model: {}
  max_tokens: {}

tables:
  keys: {file: keys.csv, key: api_key}

# The numbers come from the table. A key that is not in it gets the 0.
rules:
  - name: requests
    by: [api_key]
    if_missing: refuse
    limit: 0/1m
    limit_from: {table: keys, column: requests_per_minute}

  - name: tokens
    by: [api_key]
    unit: tokens
    cost: 'max_tokens == "" ? 1000 : int(max_tokens)'
    limit: 0/1m
    limit_from: {table: keys, column: tokens_per_minute}

  - name: spend
    by: [api_key]
    unit: microdollars
    cost: '(max_tokens == "" ? 1000 : int(max_tokens)) * (model == "small" ? 2 : 500)'
    limit: 0/month
    align: calendar
    limit_from: {table: keys, column: microdollars_per_month}
    warn: 80%

  - name: in_flight
    by: [api_key]
    concurrency: 0
    limit_from: {table: keys, column: in_flight}
    lease: 10m # Envoy cannot renew a slot, so this is longer than its route's timeout
