//! What is left to do for a group, worked out afresh from each look at Azure. `plan`, drift and runs share this.

mod delete;
mod upsert;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rollset_spec::{
    DesiredResources, Disruption, Inventory, Live, Model, Plan, PlanSummary, Resource, ResourceKey,
    ScaleSetId, Update, keep_attachments, printable,
};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::deployment::group_state::{GroupState, Machine, PendingReplacement};
use crate::run::RunId;
use crate::secrets::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GroupPurpose {
    Apply,
    /// The same, taking over what belongs to others.
    Adopt,
    Delete,
    Release,
}

/// All that a survey goes by.
pub(crate) struct PlanInputs<'a> {
    pub id: &'a ScaleSetId,
    pub purpose: GroupPurpose,
    /// Nobody asked for this very model, so its consent to delete data disks does not hold.
    pub is_undoing: bool,
    pub owner: &'a str,
    pub inventory: &'a Inventory,
    pub group_state: Option<&'a GroupState>,
    /// For a deletion or release, the last that was wanted.
    pub wanted: Option<&'a Model<Digest>>,
    /// The models that the resources may have from us.
    pub previous: &'a [Model<Digest>],
    pub stored_models: BTreeMap<&'a RunId, &'a Model<Digest>>,
    /// Whether the VM of this number is to be replaced, though what it lacks would cost only this.
    pub must_replace: &'a dyn Fn(u32, Disruption) -> bool,
}

/// The next write for one resource.
pub(crate) struct Task {
    pub key: ResourceKey,
    pub machine: Option<u32>,
    pub action: TaskAction,
    /// It waits until these have no task, no call in flight and no operation running.
    pub needs: Vec<ResourceKey>,
    /// It may take its VM out of service, so it waits for that VM's turn.
    pub disturbs: bool,
}

pub(crate) enum TaskAction {
    Create,
    Tag(Update),
    Update(Update),
    /// For a VM, with what it leaves behind.
    Delete(Option<PendingReplacement>),
    Stop,
    Start,
}

/// One of the VMs that are wanted.
pub(crate) struct VmSlot {
    pub number: u32,
    pub vm: ResourceKey,
    /// What bringing it up to date would disrupt.
    pub cost: Disruption,
    /// It exists, and has the wanted password and custom data as far as is known.
    pub has_secrets: bool,
}

pub(crate) struct GroupPlan {
    pub(crate) plan: Plan,
    pub(crate) tasks: BTreeMap<ResourceKey, Task>,
    /// The VMs that we have deallocated. Each is started once nothing else is to be done for it.
    pub(crate) starts: Vec<Task>,
    pub(crate) slots: Vec<VmSlot>,
    /// The group's resources that Azure is working on, for us or for anybody.
    pub(crate) busy: BTreeMap<ResourceKey, Option<u32>>,
    pub(crate) adopts: bool,
    pub(crate) storage: ResourceKey,
    pub(crate) wanted: Option<DesiredResources<Digest>>,
    pub(crate) previous: Vec<DesiredResources<Digest>>,
    /// `wanted` with its secrets, drawn when the first resource is to be created.
    pub(crate) to_send: OnceLock<DesiredResources<SecretString>>,
}

/// A survey in the making.
pub(crate) struct Planner<'a> {
    pub inputs: &'a PlanInputs<'a>,
    pub wanted: Option<&'a DesiredResources<Digest>>,
    pub previous: &'a [DesiredResources<Digest>],
    pub storage: &'a ResourceKey,
    pub summary: PlanSummary,
    pub tasks: BTreeMap<ResourceKey, Task>,
    pub busy: BTreeMap<ResourceKey, Option<u32>>,
    /// What goes by the group's names and is not ours.
    pub foreign: Vec<ResourceKey>,
    pub starts: Vec<Task>,
    pub slots: Vec<VmSlot>,
}

