apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stagednetworkpolicies.ovn-netpol.io
spec:
  group: ovn-netpol.io
  scope: Namespaced
  names:
    kind: StagedNetworkPolicy
    plural: stagednetworkpolicies
    singular: stagednetworkpolicy
    shortNames: [snp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: ".status.conditions[0].reason"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            A NetworkPolicy on trial. It changes no verdict, and logs each new connection that it would deny.
            With the name of a NetworkPolicy, it stands for the next version of that policy.
          type: object
          required: [spec]
          properties:
            spec:
              description: The same as the spec of a NetworkPolicy.
              type: object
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
                policyTypes:
                  type: array
                  maxItems: 2
                  items: {type: string, enum: [Ingress, Egress]}
                ingress:
                  type: array
                  items:
                    type: object
                    properties:
                      from: &peers
                        type: array
                        items:
                          type: object
                          minProperties: 1
                          properties:
                            podSelector: *selector
                            namespaceSelector: *selector
                            ipBlock:
                              type: object
                              required: [cidr]
                              properties:
                                cidr: {type: string}
                                except: {type: array, items: {type: string}}
                      ports: &ports
                        type: array
                        items:
                          type: object
                          properties:
                            protocol: {type: string, enum: [TCP, UDP, SCTP]}
                            port: {x-kubernetes-int-or-string: true}
                            endPort: {type: integer, minimum: 1, maximum: 65535}
                egress:
                  type: array
                  items:
                    type: object
                    properties:
                      to: *peers
                      ports: *ports
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
