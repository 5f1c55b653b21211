//! A run on a group of plain VMs: bringing it to its model, or deleting it.
//!
//! The run keeps no list of steps. At each poll, `plan` compares the group's resources with the spec and finds the
//! writes that are missing, and `schedule` makes each one that waits for no other. So a crash, a failure or a new
//! request leaves nothing to undo. A write that may take a VM out of service also waits until the rollout, which
//! is the same one that scale sets use, starts that VM.

pub(crate) mod begin;
mod calls;
mod plan;
pub(crate) mod preview;
mod rules;
mod schedule;
mod vms;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Disruption, HealthSource, ResourceKey, ResourceKind, Rollout, printable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::calls::{ResourceCall, Verb};
use self::plan::{GroupPlan, GroupPurpose};
use self::vms::Vm;
use super::{Context, FinalListing, Observations, PhaseResult, Read, TargetRecord, Transition, success};
use crate::ports::{GroupSnapshot, InstanceId, VmId, abridge};
use crate::rollout::{Failure, Progress};
use crate::run::{OperationState, Outputs, SetHealth, Stop, Waiting};

/// Each listing reads every VM by itself, so a group with more VMs than this is polled less often.
const VMS_A_POLL: usize = 50;

/// The phase in which all the work on a group is done. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Converging {
    purpose: GroupPurpose,
    roll: GroupRollout,
    calls: BTreeMap<ResourceKey, ResourceCall>,
    /// The numbers of the VMs that this run has created, none of which it will replace.
    made: BTreeSet<u32>,
    /// The numbers of the new VMs that wait until the change has been tried.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    held: BTreeSet<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct GroupRollout {
    #[serde(flatten)]
    progress: Progress,
    /// Format 1 gives a group's rollout the members of a scale set's too. A group never reads them.
    #[serde(flatten)]
    unused: Value,
}

/// Planning a group is too costly to repeat before each of many calls, so a step plans once for each listing.
#[derive(Default)]
pub(crate) struct GroupPlanCache {
    /// The plan with which the run began. It must serve for the first writes, since the model that it was made
    /// from is not in the store until the step commits.
    initial: Option<GroupPlan>,
    reviewed: Option<GroupPlan>,
}

/// A VM keeps its name through a replacement, and not its `vmId`, so the rollout knows it by its name.
fn vm_id(vm: &ResourceKey) -> VmId {
    VmId::new(&vm.name)
}

impl Converging {
    fn new(cx: &Context<'_>, purpose: GroupPurpose, held: BTreeSet<u32>) -> Self {
        let unused = json!({
            "kind": "uniform", "guard": "a01aec3f142dec31", "flights": [], "flown": 0,
            "missing": [], "doubted": [], "wound_down": false, "one_by_one": false,
        });
        let roll = GroupRollout { progress: Progress::new(HealthSource::None, cx.rollout, cx.now), unused };
        Self { purpose, roll, calls: BTreeMap::new(), made: BTreeSet::new(), held }
    }

    pub fn progress(&self) -> &Progress {
        &self.roll.progress
    }

    pub fn progress_mut(&mut self) -> &mut Progress {
        &mut self.roll.progress
    }

    pub fn is_idle(&self) -> bool {
        self.progress().is_idle() && self.open_calls().next().is_none()
    }

    pub fn resume(&mut self, retries_failed: bool) {
        self.roll.progress.resume(retries_failed);
        if retries_failed {
            self.calls.retain(|_, call| call.operation.is_some());
        }
    }

    fn open_calls(&self) -> impl Iterator<Item = (&ResourceKey, &ResourceCall)> {
        self.calls.iter().filter(|(_, call)| call.operation.is_some())
    }

    fn has_call_ended(&self) -> bool {
        self.calls.values().any(|call| call.operation.as_ref().is_some_and(OperationState::has_ended))
    }

    pub fn advance(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
        plans: &mut GroupPlanCache,
    ) -> PhaseResult {
        self.record_lost_intent();
        observed.poll(self.calls.values_mut().filter_map(|call| call.operation.as_mut()), cx.poll, cx.now)?;
        let has_news = self.open_calls().next().is_none() || self.has_call_ended();
        if observed.group.is_none() && !has_news && cx.now < self.progress().next_poll_at {
            return Ok(self.wait(cx, cx.record.last_wait()));
        }
        let planned = self.list(cx, observed, plans)?;
        let transition = self.schedule(cx, observed, planned)?;
        // A call that ended at once has made room for more, which only a fresh listing can show.
        if !matches!(transition, Transition::Call(_)) && self.has_call_ended() {
            observed.forget_azure();
            return Err(self.next_listing());
        }
        Ok(transition)
    }

    /// A listing can lag behind a creation, so what has just been created is asked for by name.
    fn next_listing(&self) -> Read {
        let created = self.calls.iter().filter(|(_, call)| call.verb == Verb::Create);
        Read::Group(created.map(|(key, _)| key.clone()).collect())
    }

