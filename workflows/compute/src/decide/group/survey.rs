//! What is left to do for a group, worked out afresh from each look at Azure. `plan`, drift and runs share this.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rollset_spec::{
    DesiredResources, Disruption, Inventory, Live, Model, Plan, PlanSummary, Resource, ResourceKey,
    ScaleSetId, Update, keep_attachments, printable,
};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::memory::{Machine, Memory, Vacancy};
use crate::RunId;
use crate::secrets::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Purpose {
    Apply,
    /// The same, taking over what belongs to others.
    Adopt,
    Delete,
    Release,
}

/// All that a survey goes by.
pub(super) struct Brief<'a> {
    pub id: &'a ScaleSetId,
    pub purpose: Purpose,
    /// Nobody asked for this very model, so its consent to delete data disks does not hold.
    pub is_undoing: bool,
    pub owner: &'a str,
    pub inventory: &'a Inventory,
    pub memory: Option<&'a Memory>,
    /// For a deletion or release, the last that was wanted.
    pub wanted: Option<&'a Model<Digest>>,
    /// The models that the resources may have from us.
    pub previous: &'a [Model<Digest>],
    pub setups: BTreeMap<&'a RunId, &'a Model<Digest>>,
    /// Whether the VM of this number is to be replaced, though what it lacks would cost only this.
    pub condemns: &'a dyn Fn(u32, Disruption) -> bool,
}

/// The next write for one resource.
pub(super) struct Task {
    pub part: ResourceKey,
    pub machine: Option<u32>,
    pub action: Action,
    /// It waits until these have no task, no call in flight and no operation running.
    pub needs: Vec<ResourceKey>,
    /// It may take its VM out of service, so it waits for that VM's turn.
    pub disturbs: bool,
}

pub(super) enum Action {
    Create,
    Tag(Update),
    Update(Update),
    /// For a VM, with what it leaves behind.
    Delete(Option<Vacancy>),
    Stop,
    Start,
}

/// One of the VMs that are wanted.
pub(super) struct Place {
    pub number: u32,
    pub vm: ResourceKey,
    /// What bringing it up to date would disrupt.
    pub cost: Disruption,
    /// It exists, and has the wanted password and custom data as far as is known.
    pub has_setup: bool,
}

pub(crate) struct Survey {
    pub(super) plan: Plan,
    pub(super) tasks: BTreeMap<ResourceKey, Task>,
    /// The VMs that we have deallocated. Each is started once nothing else is to be done for it.
    pub(super) starts: Vec<Task>,
    pub(super) places: Vec<Place>,
    /// The group's resources that Azure is working on, for us or for anybody.
    pub(super) busy: BTreeMap<ResourceKey, Option<u32>>,
    pub(super) adopts: bool,
    pub(super) storage: ResourceKey,
    pub(super) wanted: Option<DesiredResources<Digest>>,
    pub(super) previous: Vec<DesiredResources<Digest>>,
    /// `wanted` with its secrets, drawn when the first resource is to be created.
    pub(super) to_send: OnceLock<DesiredResources<SecretString>>,
}

/// A survey in the making.
pub(super) struct Surveyor<'a> {
    pub brief: &'a Brief<'a>,
    pub wanted: Option<&'a DesiredResources<Digest>>,
    pub previous: &'a [DesiredResources<Digest>],
    pub storage: &'a ResourceKey,
    pub summary: PlanSummary,
    pub tasks: BTreeMap<ResourceKey, Task>,
    pub busy: BTreeMap<ResourceKey, Option<u32>>,
    /// What goes by the group's names and is not ours.
    pub foreign: Vec<ResourceKey>,
    pub starts: Vec<Task>,
    pub places: Vec<Place>,
}

