apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: ovn-netpol
  namespace: ovn-netpol
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [ovn-netpol, ovn-netpol-agent]}
  endpoints:
    - port: metrics
