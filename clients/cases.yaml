# The cases that every client must pass. e2e/clients_test.go runs each in Express,
# Starlette, Flask and Rack, and once more with the four taking turns.
#
# Each application (*/test) has the middleware mounted under /app, and serves:
#   /app/action   checks the action "export", with ?cost and ?peek; first it reports ?as, and blocks for ?busy ms
#   /app/stream   sends a line, and another once /app/ is requested
#   /app/work     checks ?action; with ?drip, streams for ever; with ?late, sends a line first; with ?lose, finishes its
#                 own ticket and waits to be told; then takes ?busy ms, reports ?tokens and ?outcome, and
#                 raises with ?crash or replies with ?status
#   /job          takes, renews, waits for and finishes the slot of the action "job", and lists the answers
#   /app/ws       a WebSocket that says hello (not in Flask)
#   /app/fork     makes checks in a parent and its child at once (Flask and Rack)
#   /app/...      says whether the decision was degraded, and whether it saw X-Bypass or X-Edge
#   /check        passes its body to the plain check call, and returns the decision
# Its hooks read the headers App-User (authenticate), App-Plan (attributes) and App-Redirect (refuse).
# The user "crash" makes its hook raise. Outside the middleware, an error tracker prints "tracked: a secret"
# if it can find those words in the request, or in Python in the locals of Weir's frames, or else "tracked: nothing".
#
# Each run has a host of its own, and so fresh tallies. In a step, HOST stands for that host and PAD for
# `pad` letters; header lines take Go's escapes; `json` lists some fields of the body; `sets` gives the
# start of response headers, or "" for one that must be absent. `used: ACTION=N` is a step that waits
# until the first rule of that action has N used, since a request is finished after its response; `again`
# repeats a step until it passes; `takes` is the least time that it may take.

policy: |
  trusted_proxies: [127.0.0.2]
  headers: [ietf, x-ratelimit]
  attributes:
    user: {header: X-User}
    key: {from: [{header: X-Key}, {query: key}, {cookie: key}]}
    plan: {}
    kind: {query: kind}
  exempt:
    - {name: monitor, header: X-Bypass, secret_env: BYPASS_SECRET}
    - {name: edge, header: X-Edge, secret_env: BYPASS_SECRET}
  block:
    - {name: probes, when: 'path == "/app/wp-admin"'}
    - {name: accent, when: 'key in ["clé", "banned"] || path == "/app/clé"'}
    - {name: deletes, when: 'method == "DELETE"'}
  rules:
    - {name: everyone, by: [host], limit: 1000/1h}
    - {name: login, when: 'path == "/app/login"', by: [host, ip], limit: 4/1h}
    - {name: once, when: 'path == "/app/once"', by: [host, ip], limit: 1/1h}
    - {name: rehearsal, when: 'path == "/app/once"', by: [host], limit: 0/1h, mode: shadow}
    - {name: keys, when: 'path == "/app/key"', by: [host, key], limit: 1/1h}
    - {name: users, when: 'path == "/app/user"', by: [host, user], limit: 1/1h}
    - {name: free, when: 'plan == "free"', by: [host], limit: 0/1h}
    - {name: crowd, when: 'path == "/app/crowd"', by: [host], limit: 50/1h}
    - {name: exports, action: export, by: [host, user], limit: 3/1h}
    - {name: two, action: two, by: [host, user], limit: 2/1h}
    - {name: pair, action: pair, limit: 2/1h}
    - {name: tokens, action: chat, by: [host], unit: tokens, limit: 1000/1h}
    - {name: job, action: job, by: [host], concurrency: 1, lease: 10m}
    - {name: slot, action: slot, by: [host], concurrency: 1, lease: 10m}
    - {name: attempts, action: attempt, by: [host], limit: 2/1h, count_on: 401, ban: 1h}
    - {name: estimate, action: estimate, by: [host], unit: tokens, cost: 100, limit: 1000/1h}
    - {name: fleeting, action: fleeting, by: [host], concurrency: 1, lease: 300ms}
    - {name: one_at_once, when: 'kind == "slot"', by: [host], concurrency: 1, lease: 10m}
    - {name: renewed, when: 'kind == "brief"', by: [host], concurrency: 1, lease: 2s}
    - {name: paced, when: 'kind == "paced"', by: [host], limit: 9/1h, soft: 1, max_delay: 150ms}

