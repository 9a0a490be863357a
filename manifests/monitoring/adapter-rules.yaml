# For prometheus-adapter's configuration: it serves the agent's per-pod gauges to the HPAs of autoscalers.yaml.
rules:
  - seriesQuery: '{__name__=~"cpu_avail|sublet_pod_(cpu|memory)_request_ratio",namespace!="",pod!=""}'
    resources:
      overrides:
        namespace: {resource: namespace}
        pod: {resource: pod}
    metricsQuery: max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))
