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
    newTag: 0.1.0
# `sublet uninstall` removes what carries this label.
labels:
  - pairs: {app.kubernetes.io/part-of: sublet}
