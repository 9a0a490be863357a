# For prometheus.yml.
scrape_configs:
  - job_name: sublet
    scheme: https
    tls_config: {insecure_skip_verify: true} # the CA is Sublet's own and rotates; no credential is sent
    kubernetes_sd_configs: &pods
      - role: pod
        namespaces: {names: [sublet-system]}
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
        regex: sublet;https
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
  - job_name: sublet-agent
    honor_labels: true # `namespace` and `pod` name the measured pod, not the agent
    kubernetes_sd_configs: *pods
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
        regex: agent;metrics
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: instance}
