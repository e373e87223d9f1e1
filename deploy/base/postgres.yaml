# It holds Dagster's history and nothing else: the bucket says what is stale.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector:
    matchLabels: {dj-assets/role: postgres}
  template:
    metadata:
      labels: {dj-assets/role: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17
          args: [-c, max_connections=300]    # a Job holds one or two while it writes an event
          env:
            - {name: POSTGRES_USER, value: dagster}
            - {name: PGDATA, value: /var/lib/postgresql/data/dagster}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: postgresql-password}
          ports: [{containerPort: 5432}]
          readinessProbe:
            exec: {command: [pg_isready, --host, 127.0.0.1, --username, dagster]}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {dj-assets/role: postgres}
  ports: [{port: 5432}]
