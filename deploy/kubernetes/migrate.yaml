apiVersion: batch/v1
kind: Job
metadata:
  name: cuebook-migrate
spec:
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: {app: cuebook, role: migrate}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: cuebook:0.1.0
          args: [migrate]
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
      volumes:
        - {name: tmp, emptyDir: {}}
