apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster-ticket.yaml
  - connectivity-test.yaml
  - extended-network-policy.yaml
  - staged-network-policy.yaml
  - ticket.yaml
