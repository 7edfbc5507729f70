# Client certificates for an ssl: database. The pods wait for their Secret:
#   kubectl -n ovn-netpol create secret generic ovn-netpol-tls --from-file=tls.key --from-file=tls.crt --from-file=ca.crt
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --private-key=/etc/ovn-netpol/tls.key}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --certificate=/etc/ovn-netpol/tls.crt}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --ca-cert=/etc/ovn-netpol/ca.crt}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: tls, mountPath: /etc/ovn-netpol, readOnly: true}]
      - op: add
        path: /spec/template/spec/volumes
        value:
          - name: tls
            secret:
              secretName: ovn-netpol-tls
              items: [{key: tls.key, path: tls.key}, {key: tls.crt, path: tls.crt}, {key: ca.crt, path: ca.crt}]
