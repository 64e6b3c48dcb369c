# weir proxy --policy examples/seats/weir.yaml --upstream http://127.0.0.1:3000 --listen 127.0.0.1:8000
attributes:
  tenant: {header: X-Tenant, trusted: true}

seats:
  total: adaptive
  max: 500
  by: [tenant]
  levels:
    - name: probes
      when: path == "/healthz"
      exempt: true

    - name: heartbeats        # a tenth of the seats, which nobody else may use
      when: path.startsWith("/heartbeat")
      shares: 1

    - name: reports           # heavy, patient, and never more than twice its own seats
      when: path.startsWith("/reports")
      shares: 2
      lendable: 100%
      borrowing: 100%
      width: 2
      max_wait: 10s

    - name: live
      shares: 7
      lendable: 50%
