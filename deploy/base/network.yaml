# Dagster has no login. Nothing may connect to the webserver; `kubectl port-forward` does not go through the network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postgres}
spec:
  podSelector:
    matchLabels: {dj-assets/role: postgres}
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: dj-assets/role, operator: In, values: [webserver, daemon, code-server, worker]}
      ports: [{port: 5432}]
---
# A code server also calls its own Service, to be reloaded when the recipe changes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: code-server}
spec:
  podSelector:
    matchLabels: {dj-assets/role: code-server}
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: dj-assets/role, operator: In, values: [webserver, daemon, code-server]}
      ports: [{port: 4000}]
