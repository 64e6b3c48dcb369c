# The policy of the nginx, Caddy, Traefik and weir proxy examples.
exempt:
  - name: health
    when: path == "/healthz"
  - name: monitor
    header: X-Bypass
    secret_env: BYPASS_SECRET

block:
  - name: probes
    when: path.startsWith("/wp-admin")

rules:
  - name: everyone
    by: [ip]
    limit: 100/1m

  - name: login
    when: method == "POST" && path == "/login"
    by: [ip]
    limit: 3/1m
