{{- $it := include "ovn-netpol.settings" . | fromYaml }}
{{- range .Files.Get "files/rbac.yaml" | splitList "\n---\n" }}
  {{- $object := fromYaml . }}
  {{- if not (hasPrefix "Cluster" $object.kind) }}
    {{- $_ := set $object.metadata "namespace" $it.namespace }}
  {{- end }}
  {{- range $object.subjects }}
    {{- if eq .kind "ServiceAccount" }}
      {{- $_ := set . "namespace" $it.namespace }}
    {{- end }}
  {{- end }}
  {{- $isForLease := and (hasPrefix "Role" $object.kind) (eq $object.metadata.name "ovn-netpol") }}
  {{- if not (and $isForLease $it.isPerNode) }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
{{- if $it.isOpenShift }}
---
# OpenShift admits the host network and a host's folder only by a SecurityContextConstraint.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-netpol-scc
  namespace: {{ quote $it.namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: ovn-netpol, namespace: {{ quote $it.namespace }}}
  {{- if (.Values.agent).enabled }}
  - {kind: ServiceAccount, name: ovn-netpol-agent, namespace: {{ quote $it.namespace }}}
  {{- end }}
{{- end }}
