apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - priority-classes.yaml
  - admission
  - service
  - agent
  - capacity
  - queues
  - planner
images:
  - name: sublet
    newName: sublet # where you pushed it
    newTag: 0.1.0
  - name: registry.k8s.io/kube-scheduler
    newTag: v1.34.3 # the cluster's own minor version, or the one below
# `sublet uninstall` removes what carries this label.
labels:
  - pairs: {app.kubernetes.io/part-of: sublet}
