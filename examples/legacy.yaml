# A definition written for Terraform's first scale set resource, as it stands. Moving it to the Linux type later
# changes nothing in Azure.
type: azurerm_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: reports
  resource_group_name: prod
  location: West Europe
  upgrade_policy_mode: Manual
  sku: { name: Standard_D2s_v5, capacity: 2 }
  os_profile:
    computer_name_prefix: reports
    admin_username: azureuser
    admin_password: { env: ADMIN_PASSWORD }
  storage_profile_image_reference: { publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest }
  storage_profile_os_disk: { create_option: FromImage, caching: ReadWrite, managed_disk_type: Standard_LRS }
  network_profile:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/reports
