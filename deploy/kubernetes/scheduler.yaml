# Every replica reports the same metrics, so scrape the Service and not each pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cuebook-scheduler
spec:
  replicas: 2
  selector:
    matchLabels: {app: cuebook, role: scheduler}
  template:
    metadata:
      labels: {app: cuebook, role: scheduler}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: cuebook:0.1.0
          args: [scheduler, --host, 0.0.0.0, --port, "9191"]
          envFrom:
            - secretRef: {name: cuebook}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          livenessProbe:
            tcpSocket: {port: 9191}
            initialDelaySeconds: 40
          readinessProbe:
            tcpSocket: {port: 9191}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: cuebook-scheduler
spec:
  selector: {app: cuebook, role: scheduler}
  ports:
    - {name: metrics, port: 9191}
