{{/* The parts that the pods of the controller, the cleanup and the agent have in common. */}}

{{- define "ovn-netpol.pod" -}}
{{- $it := include "ovn-netpol.settings" . | fromYaml -}}
# No policy, and no admission gate, can cut the pod off.
hostNetwork: true
priorityClassName: {{ $it.isPerNode | ternary "system-node-critical" "system-cluster-critical" }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toJson }}
{{- include "ovn-netpol.pullSecrets" . | nindent 0 }}
securityContext:
  # A node's socket belongs to root. The container still has no capabilities and a read-only file system.
  runAsNonRoot: {{ not $it.isPerNode }}
  runAsUser: {{ $it.isPerNode | ternary 0 65532 }}
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
  {{- if and $it.isPerNode $it.isOpenShift }}
  # SELinux keeps an ordinary container from the host's sockets.
  seLinuxOptions: {type: spc_t}
  {{- end }}
{{- if $it.tls }}
volumes:
  {{- include "ovn-netpol.tlsVolume" . | nindent 2 }}
{{- end }}
{{- end }}

{{/* For the pods of a DaemonSet. */}}
{{- define "ovn-netpol.onEachNode" -}}
volumes:
  - name: ovn
    hostPath: {path: {{ quote (include "ovn-netpol.settings" . | fromYaml).socketFolder }}, type: Directory}
tolerations: {{ .Values.tolerations | default (list (dict "operator" "Exists")) | toJson }}
{{- include "ovn-netpol.skipNodes" . | nindent 0 }}
{{- end }}

{{/* The items of `tolerations` for any other pod. */}}
{{- define "ovn-netpol.tolerations" -}}
{{- if .Values.tolerations }}
{{- toYaml .Values.tolerations }}
{{- else -}}
- {key: node-role.kubernetes.io/control-plane, operator: Exists}
- {key: node-role.kubernetes.io/master, operator: Exists}
- {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
- {key: CriticalAddonsOnly, operator: Exists}
{{- end }}
{{- end }}

{{/* Not every cluster has control-plane nodes, so they are only preferred. */}}
{{- define "ovn-netpol.preferControlPlane" -}}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      preference:
        matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
{{- end }}

{{- define "ovn-netpol.container" -}}
{{ include "ovn-netpol.image" . }}
resources: {{ .Values.resources | default dict | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What a container needs in order to reach the database, apart from `tlsFlags`. */}}
{{- define "ovn-netpol.database" -}}
{{- $it := include "ovn-netpol.settings" . | fromYaml -}}
env:
  - {name: OVN_NB_DB, value: {{ quote $it.remotes }}}
  {{- if $it.isPerNode }}
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
volumeMounts:
  - {name: ovn, mountPath: /var/run/ovn, readOnly: true}
  {{- else if $it.tls }}
# With a subPath, the files would not follow the Secret's rotation.
volumeMounts:
  - {name: tls, mountPath: /etc/ovn-netpol, readOnly: true}
  {{- end }}
{{- end }}

{{- define "ovn-netpol.tlsFlags" -}}
{{- if (include "ovn-netpol.settings" . | fromYaml).tls -}}
- --private-key=/etc/ovn-netpol/tls.key
- --certificate=/etc/ovn-netpol/tls.crt
- --ca-cert=/etc/ovn-netpol/ca.crt
{{- end }}
{{- end }}

{{- define "ovn-netpol.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}

{{- define "ovn-netpol.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* An item of `volumes`, if the database needs certificates. */}}
{{- define "ovn-netpol.tlsVolume" -}}
{{- $it := include "ovn-netpol.settings" . | fromYaml -}}
{{- if $it.tls -}}
- name: tls
  secret:
    secretName: {{ quote $it.tls.secretName }}
    items:
      - {key: {{ quote $it.tls.privateKey }}, path: tls.key}
      - {key: {{ quote $it.tls.certificate }}, path: tls.crt}
      - {key: {{ quote $it.tls.caCert }}, path: ca.crt}
{{- end }}
{{- end }}

{{/* Keeps the pods of a DaemonSet from the nodes that have no OVN of their own. */}}
{{- define "ovn-netpol.skipNodes" -}}
{{- with .Values.perNode.skipNodesWith }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            {{- range . }}
            - {key: {{ quote . }}, operator: DoesNotExist}
            {{- end }}
{{- end }}
{{- end }}
