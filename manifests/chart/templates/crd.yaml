{{- /* It is a template, since Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crd }}
{{- range list "files/cluster-ticket.yaml" "files/connectivity-test.yaml" "files/extended-network-policy.yaml" "files/staged-network-policy.yaml" "files/ticket.yaml" }}
---
{{ merge ($.Files.Get . | fromYaml) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
