# The UI: kubectl --namespace dj-assets port-forward service/webserver 3000
apiVersion: apps/v1
kind: Deployment
metadata: {name: webserver}
spec:
  replicas: 1
  selector:
    matchLabels: {dj-assets/role: webserver}
  template:
    metadata:
      labels: {dj-assets/role: webserver}
    spec:
      serviceAccountName: webserver
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webserver
          image: dj-assets:cpu
          args: [dagster-webserver, --host, 0.0.0.0, --port, "3000", --workspace, /etc/dagster/workspace.yaml]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: DAGSTER_PG_PASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: postgresql-password}
          ports: [{containerPort: 3000}]
          readinessProbe:
            httpGet: {path: /server_info, port: 3000}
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
---
apiVersion: v1
kind: Service
metadata: {name: webserver}
spec:
  selector: {dj-assets/role: webserver}
  ports: [{port: 3000}]
