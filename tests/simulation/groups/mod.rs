//! Groups of plain VMs: at every step, under seeded faults, and from stored checkpoints.

mod crashes;
mod failed_resize;
mod formats;
mod mixes;
mod scenarios;

use rollset_simulator::{Change, Intervention, ResourceKind, Settings, StandaloneTruth};
use serde_json::{Value, json};

use crate::set::{self, PROVIDERS, SUBSCRIPTION};
use crate::world::{Setup, TestTarget, World};

const LARGER: &str = "Standard_D4s_v5";

/// VMs made from this version of the image have a defect.
const BAD_IMAGE: u32 = 9;

/// The group that the tests ask for.
#[derive(Clone, Debug)]
struct Group {
    spec: Value,
    rollout: Value,
}

impl Group {
    /// Each VM has a data disk, the first has a public IP, and disks go with their VMs.
    fn of(machines: u64) -> Self {
        let spec = json!({
            "vm_hostname": "web",
            "resource_group_name": "prod",
            "vnet_subnet_id": format!("{PROVIDERS}/Microsoft.Network/virtualNetworks/net/subnets/web"),
            "nb_instances": machines,
            "nb_public_ip": 1,
            "nb_data_disk": 1,
            "data_disk_size_gb": 32,
            "vm_size": "Standard_D2s_v5",
            "vm_os_id": set::image(0),
            "enable_ssh_key": false,
            "admin_password": set::password(0),
            "custom_data": set::custom_data(0),
            "delete_os_disk_on_termination": true,
            "delete_data_disks_on_termination": true,
            "tags": { "release": "0" },
        });
        Self {
            spec,
            rollout: json!({ "max_disruption": "replace", "health": "running", "health_timeout": "2m" }),
        }
    }

    fn with(&self, input: &str, value: impl Into<Value>) -> Self {
        let mut changed = self.clone();
        changed.spec[input] = value.into();
        changed
    }

    fn with_image(&self, version: u32) -> Self {
        self.with("vm_os_id", set::image(version))
    }

    /// `null` takes the key out.
    fn with_rule(&self, key: &str, value: impl Into<Value>) -> Self {
        let mut changed = self.clone();
        changed.rollout[key] = value.into();
        changed.rollout.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        changed
    }

    fn apply(&self) -> Value {
        json!({
            "type": "virtual_machine_group",
            "subscription_id": SUBSCRIPTION,
            "spec": self.spec,
            "rollout": self.rollout,
        })
    }

    fn delete(&self) -> Value {
        json!({ "action": "delete", "target": self.id(), "confirm": "web" })
    }
}

impl TestTarget for Group {
    fn id(&self) -> String {
        format!("{PROVIDERS}/Rollset/virtualMachineGroups/web")
    }

    /// A stored run knows its resources by the names that the spec gives them.
    fn names(&self, _: &World) -> Vec<String> {
        Vec::new()
    }

    /// With no spread, each write that is taken again finds the ones before it finished.
    fn setup(&self) -> Setup {
        let mut setup = Setup::default();
        setup.azure.timing.spread = 0.0;
        setup
    }
}

/// Polling a group is slow to simulate. A faster Azure removes only the polls that find nothing new.
fn fast() -> Setup {
    Setup { azure: Settings::recorded().at_speed(8.0), ..Setup::default() }
}

fn id_of(kind: ResourceKind, name: &str) -> String {
    format!("{PROVIDERS}/{}/{name}", kind.arm_type())
}

impl World {
    fn resources(&self) -> StandaloneTruth {
        self.state().azure.standalone(self.now())
    }

    fn make(&self, group: &Group) {
        self.succeed(&group.apply());
    }

    /// How often rollset has done this to each of the first two VMs.
    fn done_to_vms(&self, change: Change) -> [usize; 2] {
        let writes = self.resources().writes;
        let done =
            |vm| writes.iter().filter(|it| it.name == vm && it.change == change && !it.by_outsider).count();
        ["web-vmLinux-0", "web-vmLinux-1"].map(done)
    }

    fn until_a_vm_gets(&self, change: Change) {
        self.until("a write to a VM", || self.done_to_vms(change) != [0, 0]);
    }

    /// Has somebody else attach a disk of their own, and tell Azure to delete it with the VM.
    fn attach_foreign_disk(&self, vm: &str, name: &str) {
        let Some(vm) = self.resources().resource(vm).filter(|it| it.kind == ResourceKind::Vm).cloned() else {
            return;
        };
        let id = id_of(ResourceKind::Disk, name);
        let properties = json!({ "diskSizeGB": 8, "creationData": { "createOption": "Empty" } });
        let body = json!({ "location": "westeurope", "properties": properties });
        let mut disks = vm.body["properties"]["storageProfile"]["dataDisks"].as_array().unwrap().clone();
        disks.push(json!({ "lun": 40, "createOption": "Attach", "deleteOption": "Delete", "managedDisk": { "id": id } }));
        let patch = json!({ "properties": { "storageProfile": { "dataDisks": disks } } });
        self.intervene(Intervention::PutResource { id, body });
        self.try_to_intervene(Intervention::ChangeResource { id: vm.id, patch });
    }
}
