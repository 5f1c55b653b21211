//! A group's bodies against Azure's OpenAPI documents, which do not cover disks or storage accounts.

use std::collections::{BTreeMap, BTreeSet};

use rollset_spec::{
    CarriedOver, DesiredResources, Inventory, Live, ResourceKey, ResourceKind, Update, keep_attachments,
};
use secrecy::SecretString;
use serde_json::Value;

use crate::files_in;
use crate::openapi::Definitions;
use crate::support::{OWNER, model, read, revealed};

const EXAMPLES: [&str; 2] = [
    include_str!("../../../../examples/group-linux.yaml"),
    include_str!("../../../../examples/group-windows.yaml"),
];

struct Documents {
    compute: Definitions,
    network: Definitions,
}

impl Documents {
    fn load() -> Self {
        Self { compute: Definitions::compute(), network: Definitions::network() }
    }

    /// Whether the documents cover the kind.
    fn check(&self, kind: ResourceKind, write: &Update) -> bool {
        let (definitions, put, patch) = match kind {
            ResourceKind::Vm => (&self.compute, "VirtualMachine", "VirtualMachineUpdate"),
            ResourceKind::AvailabilitySet => (&self.compute, "AvailabilitySet", "AvailabilitySetUpdate"),
            ResourceKind::Nic => (&self.network, "NetworkInterface", "TagsObject"),
            ResourceKind::PublicIp => (&self.network, "PublicIPAddress", "TagsObject"),
            ResourceKind::SecurityGroup => (&self.network, "NetworkSecurityGroup", "TagsObject"),
            ResourceKind::Disk | ResourceKind::Storage => return false,
        };
        match write {
            Update::Put(body) => definitions.check_as(put, body),
            Update::Patch(body) => definitions.check_as(patch, body),
        }
        true
    }
}

fn desired(example: &str) -> (DesiredResources<String>, DesiredResources<SecretString>) {
    let (id, model) = (read(example).target, model(example));
    let inventory = Inventory { location: Some("westeurope".to_owned()), resources: BTreeMap::new() };
    let storage = inventory.storage_of(&id);
    (
        DesiredResources::new(&id, &model, &inventory, &storage),
        DesiredResources::new(&id, &revealed(&model), &inventory, &storage),
    )
}

/// Every resource of a group's kinds that a recorded GET returned.
fn recorded() -> Vec<(ResourceKind, Live)> {
    let files = files_in("recordings").into_iter().filter(|path| path.extension().unwrap() == "jsonl");
    let text: String = files.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let exchanges = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let found = exchanges.filter(|exchange| exchange["method"] == "GET").filter_map(|mut exchange| {
        let mut body = exchange["response_body"].take();
        let kind = ResourceKind::ALL.into_iter().find(|kind| body["type"] == kind.arm_type().join("/"))?;
        // Another region is refused, and so is in no write.
        body["location"] = "westeurope".into();
        Some((kind, Live::new(body)))
    });
    found.collect()
}

#[test]
fn create_bodies_are_valid() {
    let (documents, mut kinds) = (Documents::load(), BTreeSet::new());
    for example in EXAMPLES {
        for resource in desired(example).1.resources() {
            let body = resource.create_body::<String>(OWNER, None, None, &[]);
            kinds.extend(documents.check(resource.key.kind, &Update::Put(body)).then_some(resource.key.kind));
        }
    }
    assert_eq!(kinds.len(), 5, "{kinds:?}");
}

#[test]
fn writes_to_recorded_resources_are_valid() {
    let (documents, mut kinds) = (Documents::load(), BTreeSet::new());
    let (group, revealed) = desired(EXAMPLES[0]);
    for (kind, live) in recorded() {
        eprintln!("{}", live.body()["id"]);
        let wanted = group.resources().find(|resource| resource.key.kind == kind).unwrap();
        let diff = wanted.diff(&[], None, &live, OWNER);
        let mut writes = vec![diff.write, diff.tags.unwrap(), rollset_spec::release(&live)];
        if kind == ResourceKind::Vm {
            let vm = revealed.get(&ResourceKey::new(kind, "db-vmLinux-0")).unwrap();
            writes.push(Update::Put(vm.create_body::<String>(
                OWNER,
                None,
                Some(&CarriedOver::of(&live)),
                &[],
            )));
            writes.extend(keep_attachments(&live));
        }
        kinds.extend(writes.iter().all(|write| documents.check(kind, write)).then_some(kind));
    }
    assert_eq!(kinds.len(), 5, "{kinds:?}");
}
