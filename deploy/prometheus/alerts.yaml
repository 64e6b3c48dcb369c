# Alerts for Weir. docs/alerts.md says what to do about each.
#
# They assume a scrape at least every 30 seconds, and one job for each fleet. Most
# compare the last minutes with the hour before, and have a floor that you should
# set by your own traffic.
groups:
  - name: weir
    rules:
      # "unless" also catches an exemption that is gone from the policy.
      - alert: WeirExemptTrafficCollapsed
        expr: |
          sum by (job, name) (rate(weir_exempt_requests_total[1h] offset 5m)) > 1
          unless
          sum by (job, name) (rate(weir_exempt_requests_total[2m]))
            > 0.2 * sum by (job, name) (rate(weir_exempt_requests_total[1h] offset 5m))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The exemption {{ $labels.name }} matches under a fifth of its usual traffic.

      - alert: WeirRefusalsRising
        expr: |
          sum by (job, rule) (rate(weir_rule_requests_total{result="refused"}[2m])) > 1
          unless
          sum by (job, rule) (rate(weir_rule_requests_total{result="refused"}[2m]))
            < 3 * sum by (job, rule) (rate(weir_rule_requests_total{result="refused"}[1h] offset 5m))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} refuses over three times as much as usual.

      # Each node counts a key for itself, so a sum would take one key on many nodes for many keys.
      - alert: WeirManyKeysNewlyRefused
        expr: |
          max by (job, rule) (increase(weir_rule_keys_newly_refused_total[5m])) > 20
          unless
          max by (job, rule) (rate(weir_rule_keys_newly_refused_total[5m]))
            < 5 * max by (job, rule) (rate(weir_rule_keys_newly_refused_total[1h] offset 10m))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The rule {{ $labels.rule }} has begun to refuse many different callers, which is probably not their fault.

      # The second half catches one that came before a node's first scrape.
      - alert: WeirIdentityDisagreement
        expr: |
          sum by (job, attribute) (
            increase(weir_identity_disagreements_total[15m]) > 0
            or (weir_identity_disagreements_total > 0 unless weir_identity_disagreements_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: The application and the limiter disagree on {{ $labels.attribute }}.

      - alert: WeirStoreDegraded
        expr: |
          count by (job) (weir_store_up == 0 or rate(weir_degraded_decisions_total[1m]) > 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Verdicts do not rest on the true tallies, since the store is out of reach or full.

      - alert: WeirReloadFailed
        expr: weir_policy_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses the policy on its disk, and would not start again."

      # A rule that has been removed has no series, and raises nothing.
      - alert: WeirRuleStoppedMatching
        expr: |
          sum by (job, rule) (rate(weir_rule_requests_total{result!="skipped"}[10m])) == 0
          and
          sum by (job, rule) (rate(weir_rule_requests_total{result!="skipped"}[1h] offset 10m)) > 0.1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} had traffic, and has counted none for ten minutes.
