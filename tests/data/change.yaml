# A change to examples/shop that opens, closes, brings a warning, and cannot all be judged.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: web-to-api}
spec:
  podSelector: {matchLabels: {app: api}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: webb}}}]
      ports: [{port: http}]
---
apiVersion: kubeovn.io/v1
kind: SecurityGroup
metadata: {name: db}
spec: {allowSameGroupTraffic: true}
