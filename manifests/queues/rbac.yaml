apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-queues
rules:
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # To remove the gate, and to fail the waiting pods of a hard gang that has timed out.
  - apiGroups: [""]
    resources: [pods, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet-queues
  namespace: sublet-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [sublet-last-good-queues]
    verbs: [patch]
  # The service's own role lets it create this.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sublet-seal-key]
    verbs: [list, watch, patch]
---
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: sublet-queues}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sublet-queues}
    subjects: &service
      - {kind: ServiceAccount, name: sublet, namespace: sublet-system}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: sublet-queues, namespace: sublet-system}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sublet-queues}
    subjects: *service
