# Without the Prometheus Operator, what is under `spec` is a rule file as it stands.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ovn-netpol
  namespace: ovn-netpol
spec:
  groups:
    - name: ovn-netpol
      rules:
        - alert: OvnNetpolNoWriter
          expr: absent(ovn_netpol_leader == 1)
          for: 1m
          labels: {severity: critical}
          annotations: {summary: No replica is writing. Changes and new pods get no policy.}
        - alert: OvnNetpolReplicaDown
          expr: up{job="ovn-netpol"} == 0
          for: 2m
          labels: {severity: warning}
          annotations: {summary: "{{ $labels.instance }} is down. With a database on each node, that node's new pods get no policy."}
        - alert: OvnNetpolNotReady
          expr: ovn_netpol_ready == 0
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "{{ $labels.instance }} has no database connection, or has not finished reconciling. Read its log."}
        - alert: OvnNetpolWatchDown
          expr: ovn_netpol_watch_up == 0
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "{{ $labels.instance }} cannot watch {{ $labels.kind }}, and enforces what it last saw."}
        - alert: OvnNetpolTransactionsRefused
          expr: ovn_netpol_failing_keys > 0
          for: 1m
          labels: {severity: critical}
          annotations: {summary: The database keeps refusing some rows. The log names the object.}
        - alert: OvnNetpolWrongCni
          expr: ovn_netpol_cni_mismatch == 1
          for: 1m
          labels: {severity: critical}
          annotations: {summary: "Running pods match only the other --cni profile, and are unprotected."}
        - alert: OvnNetpolPodsWithoutPort
          expr: ovn_netpol_running_pods_without_port > 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "{{ $value }} running pods have no switch port, and so no rules."}
        - alert: OvnNetpolPolicyNotEnforced
          expr: ovn_netpol_policies_not_enforced > 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "{{ $value }} policies are not enforced as written. See their status and Events."}
        - alert: OvnNetpolPodsOverBudget
          expr: ovn_netpol_over_budget{kind="Pod"} > 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "{{ $value }} pods give a port name too many numbers. See their Events."}
        - alert: OvnNetpolRowsContested
          expr: ovn_netpol_contested_rows > 0
          for: 1m
          labels: {severity: critical}
          annotations: {summary: Another writer keeps changing our rows back. The log names it if it is a controller.}
        - alert: OvnNetpolSlowCommits
          expr: histogram_quantile(0.99, rate(ovn_netpol_event_to_commit_seconds_bucket[5m])) > 5
          for: 10m
          labels: {severity: warning}
          annotations: {summary: Changes take more than 5 seconds to reach the database.}
        - alert: OvnNetpolFindings
          expr: ovn_netpol_findings{topic=~"wrong-flag|unsafe-.*|missing-rights|cni-rows"} > 0
          for: 30m
          labels: {severity: warning}
          annotations: {summary: "There is a finding of the topic {{ $labels.topic }}. Run ovn-netpol check."}
