apiVersion: v1
kind: ServiceAccount
metadata:
  name: sublet-agent
  namespace: sublet-system
---
# RBAC cannot say "your own node"; confinement.yaml narrows the writes granted here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-agent
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  # Past the critical memory watermark, a tier pod goes despite its disruption budget.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [sublet.dev], resources: [nodereports], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sublet-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sublet-agent}
subjects:
  - {kind: ServiceAccount, name: sublet-agent, namespace: sublet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet-agent
  namespace: sublet-system
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [slo-controller-config], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sublet-agent
  namespace: sublet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sublet-agent}
subjects:
  - {kind: ServiceAccount, name: sublet-agent, namespace: sublet-system}
