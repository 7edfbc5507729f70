{{- /* It is a template, since Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crd }}
{{- $crd := .Files.Get "files/staged-network-policy.yaml" | fromYaml }}
{{- merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
