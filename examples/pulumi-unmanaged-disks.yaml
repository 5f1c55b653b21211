# Pulumi's spelling, with OS disks kept as blobs in a storage account. It reads with a warning, since Azure has
# retired such disks.
type: azure:compute:ScaleSet
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: archive
  resourceGroupName: prod
  location: West Europe
  sku: { name: Standard_F2s_v2, tier: Standard, capacity: 2 }
  osProfile: { computerNamePrefix: archive, adminUsername: azureuser }
  osProfileLinuxConfig:
    disablePasswordAuthentication: true
    sshKeys:
      - path: /home/azureuser/.ssh/authorized_keys
        keyData: { env: SSH_PUBLIC_KEY }
  upgradePolicyMode: Manual
  storageProfileImageReference: { publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest }
  storageProfileOsDisk:
    name: os
    createOption: FromImage
    caching: ReadWrite
    vhdContainers: [https://archivedisks.blob.core.windows.net/vhds]
  networkProfiles:
    - name: nic
      primary: true
      ipConfigurations:
        - name: ip
          primary: true
          subnetId: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/web
