# Run `weir check` before you apply a change: a pod cannot start on a bad policy.
rules:
  - name: everyone
    by: [ip]
    limit: 300/1m
    mode: shadow # counts and reports, but refuses nothing; remove to enforce
