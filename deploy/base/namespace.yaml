apiVersion: v1
kind: Namespace
metadata:
  name: dj-assets
  labels:
    pod-security.kubernetes.io/enforce: restricted
