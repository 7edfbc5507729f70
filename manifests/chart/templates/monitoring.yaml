{{- $it := include "ovn-netpol.settings" . | fromYaml }}
{{- $service := .Files.Get "files/service.yaml" | replace "9430" (toString .Values.port) | fromYaml }}
{{- $_ := set $service.metadata "namespace" $it.namespace }}
{{- toYaml $service }}
{{- if .Values.monitoring.enabled }}
{{- range list "files/service-monitor.yaml" "files/alerts.yaml" }}
  {{- $object := $.Files.Get . | replace "docs/runbook.md" $.Values.monitoring.runbookUrl | fromYaml }}
  {{- $_ := set $object.metadata "namespace" $it.namespace }}
  {{- with $.Values.monitoring.labels }}
    {{- $_ := set $object.metadata "labels" . }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ovn-netpol-dashboard
  namespace: {{ quote $it.namespace }}
  labels: {grafana_dashboard: "1"}
data:
  ovn-netpol.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
