# The policy of "weir demo". Edit it while the demo runs, and watch the dashboard.
attributes:
  user: {}
  plan: {}

exempt:
  - name: health
    when: path == "/healthz"

block:
  - name: scanners
    when: path.startsWith("/wp-admin")

rules:
  - name: anonymous
    when: user == "" && !path.startsWith("/archive/")
    by: [ip]
    limit: 5/1s
    burst: 10

  - name: api
    when: user != "" && path.startsWith("/api/")
    by: [user]
    limit: 20/1s
    burst: 40
    overrides:
      - {when: plan == "pro", limit: 100}

  - name: login
    when: path == "/login"
    by: [ip]
    limit: 5/10s
    ban: {for: 20s, after: 30}

  - name: llm_tokens
    when: path == "/v1/chat"
    by: [user]
    unit: tokens
    cost: "400"
    limit: 10k/10s

  - name: search
    when: path == "/api/search"
    by: [user]
    limit: 3/1s
    burst: 6
    mode: shadow

  - name: downloads
    when: path.startsWith("/archive/")
    by: [user]
    limit: 5/1m
    mode: off
