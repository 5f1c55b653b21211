//! Builds a group's resources from its inputs, with the names and settings of the Terraform module.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Inventory, Resource, ResourceKey, ResourceKind, security};
use crate::catalog::{group as input, scale_set};
use crate::field::{Field, ResourceType, Via};
use crate::{Live, Model, ScaleSetId, json};

/// The resources that must be up to date before another is written.
type Needs = Vec<ResourceKey>;

/// The resources that a group's model stands for. `S` stands for a secret, as in [`Model`].
pub struct DesiredResources<S> {
    pub(super) id: ScaleSetId,
    pub(super) model: Model<S>,
    pub(super) resources: BTreeMap<ResourceKey, Resource<S>>,
    location: Option<String>,
}

impl<S: Clone> DesiredResources<S> {
    /// `inventory` supplies what the inputs leave to Azure: the region, the OS disks and the blob endpoint.
    pub fn new(id: &ScaleSetId, model: &Model<S>, inventory: &Inventory, storage: &ResourceKey) -> Self {
        let placed = inventory.get(&ResourceKey::security_group(id)).map(|live| live.location().to_owned());
        let stated = json::text(&model.body, input::LOCATION.path).map(str::to_owned);
        let location = stated.or(placed).or_else(|| inventory.location.clone());
        let mut group = Self { id: id.clone(), model: model.clone(), resources: BTreeMap::new(), location };

        let mut shared = Vec::new();
        if group.input(&input::ZONE).is_null() {
            shared.push(group.add_availability_set());
        }
        let mut diagnostics = json!({ "enabled": false });
        if group.is(&input::DIAGNOSTICS) {
            let account = inventory.get(storage).map(Live::body);
            let reported = account.and_then(|body| json::text(body, "properties.primaryEndpoints.blob"));
            let default = format!("https://{}.blob.core.windows.net/", storage.name);
            diagnostics = json!({ "enabled": true, "storageUri": reported.unwrap_or(&default) });
            shared.push(group.add_storage(storage));
        }
        group.add_security_group();
        for number in 0..group.count(&input::PUBLIC_IPS) {
            group.add_public_ip(number);
        }
        for number in 0..group.vm_count() {
            let disks = group.add_data_disks(number);
            let mut needs = [shared.clone(), vec![group.add_nic(number)], disks.clone()].concat();
            let os_disk =
                inventory.os_disk_of(&group.vm(number)).filter(|disk| inventory.get(disk).is_some());
            needs.extend(os_disk.map(|disk| group.add_os_disk(disk, number)));
            group.add_vm(number, &disks, &diagnostics, needs);
        }
        group
    }

    fn add_availability_set(&mut self) -> ResourceKey {
        let properties = json!({
            "platformFaultDomainCount": self.input(&input::FAULT_DOMAINS),
            "platformUpdateDomainCount": self.input(&input::UPDATE_DOMAINS),
        });
        let body = json!({ "sku": { "name": "Aligned" }, "properties": properties });
        self.add(ResourceKey::availability_set(&self.id), None, body, Vec::new())
    }

    fn add_storage(&mut self, key: &ResourceKey) -> ResourceKey {
        let body = json!({
            "kind": "StorageV2",
            "sku": { "name": self.input(&input::DIAGNOSTICS_SKU) },
            "properties": { "allowBlobPublicAccess": false, "minimumTlsVersion": "TLS1_2", "supportsHttpsTrafficOnly": true },
        });
        self.add(key.clone(), None, body, Vec::new())
    }

    fn add_security_group(&mut self) {
        let rule =
            self.input(&input::PORT).as_str().map(|port| security::rule(port, self.input(&input::SOURCES)));
        let body = json!({ "properties": { "securityRules": Vec::from_iter(rule) } });
        self.add(ResourceKey::security_group(&self.id), None, body, Vec::new());
    }

    fn add_public_ip(&mut self, number: u32) {
        let labels = json::items(&self.model.body, input::DNS_LABELS.path);
        let body = json!({
            "sku": { "name": self.input(&input::IP_SKU) },
            "zones": [self.input(&input::ZONE)],
            "properties": {
                "publicIPAllocationMethod": self.input(&input::IP_ALLOCATION),
                "dnsSettings": { "domainNameLabel": labels.iter().cycle().nth(number as usize) },
            },
        });
        self.add(ResourceKey::public_ip(&self.id, number), None, body, Vec::new());
    }

