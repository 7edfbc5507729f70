# Scraping and alerts for the Prometheus Operator, and a dashboard for Grafana. Add it to an overlay under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: ovn-netpol-dashboard
    namespace: ovn-netpol
    files: [ovn-netpol.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
