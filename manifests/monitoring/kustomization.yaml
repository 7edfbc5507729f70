# Scraping and alerts for the Prometheus Operator. Add it to an overlay under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service-monitor.yaml
  - alerts.yaml