    /// Lists the group's resources, and returns the plan that follows from them.
    fn list<'p>(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
        plans: &'p mut GroupPlanCache,
    ) -> Result<&'p GroupPlan, Read> {
        if !observed.group.as_ref().ok_or_else(|| self.next_listing())?.is_reviewed {
            self.note_successful_updates(cx);
            let planned = match plans.initial.take() {
                Some(initial) => initial,
                None => cx.terms().plan_from_store(self.purpose, &self.made, observed)?,
            };
            if let Some(listing) = &mut observed.group {
                listing.is_reviewed = true;
                self.review(cx, &planned, &listing.snapshot);
            }
            plans.reviewed = Some(planned);
        }
        plans.reviewed.as_ref().ok_or_else(|| self.next_listing())
    }

    fn review(&mut self, cx: &mut Context<'_>, planned: &GroupPlan, snapshot: &GroupSnapshot) {
        let polls = u32::try_from(planned.slots.len().div_ceil(VMS_A_POLL)).unwrap_or(u32::MAX).max(1);
        self.roll.progress.next_poll_at = after(cx.now, cx.poll.interval.saturating_mul(polls));
        self.review_calls(cx, planned, snapshot);
        self.forget_finished(cx.set, planned, snapshot);
        if !planned.plan.refusals.is_empty() {
            let cause = planned.plan.refusals.join("; ");
            self.roll.progress.stop(Stop::Halted(format!("the group has changed under the run: {cause}")));
        }
        for slot in planned.slots.iter().filter(|slot| slot.cost == Disruption::Replace) {
            if self.made.contains(&slot.number) && !self.open_calls().any(|(key, _)| *key == slot.vm) {
                fail(&mut self.roll.progress, cx.rollout, &slot.vm, &Failure::NotAsCreated);
            }
        }
        if let Some(wanted) = &planned.wanted {
            let group = wanted.outputs(&snapshot.inventory);
            cx.set.outputs = Outputs { id: Some(cx.id.clone()), group, ..Outputs::default() };
        }
    }

    /// Forgets the calls and replacements that the listing shows to be over.
    fn forget_finished(&mut self, set: &mut TargetRecord, planned: &GroupPlan, snapshot: &GroupSnapshot) {
        let is_listed = |key: &ResourceKey| {
            snapshot.inventory.get(key).is_some()
                && (key.kind == ResourceKind::Storage || !snapshot.unlisted.contains(key))
        };
        let wanted: BTreeSet<_> = planned.work().map(|task| &task.key).collect();
        self.calls.retain(|key, call| {
            call.operation.is_some() || wanted.contains(key) || (call.verb == Verb::Create && !is_listed(key))
        });
        let busy = self.busy_machines(planned);
        set.group.get_or_insert_default().machines.retain(|number, machine| {
            let Some(vm) = planned.vm(Some(*number)) else {
                return busy.contains(number) || planned.work().any(|task| task.machine == Some(*number));
            };
            if !busy.contains(number)
                && let Some(instance) = snapshot.machines.get(vm)
            {
                machine.pending_replacement = None;
                machine.is_deallocated_by_us &= instance.is_stopped();
            }
            true
        });
    }

    /// The numbers of the VMs that have a call in flight or an operation running, on themselves or their resources.
    fn busy_machines(&self, planned: &GroupPlan) -> BTreeSet<u32> {
        let called = self.open_calls().filter_map(|(_, call)| call.machine);
        called.chain(planned.busy.values().flatten().copied()).collect()
    }

    /// Ends the run on its final listing, which was taken after the last call ended.
    fn succeed(&self, cx: &mut Context<'_>, planned: &GroupPlan, vms: &[Vm]) -> Stop {
        if matches!(self.purpose, GroupPurpose::Delete | GroupPurpose::Release) {
            let health = (self.purpose == GroupPurpose::Delete).then(|| SetHealth::deleted(cx.now));
            *cx.set = TargetRecord { health, ..TargetRecord::default() };
        } else if planned.tasks.is_empty() {
            cx.set.unconfirmed_writes.clear();
        }
        let blocked =
            planned.tasks.values().filter(|task| !task.disturbs && task.key.kind != ResourceKind::Vm);
        let blocked: Vec<_> = blocked.map(|task| &task.key.name).collect();
        if !blocked.is_empty() {
            let warning = format!("waiting for a VM that failed or was skipped: {}", abridge(&blocked));
            cx.record.warn(printable(&warning));
        }
        let instances = vms.iter().map(|vm| &vm.instance).collect();
        let with_goal = vms.iter().filter(|vm| !vm.lacks_change).map(|vm| &vm.instance).collect();
        let (passed, has_changed) = (self.progress().passed(), !self.progress().only_verifies());
        success::conclude(cx, FinalListing { instances, with_goal, passed, has_changed })
    }

    /// Waits until the next listing, poll or retry, whichever is first.
    fn wait(&self, cx: &Context<'_>, waiting: Waiting) -> Transition {
        let polls = self.calls.values().filter_map(|call| call.operation.as_ref()?.next_poll());
        let retries = self.calls.values().filter_map(|call| Some(call.backoff(cx.now)?.until));
        Transition::Wait(waiting, polls.chain(retries).fold(self.progress().next_poll_at, Timestamp::min))
    }
}

fn fail(progress: &mut Progress, rules: &Rollout, vm: &ResourceKey, failure: &Failure) {
    progress.fail(&vm_id(vm), &InstanceId(vm.name.clone()), failure);
    progress.stop_if_too_many_failed(rules);
}
