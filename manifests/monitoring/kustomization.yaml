# Optional, and not part of the installation: the dashboard, labelled for Grafana's sidecar to find.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sublet-system
configMapGenerator:
  - name: sublet-dashboard
    files: [sublet.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
