apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  selector: {app.kubernetes.io/name: weir}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Headless, so that Envoy sees every pod. Through one address, all its calls would go to one.
apiVersion: v1
kind: Service
metadata:
  name: weir-grpc
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: weir}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
---
# Whoever reaches a decision port can spend any key's allowance.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: weir}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}, {port: grpc}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {weir-client: "true"}
    - ports: [{port: metrics}]
