# kube-ovn, ovn-kubernetes or openshift. With auto, the chart goes by the APIs that the cluster serves.
preset: auto

# Every member of a central northbound database, as a list or with commas between. Give addresses: the name of a
# Service needs the DNS pods, which may be waiting for the controller. Leave it empty for a database on each node.
nbDb: ""

# The southbound database, which `wait` and the agents read. The default is nbDb with the next port, or the node's own.
sbDb: ""

# More flags for `ovn-netpol run`, each as one word, such as --enforce=np,cnp or --strict-admission.
flags: []

image:
  repository: ovn-netpol
  # The default is the chart's appVersion.
  tag: ""
  # As sha256:..., to pin the image whatever its tag comes to mean.
  digest: ""
  # Always, IfNotPresent or Never. The default is that of Kubernetes.
  pullPolicy: ""
  pullSecrets: []

# The client certificate for an ssl: database. An empty value takes the preset's default.
tls:
  # The default is kube-ovn-tls for Kube-OVN, and otherwise ovn-netpol-tls.
  secretName: ""
  # The pods run in this namespace, since only there can they mount the Secret and follow its rotation.
  # The default is kube-system for kube-ovn-tls, and otherwise the release's namespace.
  secretNamespace: ""
  # The Secret's keys. The defaults are key, cert and cacert for kube-ovn-tls, and otherwise tls.key, tls.crt and ca.crt.
  privateKey: ""
  certificate: ""
  caCert: ""

# For a central database. Each replica needs a node of its own, and prefers one of the control plane.
replicas: 2

# For a database on each node.
perNode:
  # The host's folder with ovnnb_db.sock. The default is /var/run/ovn-ic on OpenShift, and otherwise /var/run/openvswitch.
  socketFolder: ""
  # A node with any of these labels has no database, and gets no pod.
  skipNodesWith: [k8s.ovn.org/dpu-host, k8s.ovn.org/dpu, network.operator.openshift.io/dpu-host]

# The nodes that the pods may run on. The default is every Linux node.
nodeSelector: {}
# These replace the defaults: the control plane's taints for a central database, and otherwise every taint.
tolerations: []

# The port of the probes and the metrics, on the node's own addresses.
port: 9430

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 1Gi}

# A pod on each node, for `observe`, `usage` and `promote`. Enforcement never depends on it.
agent:
  enabled: false
  # The host's file with the ACL log. The default is /var/log/ovn/ovn-controller.log for Kube-OVN,
  # /var/log/openvswitch/ovn-controller.log for ovn-kubernetes, and /var/log/ovn/acl-audit-log.log for OpenShift.
  aclLog: ""
  # The host's OpenFlow socket of OVN's bridge.
  bridgeSocket: /var/run/openvswitch/br-int.mgmt
  # The host's folder in which the flows and the counts survive a restart. An uninstall leaves it.
  stateFolder: /var/lib/ovn-netpol
  # The port of the probes, the metrics and the commands, on the node's own addresses.
  port: 9431
  # More flags for `ovn-netpol agent`, each as one word, such as --max-flows=20000.
  flags: []
  # The default is every Linux node.
  nodeSelector: {}
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 512Mi}

# Whether `helm uninstall` goes on although that leaves namespaces with ExtendedNetworkPolicies open.
forceUninstall: false

# Whether to install the CRDs of ExtendedNetworkPolicy, StagedNetworkPolicy, ConnectivityTest and the tickets. An uninstall leaves them and their objects.
crd: true

monitoring:
  # A ServiceMonitor and alerts for the Prometheus Operator, and a ConfigMap with the Grafana dashboard.
  enabled: false
  # More labels for the ServiceMonitor and the alerts, if your Prometheus selects by some.
  labels: {}
  # Where your people can read the runbook. Each alert links to its entry there.
  runbookUrl: docs/runbook.md

# Whether an uninstall removes the rules from every database. If not, they stay in force, frozen.
cleanupOnUninstall: false

# The chart itself ignores this. A parent chart can name it as the `condition` of its dependency.
enabled: true
