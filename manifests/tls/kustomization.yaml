# For a database that listens on ssl:. The component says which Secret it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ovn-netpol
resources: [../base]
components: [component]
configMapGenerator:
  - name: ovn-netpol-settings
    behavior: merge
    literals:
      - OVN_NB_DB=ssl:127.0.0.1:6641
