apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: extendednetworkpolicies.ovn-netpol.io
spec:
  group: ovn-netpol.io
  scope: Namespaced
  names:
    kind: ExtendedNetworkPolicy
    plural: extendednetworkpolicies
    singular: extendednetworkpolicy
    shortNames: [enp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Pod-Selector, type: string, jsonPath: .spec.podSelector}
        - {name: Status, type: string, jsonPath: ".status.conditions[0].reason"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            A NetworkPolicy whose peers may also be the API server, a Service, domain names, a service account or nodes.
            It adds up with the NetworkPolicies of its namespace. Only ovn-netpol enforces it.
          type: object
          required: [spec]
          properties:
            spec:
              description: The spec of a NetworkPolicy, with more kinds of peer.
              type: object
              properties:
                podSelector: &selector
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: &value {type: string, maxLength: 63, pattern: "^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$"}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        oneOf:
                          - {required: [values], properties: {operator: {enum: [In, NotIn]}, values: {minItems: 1}}}
                          - {properties: {operator: {enum: [Exists, DoesNotExist]}, values: {maxItems: 0}}}
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: *value}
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
                          oneOf:
                            - anyOf: [{required: [podSelector]}, {required: [namespaceSelector]}]
                            - required: [ipBlock]
                            - required: [serviceAccount]
                            - required: [nodes]
                          properties:
                            podSelector: *selector
                            namespaceSelector: *selector
                            ipBlock: &block
                              type: object
                              required: [cidr]
                              properties:
                                cidr: {type: string, format: cidr}
                                except: {type: array, items: {type: string, format: cidr}}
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
                          anyOf: [{required: [port]}, {not: {required: [endPort]}}]
                          properties:
                            protocol: {type: string, enum: [TCP, UDP, SCTP]}
                            port:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              maximum: 65535
                              maxLength: 15
                              pattern: ^([a-z0-9]+-)*[0-9]*[a-z][a-z0-9]*(-[a-z0-9]+)*$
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
                          oneOf:
                            - anyOf: [{required: [podSelector]}, {required: [namespaceSelector]}]
                            - required: [ipBlock]
                            - required: [serviceAccount]
                            - required: [nodes]
                            - required: [apiServer]
                            - required: [service]
                            - required: [domainNames]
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
