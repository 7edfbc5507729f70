apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ovn-netpol
resources:
  - ../crd
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
  - service.yaml
# Under the Lease's name, Kustomize would add its hash to that name in the Role too.
configMapGenerator:
  - name: ovn-netpol-settings
    literals:
      # Every member of the northbound database, with commas between.
      # The default suits a database on the same node as each replica.
      - OVN_NB_DB=tcp:127.0.0.1:6641