    /// A NIC past the last public IP gets none. The module would reuse an address, which Azure refuses.
    fn add_nic(&mut self, number: u32) -> ResourceKey {
        let security_group = ResourceKey::security_group(&self.id);
        let address =
            Some(ResourceKey::public_ip(&self.id, number)).filter(|key| self.resources.contains_key(key));
        let configuration = json!({
            "primary": true,
            "privateIPAllocationMethod": "Dynamic",
            "publicIPAddress": { "id": address.as_ref().map(|key| key.id_in(&self.id)) },
            "subnet": { "id": self.input(&input::SUBNET) },
        });
        let body = json!({ "properties": {
            "enableAcceleratedNetworking": self.is(&input::ACCELERATED),
            "ipConfigurations": [{ "name": format!("{}-ip-{number}", self.id.name()), "properties": configuration }],
            "networkSecurityGroup": { "id": security_group.id_in(&self.id) },
        } });
        let needs = address.into_iter().chain([security_group]).collect();
        self.add(ResourceKey::nic(&self.id, number), Some(number), body, needs)
    }

    /// Each data disk is a resource of its own, which the VM only attaches, so that it outlives the VM.
    fn add_data_disks(&mut self, number: u32) -> Vec<ResourceKey> {
        let plain = (0..self.count(&input::DATA_DISKS))
            .map(|lun| (format!("datadisk-{number}-{lun}"), self.input(&input::DATA_DISK_SIZE).clone()));
        let extra = json::items(&self.model.body, input::EXTRA_DISKS.path).iter().map(|disk| {
            let name = json::plain(&disk[input::EXTRA_DISK_NAME.path]);
            (format!("extradisk-{number}-{name}"), disk[input::EXTRA_DISK_SIZE.path].clone())
        });
        let disks: Vec<_> = plain.chain(extra).collect();
        let add = |(name, size): (String, Value)| {
            let kind = self.input(&input::DATA_DISK_TYPE);
            // A zone-redundant disk must not name a zone.
            let zone = (!json::plain(kind).ends_with("_ZRS")).then(|| self.input(&input::ZONE));
            let body = json!({
                "sku": { "name": kind },
                "zones": [zone],
                "properties": { "creationData": { "createOption": "Empty" }, "diskSizeGB": size },
            });
            let key = ResourceKey::new(ResourceKind::Disk, format!("{}-{name}", self.id.name()));
            self.add(key, Some(number), body, Vec::new())
        };
        disks.into_iter().map(add).collect()
    }

    /// Azure creates an OS disk with its VM, so the disk is listed only once it exists, and only for updates.
    fn add_os_disk(&mut self, key: ResourceKey, number: u32) -> ResourceKey {
        let body = json!({
            "sku": { "name": self.input(&input::OS_DISK_TYPE) },
            "properties": { "diskSizeGB": self.input(&input::OS_DISK_SIZE) },
        });
        let model = self.model_of(body);
        let disk =
            Resource { key: key.clone(), machine: Some(number), needs: Vec::new(), is_os_disk: true, model };
        self.resources.insert(key.clone(), disk);
        key
    }

    fn add_vm(&mut self, number: u32, disks: &[ResourceKey], diagnostics: &Value, needs: Needs) {
        let id = &self.id;
        let host = self.id.name();
        let attach = |(lun, disk): (usize, &ResourceKey)| json!({ "lun": lun, "name": disk.name, "createOption": "Attach", "managedDisk": { "id": disk.id_in(id) } });
        let os_disk = json!({
            "name": if self.is_windows() { format!("{host}-osdisk-{number}") } else { format!("osdisk-{host}-{number}") },
            "caching": "ReadWrite",
            "createOption": "FromImage",
            "diskSizeGB": self.input(&input::OS_DISK_SIZE),
            "managedDisk": { "storageAccountType": self.input(&input::OS_DISK_TYPE) },
        });
        let availability_set = needs.iter().find(|key| key.kind == ResourceKind::AvailabilitySet);
        let body = json!({
            "zones": [self.input(&input::ZONE)],
            "identity": { "type": self.input(&input::IDENTITY_TYPE) },
            "properties": {
                "availabilitySet": { "id": availability_set.map(|key| key.id_in(id)) },
                "diagnosticsProfile": { "bootDiagnostics": diagnostics },
                "hardwareProfile": { "vmSize": self.input(&input::SIZE) },
                "licenseType": self.input(&input::LICENSE),
                "networkProfile": { "networkInterfaces": [{ "id": ResourceKey::nic(id, number).id_in(id) }] },
                "osProfile": self.os_profile(number),
                "storageProfile": {
                    "dataDisks": disks.iter().enumerate().map(attach).collect::<Value>(),
                    "imageReference": self.input(&input::IMAGE),
                    "osDisk": os_disk,
                },
            },
        });
        let key = self.add(self.vm(number), Some(number), body, needs);
        if let Some(vm) = self.resources.get_mut(&key) {
            // Identities are set after pruning, because each is an empty object, which pruning removes.
            if let Some(ids) = input::IDENTITY_IDS.get(&self.model.body) {
                scale_set::IDENTITY_IDS.set(&mut vm.model.body, &ids);
            }
            vm.model.secrets = self.model.secrets.clone();
        }
    }

