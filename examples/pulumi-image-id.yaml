# Pulumi's spelling, booting from a managed image of your own.
type: azure:compute:ScaleSet
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: kiosk
  resourceGroupName: prod
  location: West Europe
  sku: { name: Standard_F2s_v2, tier: Standard, capacity: 2 }
  osProfile: { computerNamePrefix: kiosk, adminUsername: azureuser }
  osProfileLinuxConfig:
    disablePasswordAuthentication: true
    sshKeys:
      - path: /home/azureuser/.ssh/authorized_keys
        keyData: { env: SSH_PUBLIC_KEY }
  upgradePolicyMode: Manual
  storageProfileImageReference:
    id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/images/kiosk
  storageProfileOsDisk: { createOption: FromImage, managedDiskType: StandardSSD_LRS }
  networkProfiles:
    - name: nic
      primary: true
      ipConfigurations:
        - name: ip
          primary: true
          subnetId: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/web
