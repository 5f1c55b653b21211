//! The module's outputs, in the shapes that `terraform output -json` gives them.

use serde_json::{Map, Value, json};

use super::{DesiredResources, Inventory, ResourceKind, fields};
use crate::catalog::scale_set::{IDENTITY_IDS, IDENTITY_TYPE};
use crate::json;

impl<S> DesiredResources<S> {
    /// The ids, addresses and identities of the group's existing resources.
    pub fn outputs(&self, inventory: &Inventory) -> Map<String, Value> {
        let all = |kind: ResourceKind| {
            let keys = self.resources.keys().filter(move |key| key.kind == kind);
            keys.filter_map(|key| Some((key, key.id_in(&self.id), inventory.get(key)?.body())))
        };
        let ids = |kind| all(kind).map(|(_, id, _)| id).collect::<Vec<_>>();
        let each =
            |kind, read: &dyn Fn(&Value) -> Value| all(kind).map(|(.., body)| read(body)).collect::<Value>();
        let by_vm = |read: &dyn Fn(&Value) -> Value| {
            all(ResourceKind::Vm).map(|(_, id, body)| (id, read(body))).collect::<Value>()
        };
        let names = |kind| all(kind).map(|(key, ..)| key.name.clone()).collect::<Vec<_>>();
        let vms = names(ResourceKind::Vm);
        let (linux, windows) = if self.is_windows() { (Vec::new(), vms) } else { (vms, Vec::new()) };
        let private_address = |nic: &Value| {
            let first = json::items(nic, fields::IP_CONFIGURATIONS.path).first();
            text(first.unwrap_or(&Value::Null), "properties.privateIPAddress")
        };
        let of_each_ip = |path| each(ResourceKind::PublicIp, &|ip| text(ip, path));
        let outputs = [
            ("availability_set_id", ids(ResourceKind::AvailabilitySet).concat().into()),
            ("network_interface_ids", ids(ResourceKind::Nic).into()),
            ("network_interface_private_ip", each(ResourceKind::Nic, &private_address)),
            ("network_security_group_id", ids(ResourceKind::SecurityGroup).concat().into()),
            ("network_security_group_name", names(ResourceKind::SecurityGroup).concat().into()),
            ("public_ip_address", of_each_ip("properties.ipAddress")),
            ("public_ip_dns_name", of_each_ip("properties.dnsSettings.fqdn")),
            ("public_ip_id", ids(ResourceKind::PublicIp).into()),
            ("vm_identity", by_vm(&identities)),
            ("vm_ids", ids(ResourceKind::Vm).into()),
            ("vm_names", json!({ "linux": linux, "windows": windows })),
            ("vm_zones", by_vm(&|vm| json::items(vm, "zones").into())),
        ];
        outputs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

fn text(body: &Value, path: &str) -> Value {
    json::text(body, path).unwrap_or_default().into()
}

fn identities(vm: &Value) -> Value {
    let kind = IDENTITY_TYPE.get(vm).filter(|kind| !IDENTITY_TYPE.is_unset_value(kind));
    let ids = IDENTITY_IDS.get(vm).unwrap_or_else(|| json!([]));
    let block =
        |kind| json!({ "identity_ids": ids, "principal_id": text(vm, "identity.principalId"), "type": kind });
    kind.into_iter().map(block).collect()
}
