apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir
  labels: {app.kubernetes.io/name: weir}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9070"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The drain delay, and the shutdown timeout for each of: callers, the admin port, spans.
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: weir}
      containers:
        - name: weir
          image: weir
          # The delay gives endpoints, DNS and Envoy time to drop a stopping pod.
          args: [serve, --drain-delay=15s]
          env:
            - name: WEIR_STORE
              valueFrom:
                secretKeyRef: {name: weir-store, key: url}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 8081}
            - {name: metrics, containerPort: 9070}
          # The health check passes during an outage of the store, which restarts would not mend.
          startupProbe:
            httpGet: {path: /healthcheck, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthcheck, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthcheck, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: a throttled pod answers after Envoy has given up.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # With a subPath, changes would never arrive.
            - {name: policy, mountPath: /etc/weir, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: weir-policy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
