# A Prometheus rule file. With the Prometheus Operator, it is the `spec` of a PrometheusRule.
groups:
  - name: sublet-service
    rules:
      - alert: SubletHasNoLeader
        expr: max(sublet_leader) == 0 or absent(sublet_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so no offer is published and no queue moves.
          description: Run `sublet doctor`. Production is not affected.
      - alert: SubletIsSlow
        expr: histogram_quantile(0.99, sum by (route, le) (rate(sublet_request_seconds_bucket[5m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One call in a hundred to {{ $labels.route }} takes over 100 ms.
          description: Give the service more CPU.
      - alert: SubletCertificateExpiring
        expr: (sublet_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The certificate of {{ $labels.instance }} ends in {{ $value | humanizeDuration }}.
          description: It should have been renewed. See the service's log, or whatever supplies --tls-dir.
      - alert: SubletConfigurationInvalid
        expr: min(sublet_colocation_policy_valid) == 0 or min(sublet_queue_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy or queues.yaml is invalid, and the last good one is in force.
          description: "`sublet doctor` names the field."
      - alert: SubletForecastOutgrown
        expr: >-
          max by (calibration, resource) (
            sublet_forecast_risk_seen > 3 * sublet_forecast_risk_chosen and sublet_forecast_windows > 500)
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Production outgrew {{ $value | humanizePercentage }} of its {{ $labels.resource }} forecasts.
          description: That is three times the chosen risk. If evictions hurt, lower `risk` while it recalibrates.
  - name: sublet-nodes
    rules:
      - alert: SubletNodesUnguarded
        expr: max by (standing) (sublet_nodes{standing=~"NodeReportStale|NodeUnprotected"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes are {{ $labels.standing }}, so their tier pods may be unguarded."
          description: "`sublet doctor` names them. They take no new tier pods."
      - alert: SubletAgentHasProblems
        expr: sublet_agent_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.instance }} reports a problem.
          description: "`sublet explain node/{{ $labels.instance }}` shows it."
      - alert: SubletLSThrottled
        expr: avg_over_time(sublet_pod_cpu_throttled_ratio{koordinator_qos_class=~"LS.*"}[10m]) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is throttled in {{ $value | humanizePercentage }} of its periods."
          description: It is at its own CPU limit. Raise that, or let it burst.
      - alert: SubletLSWaiting
        expr: >-
          avg_over_time(sublet_agent_ls_waiting_ratio[10m]) > 0.1
          and on (instance) sum by (instance) (sublet_agent_cpu_usage_cores{koordinator_qos_class="BE"}) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An LS pod on {{ $labels.instance }} waits for CPU while BE pods run.
          description: See "LS pods jitter" in docs/troubleshooting.md.
      - alert: SubletBEStarved # but not a pod that is merely idle on a full node
        expr: >-
          avg_over_time(cpu_avail{koordinator_qos_class="BE"}[10m]) < 0.1
          and avg_over_time(sublet_pod_cpu_request_ratio[10m]) < 0.2
          unless (avg_over_time(sublet_pod_cpu_pressure_ratio[10m]) < 0.2
            and avg_over_time(sublet_pod_cpu_throttled_ratio[10m]) < 0.2)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} can get almost no CPU."
          description: See "BE work is starved" in docs/troubleshooting.md.
      - alert: SubletEvictingOften
        expr: sum by (instance) (increase(sublet_agent_evictions_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} evicted {{ $value | humanize }} pods in an hour."
          description: "`sublet explain node/{{ $labels.instance }}` shows the latest, and why."
      - alert: SubletValuesOverwritten
        expr: sum by (instance, knob) (rate(sublet_agent_drift_repairs_total[10m])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.instance }} keeps overwriting {{ $labels.knob }}.
          description: Look for another agent that manages cgroups.
