apiVersion: v1
kind: ServiceAccount
metadata:
  name: worker
  namespace: dj-assets
  annotations:
    iam.gke.io/gcp-service-account: dj-worker@my-project.iam.gserviceaccount.com
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: code-server
  namespace: dj-assets
  annotations:
    iam.gke.io/gcp-service-account: dj-code-server@my-project.iam.gserviceaccount.com
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: webserver
  namespace: dj-assets
  annotations:
    iam.gke.io/gcp-service-account: dj-webserver@my-project.iam.gserviceaccount.com
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemon
  namespace: dj-assets
  annotations:
    iam.gke.io/gcp-service-account: dj-daemon@my-project.iam.gserviceaccount.com
