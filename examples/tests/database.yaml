# The first of these fails for examples/shop, whose policy for monitoring covers the database too.
apiVersion: ovn-netpol.io/v1alpha1
kind: ConnectivityTest
metadata: {namespace: shop, name: database}
spec:
  assertions:
    - name: only the API reaches the database
      to: [{podSelector: {matchLabels: {app: db}}}]
      exceptFrom: [{podSelector: {matchLabels: {app: api}}}]
      expect: Denied
    - name: the API reaches the database
      from: [{podSelector: {matchLabels: {app: api}}}]
      to: [{podSelector: {matchLabels: {app: db}}}]
      ports: [{port: 5432}]
      expect: Allowed
    - name: the database calls nobody
      from: [{podSelector: {matchLabels: {app: db}}}]
      expect: Denied
