apiVersion: v1
kind: Service
metadata:
  name: ovn-netpol-metrics
  labels: {app.kubernetes.io/name: ovn-netpol}
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9430"}
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: ovn-netpol}
  ports:
    - {name: metrics, port: 9430, targetPort: metrics}
