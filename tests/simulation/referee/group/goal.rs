//! What a group's spec asks for, worked out from the module's names and apart from rollset's own mapping.

use rollset_simulator::{ResourceKind, ResourceTruth, VmTruth};
use serde_json::Value;

use crate::referee::build::resolve;
use crate::set;

const HOST: &str = "web";

#[derive(Clone, Debug, PartialEq)]
pub struct Goal {
    pub(super) spec: Value,
    pub(super) is_deleted: bool,
    /// What `latest` means, for a spec that names no version.
    pub(super) latest: String,
}

/// The numbers in a name: of its VM, and for a data disk its LUN.
pub(super) fn numbers(name: &str) -> Vec<u64> {
    name.split(['-', '_']).filter_map(|word| word.parse().ok()).collect()
}

impl Goal {
    /// A spec that leaves out `nb_instances` keeps that of the goal before it.
    pub fn of(request: &Value, before: Option<&Self>, latest: &str) -> Option<Self> {
        let mut spec = request.get("spec")?.clone();
        if spec["nb_instances"].is_null() {
            spec["nb_instances"] = before.map_or(1, |before| before.count("nb_instances")).into();
        }
        Some(Self { spec, is_deleted: false, latest: latest.to_owned() })
    }

    pub fn with_machines(mut self, count: u64) -> Self {
        self.spec["nb_instances"] = count.into();
        self
    }

    pub fn deleted(self) -> Self {
        Self { is_deleted: true, ..self }
    }

    /// Whether a name is one that the group could give.
    pub(super) fn names(name: &str) -> bool {
        name.split('-').any(|word| word == HOST) || name.starts_with("bootdiag")
    }

    pub(super) fn is(&self, input: &str) -> bool {
        self.spec[input] == true
    }

    pub(super) fn count(&self, input: &str) -> u64 {
        self.spec[input].as_u64().unwrap()
    }

    fn below(&self, input: &str) -> std::ops::Range<u64> {
        0..if self.is_deleted { 0 } else { self.count(input) }
    }

    pub(super) fn machines(&self) -> std::ops::Range<u64> {
        self.below("nb_instances")
    }

    pub(super) fn vm(number: u64) -> String {
        format!("{HOST}-vmLinux-{number}")
    }

    pub(super) fn nic(number: u64) -> String {
        format!("{HOST}-nic-{number}")
    }

    pub(super) fn public_ip(&self, number: u64) -> Option<String> {
        self.below("nb_public_ip").contains(&number).then(|| format!("{HOST}-pip-{number}"))
    }

    pub(super) fn data_disks(&self, number: u64) -> impl Iterator<Item = String> {
        (0..self.count("nb_data_disk")).map(move |lun| format!("{HOST}-datadisk-{number}-{lun}"))
    }

    pub(super) fn has_lun_of(&self, disk: &str) -> bool {
        numbers(disk).get(1).is_some_and(|lun| *lun < self.count("nb_data_disk"))
    }

    /// Everything that is to exist, but for OS disks and the storage account, whose names vary.
    pub(super) fn resources(&self) -> Vec<String> {
        let shared = ["nsg", "avset"]
            .into_iter()
            .filter(|end| !self.is_deleted && (*end == "nsg" || self.spec["zone"].is_null()))
            .map(|end| format!("{HOST}-{end}"));
        let of_machine = |number| self.data_disks(number).chain([Self::vm(number), Self::nic(number)]);
        let addresses = self.below("nb_public_ip").filter_map(|number| self.public_ip(number));
        shared.chain(self.machines().flat_map(of_machine)).chain(addresses).collect()
    }

    pub(super) fn has_storage(&self) -> bool {
        !self.is_deleted && self.is("boot_diagnostics")
    }

    pub(super) fn wants(&self, resource: &ResourceTruth) -> bool {
        if resource.kind == ResourceKind::StorageAccount {
            self.has_storage()
        } else {
            self.resources().contains(&resource.name)
        }
    }

    pub(super) fn tags(&self) -> &Value {
        &self.spec["tags"]
    }

    pub(super) fn size(&self) -> &str {
        self.spec["vm_size"].as_str().unwrap()
    }

    /// Whether a VM has all that only a new one can be given.
    pub(super) fn was_born_right(&self, vm: &VmTruth) -> bool {
        let password = &self.spec["admin_password"];
        let from_vault = |url: &str| set::password(url.rsplit('/').next().unwrap().parse().unwrap());
        let password =
            password["key_vault_secret"].as_str().map(from_vault).or(password.as_str().map(str::to_owned));
        vm.image.eq_ignore_ascii_case(&resolve(&self.spec["vm_os_id"], &self.latest))
            && vm.password == password
            && vm.custom_data.as_deref() == self.spec["custom_data"].as_str()
    }
}

impl Goal {
    /// Whether a VM has all that the spec gives to a VM itself.
    pub(super) fn is_met_by(&self, vm: &VmTruth) -> bool {
        self.was_born_right(vm) && vm.size.as_deref() == Some(self.size())
    }

    /// Whether both give a VM the same image, secrets and size.
    pub(super) fn builds_like(&self, other: &Self) -> bool {
        let image = |goal: &Self| resolve(&goal.spec["vm_os_id"], &goal.latest);
        image(self) == image(other)
            && ["admin_password", "custom_data", "vm_size"]
                .iter()
                .all(|key| self.spec[key] == other.spec[key])
    }
}
