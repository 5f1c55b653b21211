//! Finds the writes that a group still needs, afresh from each listing. Runs, dry runs and drift checks share this.

mod delete;
mod upsert;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use rollset_spec::{
    DesiredResources, Disruption, Inventory, Live, Model, Plan, PlanSummary, Resource, ResourceKey,
    ScaleSetId, Update, keep_attachments, printable,
};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::deployment::{GroupState, PendingReplacement, VmRecord};
use crate::run::RunId;
use crate::secrets::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum GroupPurpose {
    Apply,
    /// Apply the spec, and take over the resources that rollset does not own.
    Adopt,
    Delete,
    Release,
}

/// Everything that a group's plan depends on.
pub(super) struct PlanInputs<'a> {
    pub id: &'a ScaleSetId,
    pub purpose: GroupPurpose,
    /// Whether the run is a rollback. Nobody has sent its model anew, so the model's consent to delete data disks is
    /// void.
    pub is_undoing: bool,
    pub owner: &'a str,
    pub inventory: &'a Inventory,
    pub group_state: Option<&'a GroupState>,
    /// The wanted model. For a deletion or a release, this is the model that was last applied.
    pub wanted: Option<&'a Model<Digest>>,
    /// The earlier models that rollset may have written to the resources.
    pub previous: &'a [Model<Digest>],
    pub stored_models: BTreeMap<&'a RunId, &'a Model<Digest>>,
    /// The numbers of the VMs that the run has created.
    pub made: &'a BTreeSet<u32>,
    /// Whether the VM of this number must be replaced, even though its changes need only this disruption.
    pub must_replace: &'a dyn Fn(u32, Disruption) -> bool,
}

/// The next write for one resource.
pub(super) struct Task {
    pub key: ResourceKey,
    pub machine: Option<u32>,
    pub action: TaskAction,
    /// The task waits until these resources have no task, no call in flight and no operation running.
    pub needs: Vec<ResourceKey>,
    /// Whether the write may take its VM out of service, and so must wait for the rollout to start that VM.
    pub disturbs: bool,
}

impl Task {
    fn new(key: &ResourceKey, machine: Option<u32>, action: TaskAction) -> Self {
        Self { key: key.clone(), machine, action, needs: Vec::new(), disturbs: false }
    }
}

pub(super) enum TaskAction {
    Create,
    Tag(Update),
    Update(Update),
    /// A VM's deletion carries the record of what the VM leaves behind.
    Delete(Option<PendingReplacement>),
    Deallocate,
    Start,
}

/// One of the VMs that are wanted.
pub(super) struct VmSlot {
    pub number: u32,
    pub vm: ResourceKey,
    /// The disruption that bringing the VM up to date would cause.
    pub cost: Disruption,
    /// Whether the VM exists and, as far as is known, has the wanted password and custom data.
    pub has_secrets: bool,
    /// Whether the VM may lack a change that Azure shows it to have.
    pub has_failed_update: bool,
}

pub(super) struct GroupPlan {
    pub plan: Plan,
    pub tasks: BTreeMap<ResourceKey, Task>,
    /// A start for each VM that rollset has deallocated, to be made once the VM needs no other write.
    pub starts: Vec<Task>,
    pub slots: Vec<VmSlot>,
    /// The VMs that a smaller count takes out of the group, by number.
    pub leaving: BTreeMap<u32, ResourceKey>,
    /// The group's resources that Azure is working on, for us or for anybody.
    pub busy: BTreeMap<ResourceKey, Option<u32>>,
    pub adopts: bool,
    pub storage: ResourceKey,
    pub wanted: Option<DesiredResources<Digest>>,
    pub previous: Vec<DesiredResources<Digest>>,
    /// `wanted` with its secrets in plain text, built only when the first resource is to be created.
    pub to_send: OnceLock<DesiredResources<SecretString>>,
}

/// Builds a [`GroupPlan`].
struct Planner<'a> {
    inputs: &'a PlanInputs<'a>,
    wanted: Option<&'a DesiredResources<Digest>>,
    previous: &'a [DesiredResources<Digest>],
    storage: &'a ResourceKey,
    summary: PlanSummary,
    tasks: BTreeMap<ResourceKey, Task>,
    busy: BTreeMap<ResourceKey, Option<u32>>,
    /// The resources that have the group's names and lack this store's owner tag.
    foreign: Vec<ResourceKey>,
    starts: Vec<Task>,
    slots: Vec<VmSlot>,
    leaving: BTreeMap<u32, ResourceKey>,
}

