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
            With the name of an enforced policy, it stands for the next version of that policy.
          type: object
          required: [spec]
          properties:
            spec:
              description: The same as the spec of an ExtendedNetworkPolicy.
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
                      from:
                        type: array
                        items:
                          type: object
                          minProperties: 1
                          properties:
                            podSelector: *selector
                            namespaceSelector: *selector
                            ipBlock: &block
                              type: object
                              required: [cidr]
                              properties:
                                cidr: {type: string}
                                except: {type: array, items: {type: string}}
                            serviceAccount: &account
                              description: The pods that run as this service account.
                              type: object
                              required: [name]
                              properties:
                                namespace: &label {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                                name: {type: string, maxLength: 253, pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}
                            nodes: *selector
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
                      to:
                        type: array
                        items:
                          type: object
                          minProperties: 1
                          properties:
                            podSelector: *selector
                            namespaceSelector: *selector
                            ipBlock: *block
                            serviceAccount: *account
                            nodes: *selector
                            apiServer:
                              description: The API server's endpoints, on their ports.
                              type: object
                            service:
                              description: The backends of this Service, on their target ports.
                              type: object
                              required: [name]
                              properties: {namespace: *label, name: *label}
                            domainNames:
                              description: The addresses of these names. A name may start with the wildcard "*.".
                              type: array
                              minItems: 1
                              items:
                                type: string
                                maxLength: 254
                                pattern: ^(\*\.)?([A-Za-z0-9_]([-A-Za-z0-9_]*[A-Za-z0-9_])?\.)+[A-Za-z0-9_]([-A-Za-z0-9_]*[A-Za-z0-9_])?\.?$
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
