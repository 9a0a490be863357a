# GKE admits pods of these two classes outside kube-system only where a quota names them. It limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sublet-critical-pods
  namespace: sublet-system
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
