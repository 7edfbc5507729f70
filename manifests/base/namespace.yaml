apiVersion: v1
kind: Namespace
metadata:
  name: ovn-netpol
  labels:
    # Only this level admits the host network.
    pod-security.kubernetes.io/enforce: privileged
