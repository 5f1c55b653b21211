# Five Vault servers on integrated storage (Raft), rolled one at a time. The leader steps down before its turn, and each
# server must be unsealed and a voter again before the next goes. docs/vault.md walks through it.
type: azurerm_linux_virtual_machine_scale_set
subscription_id: 00000000-0000-0000-0000-000000000001
spec:
  name: vault
  resource_group_name: prod
  location: westeurope
  sku: Standard_D2s_v5
  instances: 5
  overprovision: false # a spare instance would join the cluster, and then vanish
  zones: [1, 2, 3]
  admin_username: azureuser
  admin_password: { env: ADMIN_PASSWORD }
  disable_password_authentication: false
  source_image_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/images/providers/Microsoft.Compute/galleries/main/images/vault/versions/1.0.0
  os_disk: { caching: ReadWrite, storage_account_type: Premium_LRS }
  data_disk: # Raft's data, which a reimage keeps
    - { lun: 0, caching: None, storage_account_type: Premium_LRS, disk_size_gb: 64 }
  identity: { type: SystemAssigned } # for auto-unseal
  boot_diagnostics: {}
  network_interface:
    - name: nic
      primary: true
      ip_configuration:
        - name: ip
          primary: true
          subnet_id: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers/Microsoft.Network/virtualNetworks/main/subnets/vault
  extension:
    - name: health
      publisher: Microsoft.ManagedServices
      type: ApplicationHealthLinux
      type_handler_version: 1.0
      # Without these parameters, only the leader answers 200.
      settings: { protocol: https, port: 8200, requestPath: "/v1/sys/health?standbyok=true&perfstandbyok=true" }
rollout:
  max_unavailable: 1
  min_serving: 4 # 2 in a cluster of three
  checks:
    - name: step-down
      when: before_instance
      timeout: 5m
      command:
        secrets:
          VAULT_TOKEN: { env: VAULT_ROLL_TOKEN } # or { key_vault_secret: URL }
        script: |
          #!/bin/sh
          set -eu
          export VAULT_ADDR=https://127.0.0.1:8200
          # A standby would forward `step-down` to the leader, and a leader may win the next election.
          while :; do
            leader=$(curl -fsS "$VAULT_ADDR/v1/sys/leader")
            case $(echo "$leader" | jq -r 'if .is_self then "self" else .leader_address end') in
              self) vault operator step-down ;;
              "") echo "there is no leader yet" ;;
              *) exit 0 ;;
            esac
            sleep 10
          done
    - name: rejoined
      when: after_instance
      timeout: 10m
      command:
        secrets:
          VAULT_TOKEN: { env: VAULT_ROLL_TOKEN }
        script: |
          #!/bin/sh
          export VAULT_ADDR=https://127.0.0.1:8200
          whole='.data | .healthy and all(.servers[]; .status == "leader" or .status == "voter")'
          # It gives up before the check's timeout, so that a release that cannot rejoin counts as failed.
          for _ in $(seq 48); do
            vault status >/dev/null &&
              state=$(vault read -format=json sys/storage/raft/autopilot/state) &&
              echo "$state" | jq -e "$whole" >/dev/null &&
              exit 0
            sleep 10
          done
          echo "after 8 minutes, this server is sealed or Raft is not healthy" >&2
          exit 1
