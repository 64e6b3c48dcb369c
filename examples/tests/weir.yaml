attributes:
  user: {}

exempt:
  - name: health
    when: path == "/health"

rules:
  - name: everyone
    by: [ip]
    limit: 100/1m

  - name: failed_logins
    when: path == "/login"
    by: [ip]
    limit: 3/10m
    count_on: [401]
    ban: 1h

  - name: llm_tokens
    when: path == "/v1/chat"
    by: [user]
    unit: tokens
    limit: 10k/1m

  - name: search
    when: path == "/search"
    by: [user]
    limit: 10/10s
    soft: 5

  - name: exports
    action: export
    concurrency: 2
    lease: 30s
