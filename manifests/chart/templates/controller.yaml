{{- $it := include "ovn-netpol.settings" . | fromYaml -}}
apiVersion: apps/v1
kind: {{ $it.isPerNode | ternary "DaemonSet" "Deployment" }}
metadata:
  name: ovn-netpol
  namespace: {{ quote $it.namespace }}
spec:
  {{- if not $it.isPerNode }}
  replicas: {{ .Values.replicas }}
  # A host port leaves no room for a surge. The standby covers for the replica being replaced.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: ovn-netpol}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ovn-netpol}
    spec:
      serviceAccountName: ovn-netpol
      {{- include "ovn-netpol.pod" . | nindent 6 }}
      {{- if $it.isPerNode }}
      {{- include "ovn-netpol.onEachNode" . | nindent 6 }}
      {{- else }}
      tolerations:
        {{- include "ovn-netpol.tolerations" . | nindent 8 }}
      affinity:
        {{- include "ovn-netpol.preferControlPlane" . | nindent 8 }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: ovn-netpol}
      {{- end }}
      containers:
        - name: ovn-netpol
          args:
            - run
            - {{ $it.isPerNode | ternary "--node=$(NODE_NAME)" "--leader-elect" }}
            - --listen=:{{ .Values.port }}
            - --log-format=json
            {{- if eq $it.preset "kube-ovn" }}
            - --cni=kube-ovn
            {{- end }}
            {{- if and (eq $it.preset "openshift") (not (regexMatch "(^| )--enforce=" (join " " .Values.flags))) }}
            # OpenShift cannot hand over AdminNetworkPolicy and its Baseline.
            - --enforce=np,snp,cnp
            {{- end }}
            {{- if ne $it.namespace "ovn-netpol" }}
            - --dns-resolver-namespace={{ $it.namespace }}
            {{- end }}
            {{- with .Values.sbDb }}
            - {{ printf "--sb-db=%s" (join "," .) | quote }}
            {{- end }}
            {{- include "ovn-netpol.tlsFlags" . | nindent 12 }}
            {{- range .Values.flags }}
            - {{ quote . }}
            {{- end }}
          {{- include "ovn-netpol.container" . | nindent 10 }}
          {{- include "ovn-netpol.database" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
{{- if not $it.isPerNode }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ovn-netpol
  namespace: {{ quote $it.namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: ovn-netpol}
{{- end }}
{{- range list "ovn-netpol-flags" "ovn-netpol-database" }}
---
# The controller writes its flags here. The chart makes the object, so that an uninstall removes it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  namespace: kube-public
{{- end }}
