# Linux queue workers that an autoscaler sizes. `instances` is only the count at creation: later applies leave
# the autoscaler's count alone. New custom data reimages the instances; a new size only updates them.
type: azurerm_linux_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: workers
  resource_group_name: prod
  location: westeurope
  sku: Standard_D2s_v5
  instances: 3
  admin_username: azureuser
  admin_ssh_key:
    - username: azureuser
      public_key: { env: SSH_PUBLIC_KEY }
  custom_data: { env: CLOUD_INIT } # or { file: cloud-init.yaml }
  source_image_reference: { publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest }
  os_disk: { caching: ReadWrite, storage_account_type: StandardSSD_LRS }
  data_disk:
    - { lun: 0, caching: ReadOnly, storage_account_type: Premium_LRS, disk_size_gb: 64 }
  network_interface:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/workers
  identity: { type: SystemAssigned }
rollout: { max_unavailable: 2, health_timeout: 15m }
