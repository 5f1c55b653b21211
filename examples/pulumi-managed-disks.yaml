# Pulumi's spelling, with managed disks behind a load balancer. The mode is Rolling, so Azure moves the
# instances and rollset watches.
type: azure:compute:ScaleSet
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: shop
  resourceGroupName: prod
  location: West Europe
  sku: { name: Standard_F2s_v2, tier: Standard, capacity: 2 }
  osProfile: { computerNamePrefix: shop, adminUsername: azureuser }
  osProfileLinuxConfig:
    disablePasswordAuthentication: true
    sshKeys:
      - path: /home/azureuser/.ssh/authorized_keys
        keyData: { env: SSH_PUBLIC_KEY }
  upgradePolicyMode: Rolling
  automaticOsUpgrade: true
  rollingUpgradePolicy:
    maxBatchInstancePercent: 20
    maxUnhealthyInstancePercent: 20
    maxUnhealthyUpgradedInstancePercent: 5
    pauseTimeBetweenBatches: PT0S
  healthProbeId: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/loadBalancers/front/probes/http
  storageProfileImageReference: { publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest }
  storageProfileOsDisk: { name: "", createOption: FromImage, caching: ReadWrite, managedDiskType: Standard_LRS }
  storageProfileDataDisks:
    - { lun: 0, createOption: Empty, caching: ReadWrite, diskSizeGb: 16 }
  networkProfiles:
    - name: nic
      primary: true
      ipConfigurations:
        - name: ip
          primary: true
          subnetId: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/web
          loadBalancerBackendAddressPoolIds:
            - /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/loadBalancers/front/backendAddressPools/shop
          loadBalancerInboundNatRulesIds:
            - /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/loadBalancers/front/inboundNatPools/ssh
  tags: { team: shop }
