# For Kube-OVN, which must run with --enable-np=false and --enable-anp=false.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ovn-netpol
resources: [../base]
configMapGenerator:
  - name: ovn-netpol-settings
    behavior: merge
    literals:
      # Kube-OVN's own Service, which leads to the Raft leader. To do without
      # cluster DNS, list the addresses of the ovn-central nodes.
      - OVN_NB_DB=tcp:ovn-nb.kube-system.svc:6641
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --cni=kube-ovn}
      - {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}