impl Survey {
    pub(super) fn take(brief: &Brief<'_>) -> Self {
        let Brief { id, inventory, purpose, .. } = *brief;
        let storage =
            brief.memory.and_then(|it| it.storage.clone()).unwrap_or_else(|| inventory.storage_of(id));
        let draw = |model| DesiredResources::new(id, model, inventory, &storage);
        let (wanted, previous): (_, Vec<_>) =
            (brief.wanted.map(draw), brief.previous.iter().map(draw).collect());
        let mut surveyor = Surveyor {
            brief,
            wanted: wanted.as_ref(),
            previous: &previous,
            storage: &storage,
            summary: PlanSummary::new(id),
            tasks: BTreeMap::new(),
            busy: BTreeMap::new(),
            foreign: Vec::new(),
            starts: Vec::new(),
            places: Vec::new(),
        };
        let shaped = wanted.as_ref().filter(|_| matches!(purpose, Purpose::Apply | Purpose::Adopt));
        match (purpose, shaped) {
            (Purpose::Release, _) => surveyor.release(),
            (_, Some(group)) => surveyor.shape(group),
            (_, None) => surveyor.clear(None),
        }

        let Surveyor { mut summary, tasks, busy, foreign, starts, places, .. } = surveyor;
        let adopts = purpose == Purpose::Adopt && !foreign.is_empty();
        if let (Some(first), Purpose::Apply) = (foreign.first(), purpose) {
            summary.refuse(not_ours(first, foreign.len()));
        }
        let is_new =
            |group: &&DesiredResources<Digest>| group.resources().all(|it| inventory.get(&it.part).is_none());
        let plan = summary.plan(shaped.filter(is_new));
        Self {
            plan,
            tasks,
            starts,
            places,
            busy,
            adopts,
            storage,
            wanted,
            previous,
            to_send: OnceLock::new(),
        }
    }

    /// Every write that is wanted, whether or not it can be made yet.
    pub(super) fn work(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().chain(&self.starts)
    }
}

/// The versions of a resource that Azure may have from us.
pub(super) fn earlier<'a>(
    previous: &'a [DesiredResources<Digest>],
    part: &ResourceKey,
) -> Vec<&'a Resource<Digest>> {
    previous.iter().filter_map(|group| group.get(part)).collect()
}

pub(super) fn not_ours(first: &ResourceKey, count: usize) -> String {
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

impl<'a> Surveyor<'a> {
    /// Has the OS disk of a VM that is gone deleted, if it was to go with it.
    pub(super) fn stray_os_disk(&mut self, number: u32) -> Option<ResourceKey> {
        let disk = self.remembered(Some(number))?.vacancy.as_ref()?.os_disk.as_ref()?;
        self.look_at(disk, Some(number))?;
        self.summary.delete(disk, Some(number));
        self.add(disk, Some(number), Action::Delete(None), Vec::new());
        Some(disk.clone())
    }

    pub(super) fn look_at(&mut self, part: &ResourceKey, machine: Option<u32>) -> Option<&'a Live> {
        let live = self.brief.inventory.get(part)?;
        if live.busy_with().is_some() {
            self.busy.insert(part.clone(), machine);
        }
        Some(live)
    }

    pub(super) fn remembered(&self, machine: Option<u32>) -> Option<&'a Machine> {
        self.brief.memory?.machines.get(&machine?)
    }

    pub(super) fn add(
        &mut self,
        part: &ResourceKey,
        machine: Option<u32>,
        action: Action,
        needs: Vec<ResourceKey>,
    ) {
        self.tasks.insert(part.clone(), Task { part: part.clone(), machine, action, needs, disturbs: false });
    }

    pub(super) fn add_disturbing(
        &mut self,
        part: &ResourceKey,
        machine: Option<u32>,
        action: Action,
        needs: Vec<ResourceKey>,
    ) {
        self.tasks.insert(part.clone(), Task { part: part.clone(), machine, action, needs, disturbs: true });
    }
}

/// The next step towards a VM's being gone. Azure must first be told to leave its disks and NICs behind.
pub(super) fn removal_of(vm: &Live, vacancy: Vacancy) -> Action {
    keep_attachments(vm).map_or(Action::Delete(Some(vacancy)), Action::Update)
}
