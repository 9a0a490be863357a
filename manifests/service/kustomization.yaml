apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - critical-pods.yaml
  - deployment.yaml
configMapGenerator:
  - name: sublet-scheduler-config
    namespace: sublet-system
    files: [sublet-scheduler.yaml]
