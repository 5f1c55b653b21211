type: azurerm_linux_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  location: westeurope
  sku: Standard_D2s_v5
  admin_username: azureuser
  admin_password: { env: ADMIN_PASSWORD }
  disable_password_authentication: false
  os_disk: { caching: ReadWrite, storage_account_type: Premium_LRS }
  network_interface:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/network/providers/Microsoft.Network/virtualNetworks/main/subnets/apps
  extension:
    - name: health
      publisher: Microsoft.ManagedServices
      type: ApplicationHealthLinux
      type_handler_version: "1.0"
      settings: { protocol: http, port: 80, requestPath: /health }
