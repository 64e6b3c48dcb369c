# Try: weir replay access.log
exempt:
  - name: health
    when: path == "/health"

rules:
  - name: api
    when: path.startsWith("/api/")
    by: [ip]
    limit: 30/1m

  - name: login
    when: path == "/login"
    by: [ip]
    limit: 5/10m
    count_on: [401]
    mode: shadow
