# Apply it with `kubectl apply -k`, once the secret helmgemm-config exists.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/replicas.yaml
  - kubernetes/autoscaling.yaml
  - kubernetes/gateway.yaml
secretGenerator:
  - name: helmgemm-gateway
    files: [nginx/nginx.conf, kubernetes/site.conf]
images:
  - name: helmgemm
    newName: registry.example/helmgemm
    newTag: latest
