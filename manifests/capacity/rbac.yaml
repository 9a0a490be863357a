apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-capacity
rules:
  - apiGroups: [sublet.dev]
    resources: [nodereports]
    verbs: [list, watch]
  - apiGroups: [sublet.dev]
    resources: [profilesets, calibrations]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Rebalancing reads a pod's volumes, then evicts it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sublet-capacity
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sublet-capacity}
subjects:
  - {kind: ServiceAccount, name: sublet, namespace: sublet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet-capacity
  namespace: sublet-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [sublet-last-good-policy]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sublet-capacity
  namespace: sublet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sublet-capacity}
subjects:
  - {kind: ServiceAccount, name: sublet, namespace: sublet-system}
