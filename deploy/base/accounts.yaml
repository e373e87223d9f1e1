# Only the daemon creates Jobs. What runs users' code, the code server and the Jobs, has no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: daemon}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: webserver}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: code-server}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: worker}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: launch-runs}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create]}
  # To tell that a Job has died, and why.
  - {apiGroups: [batch], resources: [jobs/status], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: stop-runs}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: launch-runs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: launch-runs}
subjects:
  - {kind: ServiceAccount, name: daemon}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: stop-runs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stop-runs}
subjects:
  - {kind: ServiceAccount, name: daemon}
  - {kind: ServiceAccount, name: webserver}
