# bowout as the container's PID 1: SIGTERM drains the application first. It needs
# no sidecar and no hook. grace_period must equal terminationGracePeriodSeconds.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 3
  selector:
    matchLabels: {app: orders}
  # A pod's deletion cannot be vetoed, so this does the work of min_online.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: orders}
    spec:
      terminationGracePeriodSeconds: 90
      volumes:
        - {name: bowout, emptyDir: {}}
      initContainers:
        - name: copy-bowout
          image: bowout:0.1.0
          command: [cp, /usr/bin/bowout, /bowout/bowout]
          volumeMounts: [{name: bowout, mountPath: /bowout}]
      containers:
        - name: orders
          image: orders:1.0.0
          command: [/bowout/bowout, run, --, java, -jar, /app/orders.jar]
          env:
            - {name: BOWOUT_REGISTRY_URL, value: "nacos://nacos:8848"}
            - {name: BOWOUT_DEFAULTS_GRACE_PERIOD, value: 90s}
          volumeMounts: [{name: bowout, mountPath: /bowout}]
          readinessProbe:
            tcpSocket: {port: 8080}
