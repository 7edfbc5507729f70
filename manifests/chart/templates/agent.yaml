{{- if (.Values.agent).enabled }}
{{- $it := include "ovn-netpol.settings" . | fromYaml }}
{{- $agent := .Values.agent }}
{{- $usualLogs := dict "kube-ovn" "/var/log/ovn/ovn-controller.log" "ovn-kubernetes" "/var/log/openvswitch/ovn-controller.log" "openshift" "/var/log/ovn/acl-audit-log.log" }}
{{- $log := $agent.aclLog | default (get $usualLogs $it.preset) }}
{{- if eq (int $agent.port) (int .Values.port) }}
  {{- fail "agent.port must differ from port, since both are on the node's own addresses" }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovn-netpol-agent
  namespace: {{ quote $it.namespace }}
---
# It writes nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-netpol-agent
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies, servicecidrs]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  # To tell the networks apart, and the addresses inside the cluster from those outside.
  - apiGroups: [k8s.cni.cncf.io, kubeovn.io]
    resources: [network-attachment-definitions, subnets]
    verbs: [list, watch]
  - apiGroups: [ovn-netpol.io]
    resources: [clustertickets, tickets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovn-netpol-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovn-netpol-agent}
subjects:
  - {kind: ServiceAccount, name: ovn-netpol-agent, namespace: {{ quote $it.namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovn-netpol-agent
  namespace: {{ quote $it.namespace }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ovn-netpol-agent}
  # Nothing is enforced by it, and it reads the log on from where it stopped.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ovn-netpol-agent}
    spec:
      serviceAccountName: ovn-netpol-agent
      # No policy can cut the pod off.
      hostNetwork: true
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") ($agent.nodeSelector | default dict) | toJson }}
      tolerations: [{operator: Exists}]
      {{- include "ovn-netpol.skipNodes" . | nindent 6 }}
      {{- include "ovn-netpol.pullSecrets" . | nindent 6 }}
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
        {{- if $it.isOpenShift }}
        seLinuxOptions: {type: spc_t}
        {{- end }}
      volumes:
        - {name: log, hostPath: {path: {{ dir $log | quote }}, type: Directory}}
        - {name: bridge, hostPath: {path: {{ dir $agent.bridgeSocket | quote }}, type: Directory}}
        - {name: state, hostPath: {path: {{ quote $agent.stateFolder }}, type: DirectoryOrCreate}}
        {{- if $it.isPerNode }}
        - {name: ovn, hostPath: {path: {{ quote $it.socketFolder }}, type: Directory}}
        {{- end }}
        {{- include "ovn-netpol.tlsVolume" . | nindent 8 }}
      containers:
        - name: agent
          args:
            - agent
            - --node=$(NODE_NAME)
            - --listen=:{{ $agent.port }}
            - --log-format=json
            - {{ printf "--acl-log=/host/log/%s" (base $log) | quote }}
            - {{ printf "--bridge-socket=/host/bridge/%s" (base $agent.bridgeSocket) | quote }}
            - --state-file=/host/state/agent.json
            {{- if eq $it.preset "kube-ovn" }}
            - --cni=kube-ovn
            {{- end }}
            {{- with .Values.sbDb }}
            - {{ printf "--sb-db=%s" (join "," .) | quote }}
            {{- end }}
            {{- include "ovn-netpol.tlsFlags" . | nindent 12 }}
            {{- range $agent.flags }}
            - {{ quote . }}
            {{- end }}
          {{- include "ovn-netpol.image" . | nindent 10 }}
          resources: {{ $agent.resources | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The log and the bridge's socket may belong to another user than root.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
          env:
            - {name: OVN_NB_DB, value: {{ quote $it.remotes }}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          volumeMounts:
            - {name: log, mountPath: /host/log, readOnly: true}
            - {name: bridge, mountPath: /host/bridge, readOnly: true}
            - {name: state, mountPath: /host/state}
            {{- if $it.isPerNode }}
            - {name: ovn, mountPath: /var/run/ovn, readOnly: true}
            {{- else if $it.tls }}
            - {name: tls, mountPath: /etc/ovn-netpol, readOnly: true}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $agent.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
---
# The commands reach an agent through this Service and the API server's proxy.
apiVersion: v1
kind: Service
metadata:
  name: ovn-netpol-agent
  namespace: {{ quote $it.namespace }}
  labels: {app.kubernetes.io/name: ovn-netpol-agent}
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: "{{ $agent.port }}"}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: ovn-netpol-agent}
  ports:
    - {name: metrics, port: {{ $agent.port }}, targetPort: metrics}
{{- end }}
