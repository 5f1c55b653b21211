# For trying web-tier.yaml against the simulator: its checks that take time, counting in seconds and with no warm-up.
- name: latency
  when: after_stage
  prometheus:
    url: { env: PROMETHEUS_URL }
    query: >-
      sum by (instance) (rate(http_request_duration_seconds_sum{job="web"}[2m]))
      / sum by (instance) (rate(http_request_duration_seconds_count{job="web"}[2m]))
  compare: { worse: higher, margin: 10% }
  interval: 1s
  warm_up: 0s
- name: pager
  when: always
  alerts:
    rules:
      - /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Insights/metricAlerts/web-availability
  warm_up: 0s
