# Twenty Windows web servers from a gallery image. Change the image's version and apply again to roll them:
# one instance first, then four at a time.
type: azurerm_windows_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: web
  resource_group_name: prod
  location: westeurope
  sku: Standard_D2s_v5
  instances: 20
  zones: [1, 2, 3]
  admin_username: azureuser
  admin_password: { env: ADMIN_PASSWORD }
  source_image_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/galleries/main/images/web/versions/1.4.0
  os_disk: { caching: ReadWrite, storage_account_type: Premium_LRS }
  network_interface:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/web
  extension:
    - name: health
      publisher: Microsoft.ManagedServices
      type: ApplicationHealthWindows
      type_handler_version: 1.0
      settings: { protocol: http, port: 80, requestPath: /health }
  tags: { team: web }
rollout: { max_unavailable: 20%, canary: 1 }
