# Loads the recipe, and runs the sensor, which lists the sources and reads the store.
apiVersion: apps/v1
kind: Deployment
metadata: {name: code-server}
spec:
  replicas: 1
  selector:
    matchLabels: {dj-assets/role: code-server}
  template:
    metadata:
      labels: {dj-assets/role: code-server}
    spec:
      serviceAccountName: code-server
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: code-server
          image: dj-assets:cpu
          args: [dagster, code-server, start, --host, 0.0.0.0, --port, "4000", --module-name, dj_assets.definitions]
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: credentials, optional: true}
          env:
            - name: DAGSTER_PG_PASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: postgresql-password}
          ports: [{containerPort: 4000}]
          readinessProbe:
            tcpSocket: {port: 4000}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: instance, mountPath: /etc/dagster, readOnly: true}
            - {name: recipe, mountPath: /etc/recipe, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: instance, configMap: {name: dagster-instance}}
        - {name: recipe, configMap: {name: recipe}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: code-server}
spec:
  selector: {dj-assets/role: code-server}
  ports: [{port: 4000}]
