//! Taking the instances of a `Manual` set to the goal: the canary first, then a sliding window.

mod budget;
pub(crate) mod compact_map;
pub(crate) mod counts;
mod describe;
mod drain;
mod member;
pub(crate) mod phase;
mod stages;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthSource, Live, Orchestration};
use serde::{Deserialize, Serialize};

pub(crate) use self::budget::Candidate;
use self::budget::Scheduler;
pub(crate) use self::counts::{InstanceProgress, skip_reason};
pub(crate) use self::describe::weak_health_warning;
pub(crate) use self::member::{Member, Pacing};
pub(crate) use self::phase::{Effect, Evidence, InstancePhase};
pub(crate) use self::stages::Gate;
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::ledger::Need;
use crate::deployment::observations::{Observations, Read};
use crate::deployment::scale_set::{list, model_fingerprint};
use crate::deployment::state::Hold;
use crate::ports::{Instance, InstanceAction, InstanceId, VmId, name_some};
use crate::run::OperationState;

/// Each call in flight keeps a polling URL of up to 4 KB in the checkpoint. Instances that become ready
/// while there is no room share the next call.
pub(crate) const MAX_CALLS_IN_FLIGHT: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Roll {
    pub kind: Orchestration,
    pub health: HealthSource,
    /// The model as the roll found it, or `None` once somebody else has changed it.
    #[serde(rename = "guard")]
    pub model_fingerprint: Option<String>,
    /// The instances that this run has started.
    #[serde(with = "crate::rollout::compact_map")]
    #[serde(rename = "turns")]
    pub phases: BTreeMap<VmId, InstancePhase>,
    #[serde(rename = "flights")]
    pub calls: Vec<BatchCall>,
    #[serde(rename = "flown")]
    pub call_count: u32,
    pub gate: Gate,
    /// When to list the instances next.
    #[serde(rename = "look_at")]
    pub next_poll_at: Timestamp,
    /// Those that the last listing lacked for the first time.
    pub missing: BTreeSet<VmId>,
    pub gone: usize,
    /// Those that have been updated again because the first success showed no effect.
    #[serde(rename = "doubted")]
    pub updated_twice: BTreeSet<VmId>,
    pub blocked_since: Option<Timestamp>,
    /// Once set, nothing new is started, and the run stops when what is under way has ended.
    pub stopping: Option<Stop>,
    pub wound_down: bool,
    /// Azure has refused this Flexible set's own `reimage`, so each VM is asked by itself.
    pub one_by_one: bool,
}

/// One call for some instances. Their turns name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BatchCall {
    pub number: u32,
    pub step: InstanceAction,
    pub sent_at: Timestamp,
    #[serde(rename = "watch")]
    pub operation: OperationState,
}

impl Roll {
    pub(crate) fn new(live: &Live, now: Timestamp) -> Self {
        Self {
            kind: live.orchestration(),
            health: live.health_source(),
            model_fingerprint: Some(model_fingerprint::fingerprint(live)),
            phases: BTreeMap::new(),
            calls: Vec::new(),
            call_count: 0,
            gate: Gate::Canary,
            next_poll_at: now,
            missing: BTreeSet::new(),
            gone: 0,
            updated_twice: BTreeSet::new(),
            blocked_since: None,
            stopping: None,
            wound_down: false,
            one_by_one: false,
        }
    }

    /// Whether no instance is under way.
    pub(crate) fn is_still(&self) -> bool {
        !self.phases.values().any(InstancePhase::is_under_way)
    }

    /// Asks a stopped roll to see its calls to their end. Says no if it has none, or has been asked before.
    pub(crate) fn wind_down(&mut self, stop: Stop) -> bool {
        self.stopping.get_or_insert(stop);
        !self.calls.is_empty() && !std::mem::replace(&mut self.wound_down, true)
    }

    /// Whether a halted roll can be taken up where it stopped. If its model has changed, it must be planned anew.
    pub(crate) fn can_go_on(&self) -> bool {
        self.model_fingerprint.is_some() || !self.is_still()
    }

    /// Takes a halted roll up again. The ledger still says what each failed instance needs.
    pub(crate) fn try_again(&mut self, forgives: bool) {
        (self.stopping, self.blocked_since, self.wound_down) = (None, None, false);
        self.phases.retain(|_, phase| !(forgives && matches!(phase, InstancePhase::Failed { .. })));
        self.gate.restart();
    }

