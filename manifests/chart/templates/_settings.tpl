{{/* What the values, the preset and the cluster come to together. Read it with fromYaml. */}}
{{- define "ovn-netpol.settings" -}}
{{- $apis := .Capabilities.APIVersions }}
{{- $isOpenShift := or (eq .Values.preset "openshift") ($apis.Has "security.openshift.io/v1") }}
{{- $preset := .Values.preset }}
{{- if eq $preset "auto" }}
  {{- $preset = $apis.Has "kubeovn.io/v1" | ternary "kube-ovn" ($isOpenShift | ternary "openshift" "ovn-kubernetes") }}
{{- end }}
{{- $remotes := join "," .Values.nbDb }}
{{- if and (eq $preset "kube-ovn") (not $remotes) }}
  {{- fail "Kube-OVN has a central database, so give the addresses of its ovn-central nodes: --set 'nbDb={tcp:10.0.0.1:6641,tcp:10.0.0.2:6641}'" }}
{{- end }}
{{- $usesTls := contains "ssl:" $remotes }}
{{- if and (not $usesTls) (compact (values .Values.tls)) }}
  {{- fail "tls is set, but nbDb has no ssl: address, so the connection would not be encrypted" }}
{{- end }}
{{- $setBy := dict "listen" "port" "nb-db" "nbDb" "cni" "preset" "private-key" "tls" "certificate" "tls" "ca-cert" "tls" }}
{{- range .Values.flags }}
  {{- $name := splitList "=" . | first }}
  {{- with get $setBy (trimPrefix "--" $name) }}
    {{- fail (printf "flags cannot have %s; set the value %s instead" $name .) }}
  {{- end }}
  {{- if has $name (list "--node" "--leader-elect" "--lease-name" "--lease-namespace") }}
    {{- fail (printf "flags cannot have %s, since the chart sets up the Lease, or a writer on each node, by itself" $name) }}
  {{- end }}
{{- end }}
{{- $secret := .Values.tls.secretName | default (eq $preset "kube-ovn" | ternary "kube-ovn-tls" "ovn-netpol-tls") }}
{{- $tls := dict "secretNamespace" .Release.Namespace "privateKey" "tls.key" "certificate" "tls.crt" "caCert" "ca.crt" }}
{{- if eq $secret "kube-ovn-tls" }}
  {{- $tls = dict "secretNamespace" "kube-system" "privateKey" "key" "certificate" "cert" "caCert" "cacert" }}
{{- end }}
{{- $tls = merge (dict "secretName" $secret) (deepCopy .Values.tls) $tls }}
preset: {{ $preset }}
isOpenShift: {{ $isOpenShift }}
isPerNode: {{ not $remotes }}
remotes: {{ $remotes | default "unix:/var/run/ovn/ovnnb_db.sock" | quote }}
tls: {{ $usesTls | ternary $tls dict | toJson }}
namespace: {{ $usesTls | ternary $tls.secretNamespace .Release.Namespace | quote }}
socketFolder: {{ .Values.perNode.socketFolder | default (eq $preset "openshift" | ternary "/var/run/ovn-ic" "/var/run/openvswitch") | quote }}
{{- end }}
