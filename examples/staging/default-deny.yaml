apiVersion: ovn-netpol.io/v1alpha1
kind: StagedNetworkPolicy
metadata:
  namespace: shop
  name: default-deny
spec:
  podSelector: {}
  policyTypes: [Ingress]
