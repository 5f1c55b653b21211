# A Flexible set of mixed sizes: two regular instances, and Spot for three quarters of the rest.
type: azurerm_orchestrated_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: batch
  resource_group_name: prod
  location: westeurope
  platform_fault_domain_count: 1
  zones: [1, 2]
  sku_name: Mix
  sku_profile:
    allocation_strategy: CapacityOptimized
    vm_sizes: [Standard_D4s_v5, Standard_D4as_v5]
  instances: 10
  priority: Spot
  eviction_policy: Delete
  priority_mix: { base_regular_count: 2, regular_percentage_above_base: 25 }
  os_profile:
    linux_configuration:
      admin_username: azureuser
      admin_ssh_key:
        - username: azureuser
          public_key: { env: SSH_PUBLIC_KEY }
  source_image_reference: { publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest }
  os_disk: { caching: ReadWrite, storage_account_type: StandardSSD_LRS }
  network_interface:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/batch
  timeouts: { create: 45m }
