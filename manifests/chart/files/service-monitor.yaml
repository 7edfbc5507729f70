apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: ovn-netpol
  namespace: ovn-netpol
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: ovn-netpol}
  endpoints:
    - port: metrics
