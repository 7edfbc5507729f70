apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: connectivitytests.ovn-netpol.io
spec:
  group: ovn-netpol.io
  scope: Namespaced
  names:
    kind: ConnectivityTest
    plural: connectivitytests
    singular: connectivitytest
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            Claims about connections, which `ovn-netpol test` proves. It does nothing in a cluster.
            The kind is there so that a folder of manifests can be applied with its tests in it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [assertions]
              properties:
                assertions:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [expect]
                    properties:
                      name: {type: string}
                      expect: {type: string, enum: [Allowed, Denied]}
                      from: &peers
                        type: array
                        items:
                          type: object
                          minProperties: 1
                          properties:
                            podSelector: &selector
                              type: object
                              x-kubernetes-map-type: atomic
                              properties:
                                matchLabels:
                                  type: object
                                  additionalProperties: {type: string}
                                matchExpressions:
                                  type: array
                                  items:
                                    type: object
                                    required: [key, operator]
                                    properties:
                                      key: {type: string}
                                      operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                      values: {type: array, items: {type: string}}
                            namespaceSelector: *selector
                            ipBlock:
                              type: object
                              required: [cidr]
                              properties:
                                cidr: {type: string}
                                except: {type: array, items: {type: string}}
                      to: *peers
                      exceptFrom: *peers
                      exceptTo: *peers
                      ports:
                        type: array
                        items:
                          type: object
                          properties:
                            protocol: {type: string, enum: [TCP, UDP, SCTP]}
                            port: {x-kubernetes-int-or-string: true}
                            endPort: {type: integer, minimum: 1, maximum: 65535}
