resources:
  - name: orders-db          # queries a second, shared by all workers
    capacity: 120
  - name: replica-*          # connections to each replica
    capacity: 20
    safe: 1

attributes:
  tenant: {}

rules:                       # shared by the Envoys of envoy.yaml
  - name: tenant
    by: [tenant]
    limit: 100/1s
