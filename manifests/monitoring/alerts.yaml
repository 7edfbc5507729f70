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
          annotations:
            summary: No replica is writing. Changes and new pods get no policy.
            runbook_url: docs/runbook.md#ovnnetpolnowriter
        - alert: OvnNetpolReplicaDown
          expr: up{job="ovn-netpol"} == 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} is down. With a database on each node, that node's new pods get no policy."
            runbook_url: docs/runbook.md#ovnnetpolreplicadown
        - alert: OvnNetpolNotReady
          expr: ovn_netpol_ready == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} has no database connection, or has not finished reconciling. Read its log."
            runbook_url: docs/runbook.md#ovnnetpolnotready
        - alert: OvnNetpolWatchDown
          expr: ovn_netpol_watch_up == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} cannot watch {{ $labels.kind }}, and enforces what it last saw."
            runbook_url: docs/runbook.md#ovnnetpolwatchdown
        - alert: OvnNetpolTransactionsRefused
          expr: ovn_netpol_failing_keys > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The database keeps refusing some rows. The log names the object.
            runbook_url: docs/runbook.md#ovnnetpoltransactionsrefused
        - alert: OvnNetpolWrongCni
          expr: ovn_netpol_cni_mismatch == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "Running pods match only the other --cni profile, and are unprotected."
            runbook_url: docs/runbook.md#ovnnetpolwrongcni
        - alert: OvnNetpolPodsWithoutPort
          expr: ovn_netpol_running_pods_without_port > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} running pods have no switch port, and so no rules."
            runbook_url: docs/runbook.md#ovnnetpolpodswithoutport
        - alert: OvnNetpolPolicyNotEnforced
          expr: ovn_netpol_policies_not_enforced > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} policies are not enforced as written. See their status and Events."
            runbook_url: docs/runbook.md#ovnnetpolpolicynotenforced
        - alert: OvnNetpolPodsOverBudget
          expr: ovn_netpol_over_budget{kind="Pod"} > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} pods give a port name too many numbers. See their Events."
            runbook_url: docs/runbook.md#ovnnetpolpodsoverbudget
        - alert: OvnNetpolRowsContested
          expr: ovn_netpol_contested_rows > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: Another writer keeps changing our rows back. The log names it if it is a controller.
            runbook_url: docs/runbook.md#ovnnetpolrowscontested
        - alert: OvnNetpolSlowCommits
          expr: histogram_quantile(0.99, rate(ovn_netpol_event_to_commit_seconds_bucket[5m])) > 5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Changes take more than 5 seconds to reach the database.
            runbook_url: docs/runbook.md#ovnnetpolslowcommits
        - alert: OvnNetpolNodesLagging
          expr: ovn_netpol_flows_lag_seconds > 30
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "Some node has not installed a change that is {{ $value | humanizeDuration }} old. Run ovn-netpol wait."
            runbook_url: docs/runbook.md#ovnnetpolnodeslagging
        - alert: OvnNetpolFindings
          expr: ovn_netpol_findings{topic=~"wrong-flag|unsafe-.*|missing-rights|cni-rows"} > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "There is a finding of the topic {{ $labels.topic }}. Run ovn-netpol check."
            runbook_url: docs/runbook.md#ovnnetpolfindings
        - alert: OvnNetpolNamesFailing
          expr: ovn_netpol_dns_names{state="failing"} > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} domain names cannot be resolved. They lose their addresses after --dns-outage."
            runbook_url: docs/runbook.md#ovnnetpolnamesfailing
