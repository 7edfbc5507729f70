{{- /* It runs before anything is deleted. If it fails, Helm stops and the controller goes on. */}}
{{- if not .Values.forceUninstall }}
{{- $it := include "ovn-netpol.settings" . | fromYaml }}
apiVersion: batch/v1
kind: Job
metadata:
  name: ovn-netpol-check-uninstall
  namespace: {{ quote $it.namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: ovn-netpol
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      {{- include "ovn-netpol.pod" . | nindent 6 }}
      tolerations:
        {{- include "ovn-netpol.tolerations" . | nindent 8 }}
      affinity:
        {{- include "ovn-netpol.preferControlPlane" . | nindent 8 }}
      containers:
        - name: check-uninstall
          args: [chart-hook, check-uninstall]
          {{- include "ovn-netpol.container" . | nindent 10 }}
{{- end }}
