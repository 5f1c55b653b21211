# Twelve web servers behind a load balancer, whose probe is their health signal. A release must keep its errors low, be
# no slower than the last, and fire no alert. docs/web-tier.md walks through it.
type: azurerm_linux_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: web
  resource_group_name: prod
  location: westeurope
  sku: Standard_D2s_v5
  instances: 12
  zones: [1, 2, 3]
  admin_username: azureuser
  admin_password: { env: ADMIN_PASSWORD }
  disable_password_authentication: false
  source_image_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/galleries/main/images/web/versions/1.4.0
  os_disk: { caching: ReadWrite, storage_account_type: Premium_LRS }
  boot_diagnostics: {} # lets `rollset diagnose` read the serial log
  network_interface:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/web
          load_balancer_backend_address_pool_ids:
            - /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/loadBalancers/front/backendAddressPools/web
rollout:
  preset: careful
  health: load_balancer
  max_unavailable: 25%
  checks:
    - name: errors
      when: always
      prometheus:
        url: { env: PROMETHEUS_URL }
        # An instance that has never failed a request has no 5xx series, and no data never passes. Hence the `or`.
        query: >-
          (sum by (instance) (rate(http_requests_total{job="web", code=~"5.."}[2m]))
          or 0 * sum by (instance) (rate(http_requests_total{job="web"}[2m])))
          / sum by (instance) (rate(http_requests_total{job="web"}[2m]))
        instance_label: instance
      max: 0.01
    - name: latency
      when: after_stage
      prometheus:
        url: { env: PROMETHEUS_URL }
        query: >-
          sum by (instance) (rate(http_request_duration_seconds_sum{job="web"}[2m]))
          / sum by (instance) (rate(http_request_duration_seconds_count{job="web"}[2m]))
      compare: { worse: higher, margin: 10% }
    - name: pager
      when: always
      alerts:
        rules:
          - /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Insights/metricAlerts/web-availability
