# Weir reloads this file when it changes.
rules:
  - name: everyone
    by: [ip]
    limit: 100/1m

  - name: search
    when: method == "GET" && path.startsWith("/search")
    by: [ip]
    limit: 3/1m