impl GroupPlan {
    pub fn new(inputs: &PlanInputs<'_>) -> Self {
        let PlanInputs { id, inventory, purpose, .. } = *inputs;
        let known_storage = inputs.group_state.and_then(|group| group.storage.clone());
        let storage = known_storage.unwrap_or_else(|| inventory.storage_of(id));
        let resources_of = |model: &Model<Digest>| DesiredResources::new(id, model, inventory, &storage);
        let wanted = inputs.wanted.map(resources_of);
        // A rollback takes the data disks that its model lacks for somebody else's, and so leaves them attached.
        let previous = inputs.previous.iter().map(|model| match inputs.wanted {
            Some(wanted) if inputs.is_undoing => resources_of(&model.clone().with_data_disks_of(wanted)),
            _ => resources_of(model),
        });
        let previous: Vec<_> = previous.collect();
        let mut planner = Planner {
            inputs,
            wanted: wanted.as_ref(),
            previous: &previous,
            storage: &storage,
            summary: PlanSummary::new(id),
            tasks: BTreeMap::new(),
            busy: BTreeMap::new(),
            foreign: Vec::new(),
            starts: Vec::new(),
            slots: Vec::new(),
            leaving: BTreeMap::new(),
        };
        let mut to_create = None;
        match (purpose, &wanted) {
            (GroupPurpose::Release, _) => planner.release(),
            (GroupPurpose::Apply | GroupPurpose::Adopt, Some(group)) => {
                planner.upsert(group);
                if group.resources().all(|resource| inventory.get(&resource.key).is_none()) {
                    to_create = Some(group);
                }
            }
            _ => planner.delete_unwanted(None),
        }

        let Planner { mut summary, tasks, busy, foreign, starts, slots, leaving, .. } = planner;
        let adopts = purpose == GroupPurpose::Adopt && !foreign.is_empty();
        if let (Some(first), GroupPurpose::Apply) = (foreign.first(), purpose) {
            summary.refuse(not_ours(first, foreign.len()));
        }
        let plan = summary.plan(to_create);
        Self {
            plan,
            tasks,
            starts,
            slots,
            leaving,
            busy,
            adopts,
            storage,
            wanted,
            previous,
            to_send: OnceLock::new(),
        }
    }

    /// The group's storage account, if it exists, is wanted, or may yet come of an earlier write.
    pub fn storage_in_use(&self, inventory: &Inventory) -> Option<&ResourceKey> {
        let is_asked_for =
            self.wanted.iter().chain(&self.previous).any(|group| group.get(&self.storage).is_some());
        (is_asked_for || inventory.get(&self.storage).is_some()).then_some(&self.storage)
    }

    /// The VM of this number, if it is one that is wanted. A shared resource has no number.
    pub fn vm(&self, number: Option<u32>) -> Option<&ResourceKey> {
        self.slots.get(number? as usize).map(|slot| &slot.vm)
    }

    /// The VM of this number, if the rollout decides when it may be taken down.
    pub fn member(&self, number: Option<u32>) -> Option<&ResourceKey> {
        self.vm(number).or_else(|| self.leaving.get(&number?))
    }

    /// Every write that is wanted, whether or not it can be made yet.
    pub fn work(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().chain(&self.starts)
    }
}

/// The earlier versions of a resource that rollset may have written.
pub(super) fn versions_of<'a>(
    models: &'a [DesiredResources<Digest>],
    key: &ResourceKey,
) -> Vec<&'a Resource<Digest>> {
    models.iter().filter_map(|group| group.get(key)).collect()
}

fn not_ours(first: &ResourceKey, count: usize) -> String {
    let others = match count {
        0 | 1 => String::new(),
        _ => format!(", and nor do {} more of the group's resources", count - 1),
    };
    format!(
        "{} does not belong to this rollset store{others}; to take them over, apply the group's spec with `adopt: true`",
        printable(&first.to_string())
    )
}

impl<'a> Planner<'a> {
    /// Plans the deletion of a deleted VM's OS disk, if the disk was meant to be deleted with the VM.
    fn stray_os_disk(&mut self, number: u32) -> Option<ResourceKey> {
        let disk = self.vm_record(Some(number))?.pending_replacement.as_ref()?.os_disk.as_ref()?;
        self.find(disk, Some(number))?;
        self.summary.delete(disk, Some(number));
        self.add(disk, Some(number), TaskAction::Delete(None));
        Some(disk.clone())
    }

    /// The live resource, if it exists. One that Azure is working on is recorded as busy.
    fn find(&mut self, key: &ResourceKey, machine: Option<u32>) -> Option<&'a Live> {
        let live = self.inputs.inventory.get(key)?;
        if live.busy_with().is_some() {
            self.busy.insert(key.clone(), machine);
        }
        Some(live)
    }

    fn vm_record(&self, machine: Option<u32>) -> Option<&'a VmRecord> {
        self.inputs.group_state?.machines.get(&machine?)
    }

    /// Makes `action` the resource's next write, in place of any other. The caller adds what the task must wait for.
    fn add(&mut self, key: &ResourceKey, machine: Option<u32>, action: TaskAction) -> &mut Task {
        self.tasks.entry(key.clone()).insert_entry(Task::new(key, machine, action)).into_mut()
    }

    fn is_ours(&self, live: &Live) -> bool {
        live.owner() == Some(self.inputs.owner)
    }
}

/// The next write towards deleting a VM. A VM's `deleteOption`s can delete its disks and NICs with it, so any such
/// option is first set to `Detach`:
/// <https://learn.microsoft.com/en-us/dotnet/api/azure.resourcemanager.compute.models.virtualmachineosdisk.deleteoption>
fn removal_of(vm: &Live, pending_replacement: PendingReplacement) -> TaskAction {
    keep_attachments(vm).map_or(TaskAction::Delete(Some(pending_replacement)), TaskAction::Update)
}
