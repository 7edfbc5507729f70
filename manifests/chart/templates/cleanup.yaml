{{- /*
These run after the controller is deleted. Each pod first waits until the controller has stopped, since it would put the
rows back. That also makes the hooks harmless if a tool applies them with the rest. They use --force, since check-uninstall.yaml
has had its say by then.
*/}}
{{- define "ovn-netpol.hook" -}}
name: ovn-netpol-cleanup
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote .weight }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
  helm.sh/hook-output-log-policy: hook-failed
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
  - {apiGroups: [apps], resources: [daemonsets, deployments], resourceNames: [ovn-netpol, ovn-netpol-cleanup], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ovn-netpol], verbs: [delete]}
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ include "ovn-netpol.hook" (dict "weight" 0) | nindent 2 }}
rules:
  - apiGroups: [policy.networking.k8s.io, ovn-netpol.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies, extendednetworkpolicies, stagednetworkpolicies]
    verbs: [list]
  - apiGroups: [policy.networking.k8s.io, ovn-netpol.io]
    resources: [adminnetworkpolicies/status, baselineadminnetworkpolicies/status, clusternetworkpolicies/status, extendednetworkpolicies/status, stagednetworkpolicies/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ include "ovn-netpol.hook" (dict "weight" 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovn-netpol-cleanup}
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
      {{- include "ovn-netpol.onEachNode" . | nindent 6 }}
      initContainers:
        - name: await-uninstall
          args: [chart-hook, await-uninstall, --node=$(NODE_NAME)]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          {{- include "ovn-netpol.container" . | nindent 10 }}
        - name: cleanup
          args: [cleanup, --force]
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
      # A Job is complete only once all its pods have ended, and on a dead node a grace period never does.
      terminationGracePeriodSeconds: 0
      {{- include "ovn-netpol.pod" . | nindent 6 }}
      tolerations:
        # If the pod lands on a node that has just died, another soon takes its place.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
        {{- include "ovn-netpol.tolerations" . | nindent 8 }}
      affinity:
        {{- include "ovn-netpol.preferControlPlane" . | nindent 8 }}
      initContainers:
        - name: await-uninstall
          args: [chart-hook, await-uninstall]
          {{- include "ovn-netpol.container" . | nindent 10 }}
      {{- if $it.isPerNode }}
        - name: cleanup
          args: [cleanup, --remove=statuses]
          {{- include "ovn-netpol.container" . | nindent 10 }}
      containers:
        - name: await-cleanup
          args: [chart-hook, await-cleanup]
          {{- include "ovn-netpol.container" . | nindent 10 }}
      {{- else }}
      containers:
        - name: cleanup
          args:
            - cleanup
            - --remove=rows,statuses,lease
            - --force
            {{- include "ovn-netpol.tlsFlags" . | nindent 12 }}
          {{- include "ovn-netpol.container" . | nindent 10 }}
          {{- include "ovn-netpol.database" . | nindent 10 }}
      {{- end }}
{{- end }}
