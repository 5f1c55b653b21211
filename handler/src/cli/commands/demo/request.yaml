type: azurerm_linux_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: NAME
  resource_group_name: demo
  location: westeurope
  sku: Standard_D2s_v5
  instances: INSTANCES
  admin_username: azureuser
  admin_password: Demo-only-Passw0rd
  disable_password_authentication: false
  source_image_id: IMAGE
  os_disk: { caching: ReadWrite, storage_account_type: Premium_LRS }
  network_interface:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/demo/providers/Microsoft.Network/virtualNetworks/net/subnets/web
  extension:
    - name: health
      publisher: Microsoft.ManagedServices
      type: ApplicationHealthLinux
      type_handler_version: "1.0"
      settings: { protocol: http, port: 80, requestPath: /health }
