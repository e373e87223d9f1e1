# Ticks the sensor and the schedule, works through backfills, and creates a Job for each run.
apiVersion: apps/v1
kind: Deployment
metadata: {name: daemon}
spec:
  replicas: 1
  strategy: {type: Recreate}    # two daemons would launch everything twice
  selector:
    matchLabels: {dj-assets/role: daemon}
  template:
    metadata:
      labels: {dj-assets/role: daemon}
    spec:
      serviceAccountName: daemon
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: daemon
          image: dj-assets:cpu
          args: [dagster-daemon, run, --workspace, /etc/dagster/workspace.yaml]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: DAGSTER_PG_PASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: postgresql-password}
          livenessProbe:
            exec: {command: [dagster-daemon, liveness-check]}
            initialDelaySeconds: 120
            periodSeconds: 120
            timeoutSeconds: 60
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: instance, mountPath: /etc/dagster, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: instance, configMap: {name: dagster-instance}}
        - {name: scratch, emptyDir: {}}
