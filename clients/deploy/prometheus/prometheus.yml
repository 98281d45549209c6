# For a Prometheus in the replicas' cluster. It needs an operator's key.
global:
  scrape_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: helmgemm
    authorization: {credentials_file: operator.key}
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app=helmgemm}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
