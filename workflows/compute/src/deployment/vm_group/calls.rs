//! Writes to a group's resources: the intent before each, and what came of it.
//!
//! Azure's own state says whether a write is still wanted, so a call is remembered only to keep from making
//! another while it may be at work, and to give up in the end.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{DesiredResources, Inventory, Live, ResourceKey, ResourceKind, printable};
use serde::{Deserialize, Serialize};

use super::plan::{GroupPlan, Task, TaskAction, earlier};
use super::{Converging, vm_id};
use crate::deployment::context::{Context, LONGEST_OUTAGE, MAX_CONFLICTS, Stop, Transition};
use crate::deployment::observations::{ModelsOf, Observations, Read};
use crate::ports::{ArmError, ErrorClass, ResourceWrite, Write};
use crate::run::{LONGEST_OPERATION, OperationState};

/// The latest call for one resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ResourceCall {
    pub verb: Verb,
    pub machine: Option<u32>,
    /// How often in a row this has been asked for, and since when.
    tries: u32,
    since: Timestamp,
    sent_at: Timestamp,
    /// `None` once a look at Azure has been taken that shows what it did.
    #[serde(rename = "watch")]
    pub operation: Option<OperationState>,
    #[serde(rename = "setback")]
    pub retry: Option<RetryState>,
    /// It is the one that took its VM out of service.
    #[serde(rename = "opens_turn")]
    starts_vm: bool,
    was_refused: bool,
}

/// Why a call that came to nothing is not simply made again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "setback", rename_all = "snake_case")]
pub(crate) enum RetryState {
    Pause {
        until: Timestamp,
        waiting_for: String,
    },
    /// Until a person says `resume`.
    GivenUp,
}