impl GroupPlan {
    pub(crate) fn new(inputs: &PlanInputs<'_>) -> Self {
        let PlanInputs { id, inventory, purpose, .. } = *inputs;
        let storage =
            inputs.group_state.and_then(|it| it.storage.clone()).unwrap_or_else(|| inventory.storage_of(id));
        let draw = |model| DesiredResources::new(id, model, inventory, &storage);
        let (wanted, previous): (_, Vec<_>) =
            (inputs.wanted.map(draw), inputs.previous.iter().map(draw).collect());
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
        };
        let shaped = wanted.as_ref().filter(|_| matches!(purpose, GroupPurpose::Apply | GroupPurpose::Adopt));
        match (purpose, shaped) {
            (GroupPurpose::Release, _) => planner.release(),
            (_, Some(group)) => planner.upsert(group),
            (_, None) => planner.delete_unwanted(None),
        }

        let Planner { mut summary, tasks, busy, foreign, starts, slots, .. } = planner;
        let adopts = purpose == GroupPurpose::Adopt && !foreign.is_empty();
        if let (Some(first), GroupPurpose::Apply) = (foreign.first(), purpose) {
            summary.refuse(not_ours(first, foreign.len()));
        }
        let is_new =
            |group: &&DesiredResources<Digest>| group.resources().all(|it| inventory.get(&it.key).is_none());
        let plan = summary.plan(shaped.filter(is_new));
        Self { plan, tasks, starts, slots, busy, adopts, storage, wanted, previous, to_send: OnceLock::new() }
    }

    /// The VM of this number, if it is one that is wanted. A shared resource has no number.
    pub fn vm(&self, number: Option<u32>) -> Option<&ResourceKey> {
        self.slots.get(number? as usize).map(|slot| &slot.vm)
    }

    /// Every write that is wanted, whether or not it can be made yet.
    pub(crate) fn work(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().chain(&self.starts)
    }
}

/// The versions of a resource that Azure may have from us.
pub(crate) fn earlier<'a>(
    previous: &'a [DesiredResources<Digest>],
    key: &ResourceKey,
) -> Vec<&'a Resource<Digest>> {
    previous.iter().filter_map(|group| group.get(key)).collect()
}

pub(crate) fn not_ours(first: &ResourceKey, count: usize) -> String {
    let others = if count > 1 {
        format!(", and nor do {} more of the group's resources", count - 1)
    } else {
        String::new()
    };
    format!(
        "{} does not belong to this rollset store{others}; to take them over, apply the group's spec with `adopt: true`",
        printable(&first.to_string())
    )
}

impl<'a> Planner<'a> {
    /// Has the OS disk of a VM that is gone deleted, if it was to go with it.
    pub(crate) fn stray_os_disk(&mut self, number: u32) -> Option<ResourceKey> {
        let disk = self.remembered(Some(number))?.pending_replacement.as_ref()?.os_disk.as_ref()?;
        self.find(disk, Some(number))?;
        self.summary.delete(disk, Some(number));
        self.add(disk, Some(number), TaskAction::Delete(None), Vec::new());
        Some(disk.clone())
    }

    pub(crate) fn find(&mut self, key: &ResourceKey, machine: Option<u32>) -> Option<&'a Live> {
        let live = self.inputs.inventory.get(key)?;
        if live.busy_with().is_some() {
            self.busy.insert(key.clone(), machine);
        }
        Some(live)
    }

    pub(crate) fn remembered(&self, machine: Option<u32>) -> Option<&'a Machine> {
        self.inputs.group_state?.machines.get(&machine?)
    }

    pub(crate) fn add(
        &mut self,
        key: &ResourceKey,
        machine: Option<u32>,
        action: TaskAction,
        needs: Vec<ResourceKey>,
    ) {
        self.tasks.insert(key.clone(), Task { key: key.clone(), machine, action, needs, disturbs: false });
    }

    pub(crate) fn add_disturbing(
        &mut self,
        key: &ResourceKey,
        machine: Option<u32>,
        action: TaskAction,
        needs: Vec<ResourceKey>,
    ) {
        self.tasks.insert(key.clone(), Task { key: key.clone(), machine, action, needs, disturbs: true });
    }
}

/// The next step towards a VM's being gone. Azure must first be told to leave its disks and NICs behind.
pub(crate) fn removal_of(vm: &Live, pending_replacement: PendingReplacement) -> TaskAction {
    keep_attachments(vm).map_or(TaskAction::Delete(Some(pending_replacement)), TaskAction::Update)
}