    fn os_profile(&self, number: u32) -> Value {
        let user = json::plain(self.input(&input::USERNAME));
        let mut vaults: BTreeMap<String, Value> = BTreeMap::new();
        for entry in json::items(&self.model.body, input::CERTIFICATES.path) {
            // Azure wants each vault named once, however many certificates come from it.
            let id = &entry[input::VAULT.path];
            let vault = vaults
                .entry(json::plain(id).to_lowercase())
                .or_insert_with(|| json!({ "sourceVault": { "id": id }, "vaultCertificates": [] }));
            let certificate = json!({
                "certificateUrl": entry[input::CERTIFICATE.path],
                "certificateStore": if self.is_windows() { &entry[input::CERTIFICATE_STORE.path] } else { &Value::Null },
            });
            if let Value::Array(certificates) = &mut vault["vaultCertificates"] {
                certificates.push(certificate);
            }
        }
        let mut profile = json!({
            "adminUsername": user,
            "computerName": format!("{}-{number}", self.id.name()),
            "secrets": vaults.into_values().collect::<Value>(),
        });
        if self.is_windows() {
            profile["windowsConfiguration"] = json!({ "provisionVMAgent": true });
        } else {
            let path = Via::HomeOfUser.to_field(user.into());
            let install = |key| json!({ "keyData": key, "path": path });
            let keys: Value = json::items(&self.model.body, input::KEYS.path).iter().map(install).collect();
            profile["linuxConfiguration"] = json!({ "disablePasswordAuthentication": self.is(&input::USES_KEYS), "ssh": { "publicKeys": keys } });
        }
        profile
    }

    /// Adds a resource in the group's region and with its tags. `vm` is the VM that a change to it disrupts.
    fn add(&mut self, key: ResourceKey, vm: Option<u32>, body: Value, needs: Needs) -> ResourceKey {
        let mut model = self.model_of(body);
        for (key, value) in [("location", json!(self.location)), ("tags", self.input(&input::TAGS).clone())] {
            if !value.is_null() {
                json::set(&mut model.body, key, value);
            }
        }
        let resource = Resource { key: key.clone(), machine: vm, needs, is_os_disk: false, model };
        self.resources.insert(key.clone(), resource);
        key
    }

    fn model_of(&self, body: Value) -> Model<S> {
        let name = self.id.name().to_owned();
        Model { resource_type: ResourceType::Group, name, body: pruned(body), secrets: BTreeMap::new() }
    }
}

impl<S> DesiredResources<S> {
    /// Every resource, each after the resources that it depends on.
    pub fn resources(&self) -> impl Iterator<Item = &Resource<S>> {
        self.resources.values()
    }

    /// One resource, if the group has it.
    pub fn get(&self, key: &ResourceKey) -> Option<&Resource<S>> {
        self.resources.get(key)
    }

    /// The region, unless the inputs leave it to a resource group that does not exist.
    pub fn location(&self) -> Option<&str> {
        self.location.as_deref()
    }

    /// The desired number of VMs.
    pub fn vm_count(&self) -> u32 {
        if self.model.capacity().is_some() { self.count(&input::INSTANCES) } else { 1 }
    }

    /// The key of the VM with this number, even if the number is past the desired count.
    pub fn vm(&self, number: u32) -> ResourceKey {
        ResourceKey::vm(&self.id, self.is_windows(), number)
    }

    /// Whether a VM's OS disk is deleted when the VM is removed from the group.
    pub fn deletes_os_disk(&self) -> bool {
        self.is(&input::DELETES_OS_DISK)
    }

    /// Whether a VM's data disks are deleted when the VM is removed from the group.
    pub fn deletes_data_disks(&self) -> bool {
        self.is(&input::DELETES_DATA_DISKS)
    }

    /// Each resource's ARM create body by its id, with secrets masked and no owner tag.
    pub fn render(&self) -> Value {
        self.resources().map(|resource| (resource.key.id_in(&self.id), resource.render())).collect()
    }

    pub(super) fn is_windows(&self) -> bool {
        self.is(&input::IS_WINDOWS)
    }

    fn input(&self, field: &Field) -> &Value {
        json::get(&self.model.body, field.path).unwrap_or(&Value::Null)
    }

    fn is(&self, field: &Field) -> bool {
        self.input(field) == true
    }

    fn count(&self, field: &Field) -> u32 {
        self.input(field).as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
    }
}

/// Removes the blanks that unset inputs have left in a body.
fn pruned(value: Value) -> Value {
    let is_there = |value: &Value| !json::is_blank(value);
    match value {
        Value::Array(items) => items.into_iter().map(pruned).filter(is_there).collect(),
        Value::Object(members) => {
            let members = members.into_iter().map(|(key, member)| (key, pruned(member)));
            members.filter(|(_, member)| is_there(member)).collect()
        }
        scalar => scalar,
    }
}
