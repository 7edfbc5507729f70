apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tickets.ovn-netpol.io
spec:
  group: ovn-netpol.io
  scope: Namespaced
  names:
    kind: Ticket
    plural: tickets
    singular: ticket
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            Shows the controller and the agents that a caller may ask about this namespace.
            A command creates one, and deletes it within seconds. It expires after five minutes.
          type: object