impl ResourceCall {
    /// When it may be made again and what that waits for, if that is still to come.
    pub fn pause(&self, now: Timestamp) -> Option<(Timestamp, &str)> {
        match &self.retry {
            Some(RetryState::Pause { until, waiting_for }) if now < *until => Some((*until, waiting_for)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verb {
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
            TaskAction::Stop => Self::Deallocate,
            TaskAction::Start => Self::Start,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Tag => "tag",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Deallocate => "deallocate",
            Self::Start => "start",
        }
    }
}

impl Converging {
    /// Records the intent for a task, with all that must be known if the call lands and we die.
    pub(crate) fn call(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        group_plan: &GroupPlan,
        task: &Task,
    ) -> Result<Transition, Read> {
        let (key, inventory) = (&task.key, &observed.group()?.inventory);
        let etag = inventory.get(key).and_then(Live::etag).map(str::to_owned);
        let os_disk = free_os_disk(group_plan, key, inventory);
        let write = match &task.action {
            TaskAction::Create => match creation(cx, observed, group_plan, task, os_disk.as_ref())? {
                Some(body) => ResourceWrite::Create(body),
                None => {
                    return Ok(Transition::Stop(Stop::Failed(format!(
                        "the stored model does not have {key}"
                    ))));
                }
            },
            TaskAction::Tag(update) | TaskAction::Update(update) => {
                ResourceWrite::Update(update.clone(), etag)
            }
            TaskAction::Delete(_) => ResourceWrite::Delete,
            TaskAction::Stop => ResourceWrite::Deallocate,
            TaskAction::Start => ResourceWrite::Start,
        };

        let mut starts_vm = false;
        if let Some(number) = task.machine {
            let machine = cx.set.group.get_or_insert_default().machine(number);
            match &task.action {
                TaskAction::Create if key.kind == ResourceKind::Vm => {
                    (machine.made_from, machine.is_unverified) = (cx.set.applied.clone(), true);
                    (
                        machine.pending_replacement.get_or_insert_default().os_disk,
                        machine.is_deallocated_by_us,
                    ) = (os_disk, false);
                    self.made.insert(number);
                }
                TaskAction::Delete(Some(pending_replacement)) => {
                    machine.pending_replacement = Some(pending_replacement.clone())
                }
                TaskAction::Stop => machine.is_deallocated_by_us = true,
                _ => {}
            }
            machine.is_unverified |= task.disturbs;
            starts_vm =
                task.disturbs && group_plan.vm(number).is_some_and(|vm| self.roll.open_turn(vm_id(vm)));
        }
        let verb = Verb::of(&task.action);
        let last = self.calls.get(key).filter(|last| last.verb == verb);
        let call = ResourceCall {
            verb,
            machine: task.machine,
            tries: last.map_or(0, |last| last.tries) + 1,
            since: last.map_or(cx.now, |last| last.since),
            sent_at: cx.now,
            operation: Some(OperationState::Intended),
            retry: None,
            starts_vm,
            was_refused: false,
        };
        self.calls.insert(key.clone(), call);
        Ok(Transition::Call(Write::Resource(key.clone(), Box::new(write))))
    }

    /// Notes what came of the call that was last intended. With no outcome, its sender has died.
    pub(crate) fn record(
        &mut self,
        cx: &mut Context<'_>,
        operation: Option<Result<OperationState, &ArmError>>,
    ) {
        let Some(call) =
            self.calls.values_mut().find(|call| call.operation == Some(OperationState::Intended))
        else {
            return;
        };
        call.operation = Some(match operation {
            None => OperationState::Lost { since: call.sent_at },
            Some(Ok(operation)) => operation,
            Some(Err(refusal)) => {
                call.was_refused = true;
                if is_throttling(refusal) {
                    // It never gives up on being told to wait.
                    drop(cx.back_off("a write", refusal));
                }
                OperationState::Ended { error: Some(refusal.clone()) }
            }
        });
    }

    /// Closes each call whose work a fresh look must show, and says when to try again where it shows none.
    pub(crate) fn review_calls(&mut self, cx: &Context<'_>, group_plan: &GroupPlan) {
        let wanted: BTreeSet<_> = group_plan.work().map(|task| (&task.key, Verb::of(&task.action))).collect();
        for (key, call) in &mut self.calls {
            let is_undone = wanted.contains(&(key, call.verb));
            // A write to a VM that has failed can land and still end with that failure. It must not stand in the
            // way of the VM's replacement.
            let has_served_its_purpose = match call.verb {
                Verb::Tag => !is_undone,
                Verb::Update => wanted.contains(&(key, Verb::Delete)),
                Verb::Create | Verb::Delete | Verb::Deallocate | Verb::Start => false,
            };
            let error = match &call.operation {
                Some(OperationState::Polling { .. }) if cx.has_passed(call.sent_at, LONGEST_OPERATION) => {
                    let late =
                        format!("it has not ended in {}", humantime::format_duration(LONGEST_OPERATION));
                    Some(ArmError::new(ErrorClass::Permanent, "Timeout", late))
                }
                None | Some(OperationState::Polling { .. } | OperationState::Intended) => continue,
                Some(OperationState::Lost { since } | OperationState::Unpollable { since })
                    if is_undone && !cx.has_passed(*since, cx.pace.evidence()) =>
                {
                    continue;
                }
                Some(OperationState::Ended { .. }) if !call.was_refused && has_served_its_purpose => None,
                Some(OperationState::Ended { error: Some(error) }) => Some(error.clone()),
                _ if is_undone && !group_plan.busy.contains_key(key) => {
                    Some(ArmError::new(ErrorClass::Conflict, "NoEffect", "nothing shows that Azure did it"))
                }
                _ => None,
            };
            call.operation = None;
            let Some(error) = error else { continue };

            let vm = call.machine.and_then(|number| group_plan.vm(number));
            if let Some(vm) = vm.filter(|_| call.was_refused && call.starts_vm) {
                self.roll.withdraw_turn(&vm_id(vm));
            }
            let is_hopeless = match error.class {
                _ if is_throttling(&error) => {
                    (call.tries, call.since) = (call.tries - 1, cx.now);
                    continue;
                }
                ErrorClass::Permanent => true,
                ErrorClass::Conflict => call.tries >= MAX_CONFLICTS,
                ErrorClass::Retry | ErrorClass::OutcomeUnknown => cx.has_passed(call.since, LONGEST_OUTAGE),
            };
            let doing = format!("the call to {} {}", call.verb.word(), printable(&key.name));
            if !is_hopeless {
                let wait = error
                    .retry_after
                    .filter(|wait| !wait.is_zero())
                    .unwrap_or(cx.pace.backoff(call.tries - 1));
                let waiting_for = format!("another try at {doing}, after {}", error.code);
                call.retry = Some(RetryState::Pause { until: after(cx.now, wait), waiting_for });
                continue;
            }
            let is_harmed =
                |vm: &&ResourceKey| self.roll.is_working_on(&vm_id(vm)) || (*vm == key && !call.was_refused);
            match vm.filter(is_harmed) {
                Some(vm) => {
                    self.roll.fail_turn(cx, vm_id(vm), &vm.name, format!("{doing} failed with {error}"));
                }
                None => self.roll.stop(Stop::from_error(&doing, &error)),
            }
            call.retry = Some(RetryState::GivenUp);
        }
    }
}

/// The network provider says `RetryableError` with the same status, of one locked resource.
fn is_throttling(error: &ArmError) -> bool {
    error.is_throttling() && !error.code.starts_with("RetryableError")
}

/// The module's name for a new VM's OS disk, or the next to it if a disk that was kept has that.
fn free_os_disk(group_plan: &GroupPlan, vm: &ResourceKey, inventory: &Inventory) -> Option<ResourceKey> {
    let usual = group_plan.wanted.as_ref()?.get(vm)?.os_disk_name()?;
    let others = (2..=inventory.resources.len() + 1).map(|count| format!("{usual}_{count}"));
    let mut keys =
        [usual.to_owned()].into_iter().chain(others).map(|name| ResourceKey::new(ResourceKind::Disk, name));
    keys.find(|key| inventory.get(key).is_none())
}

fn creation(
    cx: &Context<'_>,
    observed: &Observations,
    group_plan: &GroupPlan,
    task: &Task,
    os_disk: Option<&ResourceKey>,
) -> Result<Option<serde_json::Value>, Read> {
    let Some(run) = cx.set.applied.clone() else { return Ok(None) };
    let models = observed.models(ModelsOf { run, pinned: true, previous: Vec::new(), image: None })?;
    let (inventory, owner) = (&observed.group()?.inventory, observed.owner()?);
    let group = group_plan
        .to_send
        .get_or_init(|| DesiredResources::new(cx.id, &models.plain, inventory, &group_plan.storage));
    let machine = task.machine.filter(|_| task.key.kind == ResourceKind::Vm);
    let pending_replacement =
        machine.and_then(|number| cx.set.group.as_ref()?.machines.get(&number)?.pending_replacement.as_ref());
    Ok(group.get(&task.key).map(|resource| {
        let name = os_disk.map(|disk| disk.name.as_str());
        let carried_over =
            pending_replacement.and_then(|it| Some(it.carried_over.as_ref()?.still_in(inventory, cx.id)));
        resource.create_body(owner, name, carried_over.as_ref(), &earlier(&group_plan.previous, &task.key))
    }))
}
