# Every key of a policy.
trusted_proxies: [10.0.0.0/8]
ipv6_prefix: 64
headers: [ietf, x-ratelimit]

attributes:
  user: {}
  plan: {header: x-plan, trusted: true, trim: true, lower: true}
  csrf:
  agent: [{header: User-Agent}, {query: agent}]
  key:
    from: [{header: X-Api-Key}, {cookie: key}]
    secret: true

lists:
  pilot: [root, 007, 1.10, no, Zoë]

facts:
  api: path.startsWith("/api/")
  web: '!api || csrf != ""'

exempt:
  - name: health
    when: path == "/-/health"        # the load balancer

block:
  - name: scrapers
    when: agent.contains("scraper")

rules:
  - name: everyone
    by: [ip]
    limit: 500/1m
    burst: 50

  - name: authenticated_web
    id: web
    description: Signed-in users of the site.
    when: >
      user != ""
      && web
    replaces: everyone
    by: user
    if_missing: skip
    limit:
      - {limit: 10/1s, burst: 20}
      - 1,000/hour
    overrides:
      - when: plan == "ultimate"
        limit: 50/1s

  - name: llm_tokens
    when: path.startsWith("/v1/chat")
    by: [user]
    unit: tokens
    limit: 200k/day
    align: calendar
    timezone: Europe/Berlin
    on_store_error: deny 25%

  - name: delete_merged_branches
    action: delete_merged_branches
    by: [user]
    limit: 60/1m
    algorithm: sliding_log
    mode: shadow
    enforce_when: user in pilot
    enforce_percent: 12.5
    count_refused: true
