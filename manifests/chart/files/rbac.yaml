apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovn-netpol
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-netpol
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies/status, baselineadminnetworkpolicies/status, clusternetworkpolicies/status]
    verbs: [patch]
  - apiGroups: [ovn-netpol.io]
    resources: [extendednetworkpolicies, stagednetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [ovn-netpol.io]
    resources: [extendednetworkpolicies/status, stagednetworkpolicies/status]
    verbs: [patch]
  # For the Services that policies name.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Under ovn-kubernetes, for its user-defined networks.
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list, watch]
  # Under ovn-kubernetes, so that commands run in the pod can judge its own policies.
  - apiGroups: [k8s.ovn.org, k8s.cni.cncf.io]
    resources: [egressfirewalls, multi-networkpolicies]
    verbs: [list]
  # Under Kube-OVN, so that commands run in the pod can judge its VPCs and security groups.
  - apiGroups: [kubeovn.io]
    resources: [security-groups, vpcs]
    verbs: [list]
  # Under Kube-OVN, for strict admission.
  - apiGroups: [kubeovn.io]
    resources: [vips]
    verbs: [list, watch]
  # For domain names: the cluster's DNS, the ranges that no name may lead to, and the answers that pods get.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-dns, dns-default, coredns, rke2-coredns-rke2-coredns]
    verbs: [get]
  - apiGroups: [networking.k8s.io, kubeovn.io]
    resources: [servicecidrs, subnets]
    verbs: [list, watch]
  - apiGroups: [kubeovn.io]
    resources: [dnsnameresolvers]
    verbs: [list, watch, create, delete]
  # To tell the commands its flags, in kube-public.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ovn-netpol-flags, ovn-netpol-database]
    verbs: [get, create, patch]
  # To check who asks `wait`.
  - apiGroups: [ovn-netpol.io]
    resources: [clustertickets, tickets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovn-netpol
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovn-netpol}
subjects:
  - {kind: ServiceAccount, name: ovn-netpol}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovn-netpol
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ovn-netpol]
    verbs: [get, update]
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-netpol
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovn-netpol}
subjects:
  - {kind: ServiceAccount, name: ovn-netpol}
---
# OpenShift's DNSNameResolver has a namespace, and only our own counts.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovn-netpol-dns
rules:
  - apiGroups: [network.openshift.io]
    resources: [dnsnameresolvers]
    verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-netpol-dns
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovn-netpol-dns}
subjects:
  - {kind: ServiceAccount, name: ovn-netpol}
---
# Every user's commands may learn the flags that decide the rows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-netpol-flags
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ovn-netpol-flags]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovn-netpol-flags
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovn-netpol-flags}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# Every user's commands may reach our pods through the API server. Those answer only a caller who has a ticket.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovn-netpol-proxy
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["ovn-netpol-agent:metrics", "ovn-netpol-metrics:metrics"]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-netpol-proxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovn-netpol-proxy}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# Lets a user run `wait`, `observe` and `usage`: for a namespace by a RoleBinding, or for all by a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-netpol-observe
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [ovn-netpol.io]
    resources: [clustertickets, tickets]
    verbs: [create, delete]
---
# Whoever may edit or view a namespace's NetworkPolicies by a built-in role may do the same with its policies of our kinds and its tests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-netpol-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [ovn-netpol.io]
    resources: [extendednetworkpolicies, stagednetworkpolicies, connectivitytests]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-netpol-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ovn-netpol.io]
    resources: [extendednetworkpolicies, stagednetworkpolicies, connectivitytests]
    verbs: [get, list, watch]
