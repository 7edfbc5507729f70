# For ovn-kubernetes with one northbound database on each node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ovn-netpol
resources: [../base]
configMapGenerator:
  - name: ovn-netpol-settings
    behavior: merge
    literals:
      - OVN_NB_DB=unix:/var/run/ovn/ovnnb_db.sock
patches:
  - target: {kind: Deployment}
    options: {allowKindChange: true}
    patch: |
      - {op: replace, path: /kind, value: DaemonSet}
      - {op: remove, path: /spec/replicas}
      - {op: remove, path: /spec/strategy}
      # Nodes with these labels have no database.
      - op: replace
        path: /spec/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - {key: k8s.ovn.org/dpu-host, operator: DoesNotExist}
                    - {key: k8s.ovn.org/dpu, operator: DoesNotExist}
                    - {key: network.operator.openshift.io/dpu-host, operator: DoesNotExist}
      - {op: replace, path: /spec/template/spec/priorityClassName, value: system-node-critical}
      - {op: replace, path: /spec/template/spec/tolerations, value: [{operator: Exists}]}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --node=$(NODE_NAME)}
      - op: add
        path: /spec/template/spec/containers/0/env
        value: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
      # The socket belongs to root. The container still has no capabilities and a read-only file system.
      - {op: replace, path: /spec/template/spec/securityContext/runAsNonRoot, value: false}
      - {op: replace, path: /spec/template/spec/securityContext/runAsUser, value: 0}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: ovn, mountPath: /var/run/ovn, readOnly: true}]
      # Where ovn-kubernetes' Helm chart keeps the socket on the host.
      - op: add
        path: /spec/template/spec/volumes
        value: [{name: ovn, hostPath: {path: /var/run/openvswitch, type: Directory}}]
  # With no leader there is no Lease, and a drain skips a DaemonSet.
  - target: {name: ovn-netpol, kind: (Role|RoleBinding|PodDisruptionBudget)}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