cases:
  one tally, refused at exactly the limit:
    - send: GET /app/login
      status: 200
      json: {degraded: false}
      sets: {RateLimit: '"login";r=3;', RateLimit-Policy: '"login";q=4;w=3600', X-RateLimit-Limit: "4", Retry-After: ""}
    - {send: GET /app/login, status: 200, sets: {X-RateLimit-Remaining: "2", Content-Type: application/json}}
    - {send: GET /app/login, status: 200, sets: {X-RateLimit-Remaining: "1"}}
    - {send: GET /app/login, status: 200, sets: {X-RateLimit-Remaining: "0"}}
    - send: GET /app/login
      status: 429
      sets: {Content-Type: application/problem+json, RateLimit: '"login";r=0;', RateLimit-Name: login, Retry-After: "3"}
      json:
        type: "https://iana.org/assignments/http-problem-types#quota-exceeded"
        title: Quota Exceeded
        status: 429
        violated-policies: [login]

  a refusal names every enforcing rule that is over:
    - {send: GET /app/once, status: 200}
    - {send: GET /app/once, status: 429, json: {violated-policies: [once]}}
    - {send: GET /app/once, headers: ["App-Plan: free"], status: 429, json: {violated-policies: [free, once]}}

  a block:
    - send: GET /app/wp-admin
      status: 403
      sets: {Retry-After: ""}
      json: {type: "https://iana.org/assignments/http-problem-types#abnormal-usage-detected", violated-policies: [probes]}
    - {send: DELETE /app/x, status: 403, json: {violated-policies: [deletes]}}

  the application's own refusal:
    - {send: GET /app/once, headers: ["App-Redirect: 1"], status: 200}
    - {send: GET /app/once, headers: ["App-Redirect: 1"], status: 303, sets: {Location: /sorry, RateLimit-Name: once}}

  a forged X-Forwarded-For earns nothing:
    - {send: GET /app/once, headers: ["X-Forwarded-For: 192.0.2.1"], status: 200}
    - {send: GET /app/once, headers: ["X-Forwarded-For: 192.0.2.2"], status: 429}
    - {send: GET /app/once, headers: ["X-Forwarded-For: 192.0.2.3, 127.0.0.2"], status: 429}
    - {send: GET /app/once, headers: ["X-Real-IP: 192.0.2.4", "Forwarded: for=192.0.2.4"], status: 429}
    - {send: GET /app/once, from: 127.0.0.3, status: 200}

  behind a trusted proxy the last hop of the last line counts:
    - {send: GET /app/once, from: 127.0.0.2, headers: ["X-Forwarded-For: 192.0.2.1"], status: 200}
    - {send: GET /app/once, from: 127.0.0.2, headers: ["X-Forwarded-For: 192.0.2.2"], status: 200}
    - {send: GET /app/once, from: 127.0.0.2, headers: ["X-Forwarded-For: 192.0.2.9", "X-Forwarded-For: 192.0.2.1"], status: 429}
    - {send: GET /app/once, from: 127.0.0.2, headers: ["X-Forwarded-For: 192.0.2.2", "X-Forwarded-For: 127.0.0.2"], status: 429}
    - {send: GET /app/once, from: 127.0.0.2, headers: ["X-Forwarded-For: 192.0.2.1", "X_Forwarded_For: 192.0.2.8"], status: 429}

  spellings of a path:
    - {send: GET /app/once, status: 200}
    - {send: GET /app/once/, status: 429}
    - {send: GET /app//once, status: 429}
    - {send: GET /app/ONCE, status: 429}
    - {send: GET /app/x/../once, status: 429}
    - {send: GET /app/%6Fnce, status: 429}
    - {send: "GET /app/once?x=1", status: 429}
    - {send: GET /app/%256Fnce, status: 200} # decoded once only
    - {send: GET /app/once%3Fx, status: 200}
    - {send: GET /app/cl%C3%A9, status: 403}

  non-ASCII values reach the server as they were sent:
    - {send: GET /app/x, headers: ["X-Key: clé"], status: 403}
    - {send: GET /app/x, headers: ["Cookie: a=é; key=banned"], status: 403}
    - {send: GET /app/x, headers: ["Cookie: key=clé"], status: 403}
    - {send: "GET /app/x?key=cl%C3%A9", status: 403}
    - {send: GET /app/x, headers: ['X-Key: cl\xe9'], status: 200}

  invalid UTF-8 keeps its own tally:
    - {send: GET /app/key, headers: ['X-Key: a\xffb'], status: 200, json: {degraded: false}}
    - {send: GET /app/key, headers: ['X-Key: a\xfeb'], status: 200}
    - {send: GET /app/key, headers: ['x-key: a\xffb'], status: 429}
    - {send: "GET /app/key?key=a%FEb", status: 429}
    - {send: GET /app/key, headers: ['Cookie: key=a\xfeb'], status: 429}

  odd header names:
    - {send: GET /app/once, headers: ["__proto__: x", "constructor: x", "Origin: https://example.com"], status: 200}
    - {send: GET /app/once, headers: ["Authorization: Bearer mine", "Weir-Token: mine"], status: 429}

  a bypass header is stripped, right or wrong:
    - {send: GET /app/once, headers: ["X-Bypass: a guess"], status: 200, json: {bypass: false}}
    - {send: GET /app/once, headers: ["X-Bypass: a guess"], status: 429}
    - {send: GET /app/once, headers: ["x-bypass: 0123456789abcdef0123456789abcdef"], status: 200, json: {bypass: false}}

  the authenticate hook wins over the policy's source:
    - {send: GET /app/user, headers: ["App-User: ann", "X-User: a"], status: 200}
    - {send: GET /app/user, headers: ["App-User: ann", "X-User: b"], status: 429}
    - {send: GET /app/user, headers: ["App-User: bob", "X-User: b"], status: 200}

  a named action, under the request's identity:
    - {send: "GET /app/action?cost=3&peek=1", headers: ["X-User: ann"], status: 200}
    - {send: "GET /app/action?cost=2", headers: ["X-User: ann"], status: 200, sets: {RateLimit: '"everyone";r=998;'}}
    - send: GET /app/action?cost=2
      headers: ["App-User: ann"]
      status: 429
      sets: {RateLimit: '"exports";r=1;', Content-Type: application/problem+json}
      json: {violated-policies: [exports]}
    - {send: "GET /app/action?cost=2", headers: ["X-User: bob"], status: 200}
    - {send: "GET /app/action?cost=2&as=bob", headers: ["X-User: eve"], status: 429}

  only failures stay counted, and they bring a ban:
    - {send: "GET /app/work?action=attempt", status: 200}
    - {used: attempt=0}
    - {send: "GET /app/work?action=attempt&status=401", status: 401}
    - {used: attempt=1}
    - {send: "GET /app/work?action=attempt&outcome=401", status: 200}
    - {send: POST /check, body: '{"action": "attempt", "peek": true, "attributes": {"host": "HOST"}}', status: 200, json: {reason: banned}, again: true}
    - send: GET /app/work?action=attempt
      status: 403
      json: {type: "https://iana.org/assignments/http-problem-types#abnormal-usage-detected", violated-policies: [attempts]}

  the real cost replaces the estimate, also after a streamed body:
    - {send: "GET /app/work?action=estimate&tokens=7", status: 200}
    - {used: estimate=7}
    - {send: "GET /app/work?action=estimate&late&busy=30&tokens=20", status: 200}
    - {used: estimate=27}
    - {send: "GET /app/work?action=estimate&tokens=3&crash", status: 500}
    - {used: estimate=30}

  a slot comes back after a crash or a wrong cost:
    - {send: "GET /app/work?action=slot&crash", status: 500}
    - {used: slot=0}
    - {send: "GET /app/work?action=slot&tokens=-1", status: 200}
    - {used: slot=0}
    - {send: "GET /app/work?kind=slot&crash", status: 500}
    - {send: "GET /app/work?kind=slot", status: 200, again: true}

  a handler is told that its slot is lost:
    - {send: "GET /app/work?action=fleeting&lose", status: 200}

  a request past a soft limit is held:
    - {send: "GET /app/x?kind=paced", status: 200}
    - {send: "GET /app/x?kind=paced", status: 200}
    - {send: "GET /app/x?kind=paced", status: 200, takes: 140ms}

  a job waits for its slot:
    - {send: GET /job, status: 200, json: {answers: [done, over_limit, invalid, done, gone]}}

  the plain check:
    - send: POST /check
      body: '{"action": "two", "cost": 2, "attributes": {"host": "HOST", "user": 7, "plan": null}}'
      status: 200
      json: {allowed: true, status: 200, reason: within_limits, degraded: false, waits: false}
    - send: POST /check
      body: '{"action": "two", "peek": true, "attributes": {"host": "HOST", "user": "7"}}'
      status: 200
      json: {allowed: false, status: 429, reason: over_limit, rule: two, waits: true}
    - send: POST /check
      body: '{"action": "chat", "cost": {"tokens": 1001}, "attributes": {"host": "HOST"}}'
      status: 200
      json: {allowed: false, reason: never_fits, waits: false}

  what the server cannot judge is refused:
    - {send: GET /app/x, headers: ["X-Key: PAD"], pad: 70000, status: 400, json: {type: "about:blank", status: 400}}
    - {send: "GET /app/action?cost=-1", status: 400}
    - send: POST /check
      body: '{"attributes": {"user": "PAD"}}'
      pad: 6000000
      status: 200
      json: {allowed: false, status: 413, reason: invalid, degraded: false}
    - send: POST /check
      body: '{"attributes": {"user": "\udc00"}}'
      status: 200
      json: {allowed: false, status: 400, reason: invalid}
