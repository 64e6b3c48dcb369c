# Run with: weir test weir_test.yaml
policy: weir.yaml

tests:
  - name: the 101st request of a minute is refused
    attributes: {ip: 192.0.2.1}
    steps:
      - {repeat: 100, expect: allowed}
      - at: 20s
        expect: {verdict: refused, rule: everyone, retry_after: 40s}
      - {attributes: {path: /health}, expect: exempt}
      - {at: 1m, expect: allowed}

  - name: three failed logins bring a ban, and good ones do not
    attributes: {ip: 192.0.2.1, path: /login}
    steps:
      - {repeat: 10, status: 200, expect: allowed}
      - {repeat: 3, status: 401, expect: allowed}
      - {after: 59m, expect: banned}
      - {after: 1m, expect: allowed}

  - name: the real cost takes the place of the estimate
    attributes: {user: ann, path: /v1/chat}
    steps:
      - cost: {tokens: 1000}
        real_cost: {tokens: 9500}
        expect: {remaining: {llm_tokens: 9000}}
      - cost: {tokens: 1000}
        expect: {verdict: refused, remaining: {llm_tokens: 500}}

  - name: searches slow down before they are refused
    attributes: {user: ann, path: /search}
    steps:
      - {repeat: 5, expect: {delay: 0s}}
      - expect: {verdict: delayed, delay: 1s}

  - name: two exports run at once
    steps:
      - {action: export, repeat: 3, takes: 5m, expect: {allowed: 2, refused: 1}}
      - {action: export, at: 4m59s, expect: refused}
      - {action: export, at: 5m, expect: allowed}
