# A Weir policy. Check it with `weir check`, try it with
# `weir explain user=ann path=/login ip=192.0.2.1`, and run it with `weir serve`.

# Proxies whose X-Forwarded-For is believed. By default, none.
# trusted_proxies: [10.0.0.0/8]

# What callers say about a request, besides method, host, path, ip and domain.
attributes:
  user: {}
  plan: {}

# Admitted without being counted.
exempt:
  - name: health
    when: path == "/health"

# Every rule that matches counts. A refused request spends nothing.
rules:
  - name: everyone        # no `when`, so a new endpoint is covered from its first day
    by: [ip]              # one tally for each address
    limit: 300/1m

  - name: signed_in
    when: user != ""
    replaces: [everyone]  # people behind one address do not share a limit
    by: [user]
    limit: 600/1m
    overrides:
      - when: plan == "pro"
        limit: 6000/1m

  - name: login
    when: path == "/login"
    by: [ip]
    limit: 10/1m
    mode: shadow          # counts and reports, but refuses nothing; remove to enforce
