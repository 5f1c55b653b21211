//! Writes to a group's resources: the intent before each, and its outcome.
//!
//! Azure's own state says whether a write is still wanted. So a call is remembered only to avoid a second one while
//! it may be running, and to give up in the end.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::{DesiredResources, Inventory, Live, ResourceKey, ResourceKind, printable};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::plan::{GroupPlan, Task, TaskAction, versions_of};
use super::{Converging, fail, vm_id};
use crate::deployment::{Backoff, Context, ModelsOf, Observations, PhaseResult, Read, Transition};
use crate::ports::{ArmError, ErrorClass, GroupSnapshot, ResourceWrite, Write};
use crate::rollout::{Failure, InstancePhase, Progress};
use crate::run::{
    Activity, FailureStreak, LONGEST_OPERATION, LONGEST_OUTAGE, OperationState, PortError, Stop, Waiting,
    retry_at,
};

/// The latest call for one resource. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ResourceCall {
    pub verb: Verb,
    pub machine: Option<u32>,
    /// How often in a row this call has been made.
    tries: u32,
    /// When the first of those tries was made.
    since: Timestamp,
    sent_at: Timestamp,
    /// `None` once a listing has shown what the call did.
    #[serde(rename = "watch")]
    pub operation: Option<OperationState>,
    #[serde(rename = "setback")]
    retry: Option<RetryState>,
    /// Whether this is the call that took its VM out of service.
    #[serde(rename = "opens_turn")]
    starts_vm: bool,
    was_refused: bool,
}

/// Why a call that had no effect is not made again at once.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "setback", rename_all = "snake_case")]
enum RetryState {
    #[serde(rename = "pause")]
    BackingOff(Backoff),
    /// Until a person sends `resume`.
    GivenUp,
}

impl ResourceCall {
    /// The backoff that the call is waiting out, if it is.
    pub fn backoff(&self, now: Timestamp) -> Option<&Backoff> {
        match &self.retry {
            Some(RetryState::BackingOff(backoff)) if now < backoff.until => Some(backoff),
            _ => None,
        }
    }

    pub fn may_repeat(&self, now: Timestamp) -> bool {
        self.backoff(now).is_none() && !matches!(self.retry, Some(RetryState::GivenUp))
    }

