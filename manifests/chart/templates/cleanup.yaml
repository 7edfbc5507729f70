{{- /* These run after the controller is deleted. Their pods wait until its pods are gone, or it would put the rows back. */}}
{{- define "ovn-netpol.hook" -}}
name: ovn-netpol-cleanup
namespace: {{ quote .namespace }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote .weight }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.cleanupOnUninstall }}
{{- $it := include "ovn-netpol.settings" . | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "ovn-netpol.hook" (dict "namespace" $it.namespace "weight" 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "ovn-netpol.hook" (dict "namespace" $it.namespace "weight" 0) | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [ovn-netpol-cleanup], verbs: [get]}
  {{- if $it.isOpenShift }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "ovn-netpol.hook" (dict "namespace" $it.namespace "weight" 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovn-netpol-cleanup}
subjects:
  - {kind: ServiceAccount, name: ovn-netpol-cleanup, namespace: {{ quote $it.namespace }}}
{{- if $it.isPerNode }}
---
# Each pod becomes ready once it has cleaned its node's database. Helm cannot wait for that, so the Job does.
apiVersion: apps/v1
kind: DaemonSet
metadata: {{ include "ovn-netpol.hook" (dict "namespace" $it.namespace "weight" 2) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ovn-netpol-cleanup}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ovn-netpol-cleanup}
    spec:
      serviceAccountName: ovn-netpol-cleanup
      {{- include "ovn-netpol.pod" . | nindent 6 }}
      affinity:
        {{- include "ovn-netpol.nodeAffinity" . | nindent 8 }}
        {{- include "ovn-netpol.awayFromControllers" "kubernetes.io/hostname" | nindent 8 }}
      initContainers:
        - name: cleanup
          args: [cleanup]
          {{- include "ovn-netpol.container" . | nindent 10 }}
          {{- include "ovn-netpol.database" . | nindent 10 }}
      containers:
        - name: idle
          args: [chart-hook, idle]
          {{- include "ovn-netpol.container" . | nindent 10 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{ include "ovn-netpol.hook" (dict "namespace" $it.namespace "weight" 3) | nindent 2 }}
spec:
  template:
    spec:
      serviceAccountName: ovn-netpol-cleanup
      restartPolicy: OnFailure
      {{- include "ovn-netpol.pod" . | nindent 6 }}
      affinity:
        {{- include "ovn-netpol.nodeAffinity" . | nindent 8 }}
        {{- if not $it.isPerNode }}
        {{- include "ovn-netpol.awayFromControllers" "kubernetes.io/os" | nindent 8 }}
        {{- end }}
      containers:
        - name: cleanup
          {{- include "ovn-netpol.container" . | nindent 10 }}
          {{- if $it.isPerNode }}
          args: [chart-hook, await, ovn-netpol-cleanup]
          {{- else }}
          {{- include "ovn-netpol.database" . | nindent 10 }}
          args:
            - cleanup
            {{- include "ovn-netpol.tlsFlags" . | nindent 12 }}
          {{- end }}
{{- end }}
