# For Kube-OVN. Once this controller is ready, run Kube-OVN with --enable-np=false and --enable-anp=false.
# Set OVN_NB_DB to the addresses of the ovn-central nodes. The name of their Service
# will not do: it needs cluster DNS, whose own pods may be waiting for this controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ovn-netpol
resources: [../base]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --cni=kube-ovn}