    pub fn activity(&self) -> Activity {
        match self.verb {
            _ if matches!(self.operation, Some(OperationState::Lost { .. })) => Activity::LostCall,
            Verb::Create => Activity::Create,
            Verb::Tag => Activity::Tag,
            Verb::Update => Activity::Update,
            Verb::Delete => Activity::Delete,
            Verb::Deallocate => Activity::Deallocate,
            Verb::Start => Activity::Start,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub(super) enum Verb {
    Create,
    Tag,
    Update,
    Delete,
    Deallocate,
    Start,
}

impl Verb {
    pub fn of(action: &TaskAction) -> Self {
        match action {
            TaskAction::Create => Self::Create,
            TaskAction::Tag(_) => Self::Tag,
            TaskAction::Update(_) => Self::Update,
            TaskAction::Delete(_) => Self::Delete,
            TaskAction::Deallocate => Self::Deallocate,
            TaskAction::Start => Self::Start,
        }
    }
}

impl Converging {
    /// Records the intent for a task, with all that must be known if the call lands and the worker dies.
    pub(super) fn call(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        planned: &GroupPlan,
        task: &Task,
    ) -> PhaseResult {
        let (key, inventory) = (&task.key, &observed.group()?.inventory);
        let os_disk = free_os_disk(planned, key, inventory);
        let write = match &task.action {
            TaskAction::Create => {
                let Some(body) = create_body(cx, observed, planned, task, os_disk.as_ref())? else {
                    let reason = format!("the stored model does not have {key}");
                    return Ok(Transition::Stop(Stop::Failed(reason)));
                };
                ResourceWrite::Create(body)
            }
            TaskAction::Tag(update) | TaskAction::Update(update) => {
                let etag = inventory.get(key).and_then(Live::etag);
                ResourceWrite::Update(update.clone(), etag.map(str::to_owned))
            }
            TaskAction::Delete(_) => ResourceWrite::Delete,
            TaskAction::Deallocate => ResourceWrite::Deallocate,
            TaskAction::Start => ResourceWrite::Start,
        };

        if let Some(number) = task.machine {
            let machine = cx.set.group.get_or_insert_default().machine(number);
            match &task.action {
                TaskAction::Create if key.kind == ResourceKind::Vm => {
                    machine.made_from.clone_from(&cx.set.applied);
                    machine.is_unverified = true;
                    machine.is_deallocated_by_us = false;
                    machine.is_retrying_update = false;
                    machine.pending_replacement.get_or_insert_default().os_disk = os_disk;
                    self.made.insert(number);
                }
                TaskAction::Update(_) if key.kind == ResourceKind::Vm => {
                    let slot = planned.slots.get(number as usize);
                    machine.is_retrying_update |= slot.is_some_and(|slot| slot.has_failed_update);
                }
                TaskAction::Delete(Some(replacement)) => {
                    machine.pending_replacement = Some(replacement.clone());
                }
                TaskAction::Deallocate => machine.is_deallocated_by_us = true,
                _ => {}
            }
            machine.is_unverified |= task.disturbs && planned.vm(task.machine).is_some();
        }
        let mut starts_vm = false;
        if task.disturbs
            && let Some(vm) = planned.member(task.machine).map(vm_id)
        {
            starts_vm = self.progress().phase(&vm) != Some(&InstancePhase::Working);
            self.roll.progress.start(&vm, InstancePhase::Working);
        }
        let verb = Verb::of(&task.action);
        let last_try = self.calls.get(key).filter(|last| last.verb == verb);
        let call = ResourceCall {
            verb,
            machine: task.machine,
            tries: last_try.map_or(0, |last| last.tries) + 1,
            since: last_try.map_or(cx.now, |last| last.since),
            sent_at: cx.now,
            operation: Some(OperationState::Intended),
            retry: None,
            starts_vm,
            was_refused: false,
        };
        self.calls.insert(key.clone(), call);
        Ok(Transition::Call(Write::Resource(key.clone(), Box::new(write))))
    }

    fn intended_call(&mut self) -> Option<&mut ResourceCall> {
        self.calls.values_mut().find(|call| call.operation == Some(OperationState::Intended))
    }

    /// An intent that is found in the checkpoint belongs to a worker that died, before or after sending the call.
    pub(super) fn record_lost_intent(&mut self) {
        if let Some(call) = self.intended_call() {
            call.operation = Some(OperationState::Lost { since: call.sent_at });
        }
    }

    /// Records the reply to the call that was last intended.
    pub fn record(&mut self, cx: &mut Context<'_>, reply: Result<OperationState, &PortError>) {
        let Some(call) = self.intended_call() else { return };
        call.was_refused = reply.is_err();
        let error = reply.as_ref().err().copied();
        call.operation =
            Some(reply.unwrap_or_else(|error| OperationState::Ended { error: error.azure().cloned() }));
        match error {
            Some(PortError::Azure(error)) if is_throttling(error) => cx.wait_out_throttling(error),
            Some(PortError::Azure(_)) | None => {}
            Some(error) => self.roll.progress.stop(Stop::from_error("a write", error)),
        }
    }

    /// Only its operation can say that an update which was tried again has worked. The next plan depends on that.
    pub(super) fn note_successful_updates(&self, cx: &mut Context<'_>) {
        for (key, call) in &self.calls {
            if (key.kind, call.verb) == (ResourceKind::Vm, Verb::Update)
                && let (Some(number), Some(OperationState::Ended { error: None })) =
                    (call.machine, &call.operation)
                && !call.was_refused
            {
                cx.set.group.get_or_insert_default().machine(number).is_retrying_update = false;
            }
        }
    }

    /// Closes each call whose effect this listing must show, and decides whether to retry where it shows none.
    pub(super) fn review_calls(&mut self, cx: &Context<'_>, planned: &GroupPlan, snapshot: &GroupSnapshot) {
        use OperationState::{Ended, Intended, Lost, Polling, Unpollable};
        let wanted: BTreeSet<_> = planned.work().map(|task| (&task.key, Verb::of(&task.action))).collect();
        for (key, call) in &mut self.calls {
            let is_still_wanted = wanted.contains(&(key, call.verb));
            // A write to a VM that has failed can land and still end with that failure. That must not stand in the
            // way of the VM's replacement.
            let has_served_its_purpose = match call.verb {
                Verb::Tag => !is_still_wanted,
                Verb::Update => wanted.contains(&(key, Verb::Delete)),
                Verb::Create | Verb::Delete | Verb::Deallocate | Verb::Start => false,
            };
            let error = match &call.operation {
                Some(Polling { .. }) if cx.has_passed(call.sent_at, LONGEST_OPERATION) => {
                    let late =
                        format!("it has not ended in {}", humantime::format_duration(LONGEST_OPERATION));
                    Some(ArmError::new(ErrorClass::Permanent, "Timeout", late))
                }
                None | Some(Polling { .. } | Intended) => continue,
                // These take no etag. Even if somebody else has done the same, one that came late would undo our next.
                Some(Lost { since })
                    if matches!(call.verb, Verb::Delete | Verb::Deallocate | Verb::Start)
                        && !cx.has_passed(*since, cx.poll.grace_period()) =>
                {
                    continue;
                }
                Some(Lost { since } | Unpollable { since })
                    if is_still_wanted && !cx.has_passed(*since, cx.poll.grace_period()) =>
                {
                    continue;
                }
                Some(Ended { .. }) if !call.was_refused && has_served_its_purpose => None,
                Some(Ended { error: Some(error) }) => Some(error.clone()),
                _ if is_still_wanted && !planned.busy.contains_key(key) => {
                    Some(ArmError::new(ErrorClass::Conflict, "NoEffect", "nothing shows that Azure did it"))
                }
                _ => None,
            };
            call.operation = None;
            let (Some(error), vm) = (error, planned.member(call.machine)) else { continue };
            // A VM that its first call has not taken out of service must ask the budget again.
            let serves =
                |vm| snapshot.machines.get(vm).is_some_and(|it| it.judged_by(cx.rollout.health).is_serving());
            if let Some(vm) =
                vm.filter(|vm| call.starts_vm && (call.was_refused || (is_still_wanted && serves(vm))))
            {
                self.roll.progress.set_phase(&vm_id(vm), None);
            }
            retry_or_give_up(cx, &mut self.roll.progress, key, vm, call, error);
        }
    }
}

fn retry_or_give_up(
    cx: &Context<'_>,
    progress: &mut Progress,
    key: &ResourceKey,
    vm: Option<&ResourceKey>,
    call: &mut ResourceCall,
    error: ArmError,
) {
    if is_throttling(&error) {
        call.tries -= 1;
        call.since = cx.now;
        return;
    }
    let doing = format!("the call to {} {}", call.verb, printable(&key.name));
    let failures = FailureStreak { count: call.tries, since: call.since };
    if !failures.is_hopeless(error.class, LONGEST_OUTAGE, cx.now) {
        let until = retry_at(cx.now, error.retry_after, cx.poll.backoff(call.tries));
        let waiting = Waiting::Retry { doing, error: error.code };
        call.retry = Some(RetryState::BackingOff(Backoff::new(until, &waiting)));
        return;
    }
    call.retry = Some(RetryState::GivenUp);
    let is_working_on = |vm| progress.phase(&vm_id(vm)) == Some(&InstancePhase::Working);
    match vm.filter(|vm| is_working_on(vm) || (*vm == key && !call.was_refused)) {
        Some(vm) => fail(progress, cx.rollout, vm, &Failure::ResourceCall { doing, error }),
        None => progress.stop(Stop::from_error(&doing, &error.into())),
    }
}

/// The network provider also answers 429 when one resource is locked, with the code `RetryableError…`:
/// <https://github.com/MicrosoftDocs/azure-docs/blob/main/articles/azure-resource-manager/management/request-limits-and-throttling.md>
fn is_throttling(error: &ArmError) -> bool {
    error.is_throttling() && !error.code.starts_with("RetryableError")
}

/// The Terraform module's name for a new VM's OS disk, with a number added if a disk that was kept has that name.
fn free_os_disk(planned: &GroupPlan, vm: &ResourceKey, inventory: &Inventory) -> Option<ResourceKey> {
    let usual = planned.wanted.as_ref()?.get(vm)?.os_disk_name()?;
    let numbered = (2..=inventory.resources.len() + 1).map(|count| format!("{usual}_{count}"));
    let names = [usual.to_owned()].into_iter().chain(numbered);
    names.map(|name| ResourceKey::new(ResourceKind::Disk, name)).find(|key| inventory.get(key).is_none())
}

fn create_body(
    cx: &Context<'_>,
    observed: &Observations,
    planned: &GroupPlan,
    task: &Task,
    os_disk: Option<&ResourceKey>,
) -> Result<Option<Value>, Read> {
    let Some(run) = cx.set.applied.clone() else { return Ok(None) };
    let models =
        observed.models(ModelsOf { run, pinned: true, previous: Vec::new(), image: None, vm_count: None })?;
    let (inventory, owner) = (&observed.group()?.inventory, observed.owner()?);
    let with_secrets = || DesiredResources::new(cx.id, &models.plain, inventory, &planned.storage);
    let Some(resource) = planned.to_send.get_or_init(with_secrets).get(&task.key) else { return Ok(None) };
    let number = if task.key.kind == ResourceKind::Vm { task.machine } else { None };
    let pending = number.and_then(|number| cx.terms().machine(number)?.pending_replacement.as_ref());
    let carried_over = pending.and_then(|pending| pending.carried_over.as_ref());
    let carried_over = carried_over.map(|settings| settings.without_deleted(inventory, cx.id));
    let os_disk = os_disk.map(|disk| disk.name.as_str());
    let previous = versions_of(&planned.previous, &task.key);
    Ok(Some(resource.create_body(owner, os_disk, carried_over.as_ref(), &previous)))
}
