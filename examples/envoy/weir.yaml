attributes:
  tenant: {}

exempt:
  - name: health
    when: path == "/healthz"

rules:
  - name: everyone
    by: [ip]
    limit: 100/1m

  - name: search
    when: path.startsWith("/search")
    by: [tenant]
    limit: 3/1m
