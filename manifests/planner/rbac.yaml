apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-planner
rules:
  - apiGroups: [sublet.dev]
    resources: [latencyobjectives]
    verbs: [list, watch]
  - apiGroups: [sublet.dev]
    resources: [latencyobjectives/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sublet-planner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sublet-planner}
subjects:
  - {kind: ServiceAccount, name: sublet, namespace: sublet-system}
---
# Whoever may edit a namespace can scale its Deployments already.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-edit-latency-objectives
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [sublet.dev]
    resources: [latencyobjectives]
    verbs: [get, list, watch, create, update, patch, delete]