    pub(crate) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
    ) -> Result<Transition, Read> {
        if let Some(sent_at) = self
            .calls
            .last()
            .filter(|call| call.operation == OperationState::Intended)
            .map(|call| call.sent_at)
        {
            self.record(cx, observed, Ok(OperationState::Lost { since: sent_at }));
        }
        // After a long absence, calls may have come and gone unseen, and asking first saves a second listing.
        let was_away = observed.instances.is_none() && cx.has_passed(self.next_poll_at, cx.pace.evidence());
        for call in self.calls.iter_mut().filter(|_| was_away) {
            call.operation.refresh(observed, cx.pace, cx.now)?;
        }
        // Listings have the scarcest allowance, so a step that was woken early goes without.
        let has_news = self.calls.is_empty()
            || self.calls.iter().any(|call| matches!(call.operation, OperationState::Ended { .. }));
        if observed.instances.is_none() && !has_news && cx.now < self.next_poll_at {
            return Ok(self.wait(cx.record.waiting_for.clone().unwrap_or_else(|| "Azure".to_owned())));
        }
        let instances = observed.instances.as_mut().ok_or(Read::Instances(self.kind))?;
        if !std::mem::replace(&mut observed.digested, true) {
            self.next_poll_at = after(cx.now, cx.pace.poll);
            self.review(cx, instances);
            self.stop_on_failure(cx);
            observed.discounted = list::discount_old_readings(cx, instances);
        }
        self.ask_what_listing_leaves_open(cx, observed)?;
        let (observed, instances) = (&*observed, observed.instances(self.kind)?);
        self.give_up_what_is_not_wanted(cx);
        self.hear_drains(cx, observed, instances)?;
        self.count(cx, instances);

        let candidates = self.candidates(cx, instances);
        let waiting: Vec<_> = candidates.iter().map(|candidate| candidate.instance).collect();
        let starts = self.starts(cx, !waiting.is_empty());
        let chosen = self.window(cx, observed, instances, *starts.as_ref().unwrap_or(&0)).choose(candidates);
        let fresh =
            chosen.iter().filter(|candidate| self.kind == Orchestration::Flexible && !candidate.is_under_way);
        let unvetted: Vec<_> = fresh
            .map(|candidate| candidate.instance.vm_id.clone())
            .filter(|vm| !observed.vetted.contains(vm))
            .collect();
        if !unvetted.is_empty() {
            return Err(Read::Protection(unvetted));
        } else if let Some(then) = self.start_drains(cx, &chosen, instances) {
            return Ok(then);
        } else if !chosen.is_empty() && self.calls.len() < MAX_CALLS_IN_FLIGHT {
            return self.call(cx, observed, &chosen, instances);
        } else if let Some(what) = self.describe_work(instances) {
            self.blocked_since = None;
            return Ok(self.wait(what));
        }

        // Nothing is in flight, and nothing can be started.
        if self.stopping.is_some() || cx.hold.is_some() {
            self.phases.retain(|_, phase| !phase.is_under_way());
            self.count(cx, instances);
            return Ok(self.stopping.clone().map_or(Transition::Settled, Transition::Stop));
        }
        Ok(match starts {
            Err(held) => {
                self.blocked_since = None;
                held
            }
            Ok(_) if !waiting.is_empty() => self.blocked(cx, instances, &waiting),
            Ok(_) if !self.missing.is_empty() => {
                self.wait("a second listing, to be sure that an instance is gone".to_owned())
            }
            Ok(_) => self
                .check_model_unchanged(observed.set()?)
                .map_or_else(Transition::Stop, |()| succeed(cx, instances)),
        })
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = (&InstanceId, &str)> {
        self.phases.values().filter_map(|phase| match phase {
            InstancePhase::Failed { id, reason } => Some((id, reason.as_str())),
            _ => None,
        })
    }

    pub(crate) fn stop_on_failure(&mut self, cx: &Context<'_>) {
        let Some((_, reason)) = self.failures().nth(cx.rollout.max_failed) else { return };
        let failed = name_some(self.failures().map(|(id, _)| id));
        let stop = Stop::Unhealthy(format!("{failed} failed: {}", reason.trim_end_matches('.')));
        self.stopping.get_or_insert(stop);
    }

    /// Calls in flight are always seen to their end. What else is finished depends on why the roll is stopping.
    pub(crate) fn give_up_what_is_not_wanted(&mut self, cx: &Context<'_>) {
        let is_stopping = self.stopping.is_some() || cx.hold.is_some();
        self.phases.retain(|_, phase| match phase {
            InstancePhase::Draining { .. } | InstancePhase::Drained => !is_stopping,
            InstancePhase::Recovering { .. } => !matches!(cx.hold, Some(Hold::Cancel(_))),
            // There is no sense in reimaging to a model that is about to be withdrawn.
            InstancePhase::Due { .. } => !matches!(cx.hold, Some(Hold::Cancel(Some(_)))),
            InstancePhase::Called { .. }
            | InstancePhase::Working
            | InstancePhase::Done
            | InstancePhase::Failed { .. }
            | InstancePhase::Skipped { .. } => true,
        });
    }

    pub(crate) fn candidates<'a>(&self, cx: &Context<'_>, instances: &'a [Instance]) -> Vec<Candidate<'a>> {
        let ledger = &cx.set.ledger;
        let candidate =
            |instance: &'a Instance| match (self.phases.get(&instance.vm_id), ledger.need(instance)) {
                (Some(&InstancePhase::Due { step, .. }), _) => {
                    Some(Candidate { instance, step, is_under_way: true })
                }
                (phase @ (None | Some(InstancePhase::Drained)), Some(need @ Need::Action(step)))
                    if skip_reason(instance, need, ledger, cx.rollout).is_none() =>
                {
                    Some(Candidate { instance, step, is_under_way: phase.is_some() })
                }
                _ => None,
            };
        instances.iter().filter_map(candidate).collect()
    }

    pub(crate) fn window<'a>(
        &self,
        cx: &Context<'_>,
        observed: &'a Observations,
        instances: &'a [Instance],
        starts: usize,
    ) -> Scheduler<'a> {
        let phase = |instance: &Instance| self.phases.get(&instance.vm_id);
        let in_service = instances.iter().filter(|instance| !instance.is_stopped());
        let idle_and_down = in_service
            .clone()
            .filter(|instance| instance.is_down() && !phase(instance).is_some_and(InstancePhase::holds_slot));
        let out = self.phases.values().filter(|phase| phase.holds_slot()).count() + idle_and_down.count();
        let under_way =
            instances.iter().filter(|instance| phase(instance).is_some_and(InstancePhase::is_under_way));
        let budget = cx.rollout.max_unavailable.of(in_service.count());
        Scheduler {
            free_slots: budget.saturating_sub(out),
            spared: (out > budget).then_some(&observed.discounted),
            starts,
            zones: under_way.map(|instance| instance.zone.as_deref()).collect(),
        }
    }

    pub(crate) fn check_model_unchanged(&mut self, live: Option<&Live>) -> Result<(), Stop> {
        let live =
            live.ok_or_else(|| Stop::Failed("the scale set was deleted during the roll".to_owned()))?;
        self.model_fingerprint
            .take_if(|model_fingerprint| *model_fingerprint != model_fingerprint::fingerprint(live));
        let changed =
            "somebody else changed the model during the roll. See what they changed, then `resume`.";
        self.model_fingerprint.as_ref().map(drop).ok_or_else(|| Stop::Halted(changed.to_owned()))
    }

    pub(crate) fn wait(&self, what: String) -> Transition {
        Transition::Wait { what, until: self.next_poll_at }
    }
}

/// The listing in hand is the final one: taken after the last call ended, and showing nothing left to do.
fn succeed(cx: &mut Context<'_>, instances: &[Instance]) -> Transition {
    let ledger = &cx.set.ledger;
    let is_falsely_stale = |instance: &&Instance| {
        instance.is_stale() && ledger.knows(instance) && ledger.need(instance).is_none()
    };
    let falsely_stale: Vec<_> =
        instances.iter().filter(is_falsely_stale).map(|instance| &instance.id).collect();
    if !falsely_stale.is_empty() {
        cx.record.warn(format!(
            "Azure still shows {} as lacking the latest model, though there is nothing left to change",
            name_some(falsely_stale)
        ));
    }
    let down: Vec<_> =
        instances.iter().filter(|instance| instance.has_failed()).map(|instance| &instance.id).collect();
    if !down.is_empty() {
        cx.record.warn(format!("Azure shows {} as failed", name_some(down)));
    }
    cx.set.ledger.close(instances, cx.set.applied.is_some());
    Transition::Stop(Stop::Succeeded)
}
