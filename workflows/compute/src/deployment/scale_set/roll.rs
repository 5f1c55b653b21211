//! Rolling the instances of a set in `Manual` mode: list them, ask the rollout, and make the calls that it allows.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::{Disruption, HealthSource, Live, Orchestration, Protected, Reimage, Rollout, RolloutMode};
use serde::{Deserialize, Serialize};

use super::grow::Growing;
use super::model_fingerprint;
use super::pace::Forecast;
use super::surge;
use crate::deployment::quorum::surge_size;
use crate::deployment::surge::Surge;
use crate::deployment::{
    Context, FinalListing, InstanceListing, Ledger, Need, Observations, PhaseResult, Presumed, RolloutStep,
    Transition, success,
};
use crate::ports::{Instance, InstanceAction, VmId, name_instances};
use crate::rollout::{
    Availability, Evidence, Inputs, InstancePhase, Member, OtherWork, Progress, SkipReason, Work,
};
use crate::run::{Activity, Job, OperationState, RunState, Stop, Waiting, is_default};

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Roll {
    #[serde(flatten)]
    pub progress: Progress,
    pub(super) kind: Orchestration,
    /// The model as the roll found it, or `None` once somebody else has changed it.
    #[serde(rename = "guard")]
    model_fingerprint: Option<String>,
    /// The same, less the profile's time.
    #[serde(default, rename = "visible")]
    visible_fingerprint: Option<String>,
    #[serde(rename = "flights")]
    pub(super) calls: Vec<BatchCall>,
    #[serde(rename = "flown")]
    pub(super) call_count: u32,
    /// The instances that the last listing lacked for the first time.
    pub(super) missing: BTreeSet<VmId>,
    /// The instances that have been updated a second time, because the first success showed no effect.
    #[serde(rename = "doubted")]
    pub(super) updated_twice: BTreeSet<VmId>,
    /// Whether the roll, after it halted, has had its one extra try at seeing its calls end.
    wound_down: bool,
    /// Azure has refused this Flexible set's own `reimage`, so each VM is reimaged by a call of its own.
    pub(super) one_by_one: bool,
    /// The instances for which an update was lost and showed no effect, so that it may yet land.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) stray_updates: BTreeSet<VmId>,
    /// The set's capacity when it was last read.
    #[serde(default)]
    pub(super) capacity: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) growing: Option<Growing>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) forecast: Forecast,
}

/// One call for some instances, whose phases hold its number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BatchCall {
    pub number: u32,
    #[serde(rename = "step")]
    pub action: InstanceAction,
    pub sent_at: Timestamp,
    #[serde(rename = "watch")]
    pub operation: OperationState,
}

impl Roll {
    pub fn new(cx: &mut Context<'_>, live: &Live) -> Self {
        let source =
            if cx.set.backends.is_some() { HealthSource::LoadBalancer } else { live.health_source() };
        let mut progress = Progress::new(source, cx.rollout, cx.now);
        progress.repair_grace_period = live.repair_grace_period();
        for vm in &cx.progress.passed {
            cx.set.ledger.presume(vm, Presumed::default());
        }
        progress.watch_also(std::mem::take(&mut cx.progress.passed));
        Self {
            progress,
            kind: live.orchestration(),
            model_fingerprint: Some(model_fingerprint::with_profile_time(live)),
            visible_fingerprint: Some(model_fingerprint::visible(live)),
            calls: Vec::new(),
            call_count: 0,
            missing: BTreeSet::new(),
            updated_twice: BTreeSet::new(),
            wound_down: false,
            one_by_one: false,
            stray_updates: BTreeSet::new(),
            capacity: live.capacity(),
            growing: None,
            forecast: Forecast::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.progress.is_idle() && self.growing.is_none()
    }

    pub fn advance(&mut self, cx: &mut Context<'_>, observed: &mut Observations) -> PhaseResult {
        if let Some(&BatchCall { operation: OperationState::Intended, sent_at, .. }) = self.calls.last() {
            // The worker that intended this call died, before or after sending it.
            self.record(cx, observed, Ok(OperationState::Lost { since: sent_at }));
        }
        if let Some(transition) = self.wait_for_growth(cx, observed)? {
            return Ok(transition);
        } else if !self.list(cx, observed)? {
            let is_held = cx.record.state() == RunState::AwaitingApproval;
            return Ok(if is_held { Transition::AwaitApproval } else { self.wait(cx.record.last_wait()) });
        }
        let listing = observed.latest(self.kind)?;
        let transition = if listing.is_partial() {
            self.decide_on_some(cx, observed, listing)
        } else {
            self.decide(cx, observed, listing)
        };
        for vm in self.progress.take_verified() {
            cx.set.ledger.mark_healthy(&vm);
        }
        self.plan_look(cx, &listing.instances, listing.is_partial());
        Ok(match transition? {
            Transition::Wait(waiting, until) if cx.set.listing_pace.is_some() => {
                let next_look = self.progress.next_poll_at;
                Transition::Wait(
                    waiting,
                    if self.progress.is_idle() { until.max(next_look) } else { next_look },
                )
            }
            other => other,
        })
    }

    /// Decides on a whole listing.
    fn decide(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        listing: &InstanceListing,
    ) -> PhaseResult {
        // The rollout is not asked again meanwhile, since it would drop the answers of the extra instances' checks.
        let is_leaving = cx.set.surge.as_ref().is_some_and(Surge::is_leaving);
        if is_leaving
            && self.progress.is_idle()
            && (cx.is_undoing || !self.progress.is_stopping(cx.rollout_inputs()))
        {
            return self.remove_extras(cx, observed);
        }
        let members = self.members(cx, listing);
        // Nothing goes on from a listing that lacks an instance whose health the run depends on.
        let is_evidence = |vm| {
            self.progress.phase(vm).is_some_and(|it| *it == InstancePhase::Done || it.bad_report().is_some())
        };
        // Nor does a surge, since a scale-in would leave fewer extra instances to spare.
        let is_in_doubt = self.missing.iter().any(|vm| is_evidence(vm) || cx.set.surge.is_some());
        let other_work = if is_in_doubt { OtherWork::Blocking } else { OtherWork::None };
        let owed_capacity =
            cx.set.owed_capacity.filter(|_| matches!(cx.request.job, Job::Apply { .. }) && !cx.is_undoing);
        let wanted_extras = wanted_extras(cx, &members);
        let inputs = Inputs {
            holds_growth: owed_capacity.is_some(),
            wants_surge: wanted_extras.is_some(),
            ..cx.rollout_inputs()
        };
        Ok(match cx.next_in_rollout(&mut self.progress, &members, observed, other_work, inputs)? {
            RolloutStep::Start(chosen) if self.has_room_for_call() => {
                self.update_or_reimage(cx, observed, &chosen, &members)?
            }
            RolloutStep::Start(_) => {
                self.wait(self.progress.in_flight(cx.rollout, &members).unwrap_or(Waiting::CallsInFlight))
            }
            RolloutStep::InFlight(waiting) => self.wait(waiting.unwrap_or(Waiting::SecondListing)),
            RolloutStep::Done | RolloutStep::Grow(_) | RolloutStep::Surge if !self.missing.is_empty() => {
                self.wait(Waiting::SecondListing)
            }
            RolloutStep::Surge => match self.check_model_unchanged(observed.set()?, &listing.instances) {
                Ok(live) => surge::add(cx, observed, live, wanted_extras.unwrap_or_default())?,
                Err(halt) => Transition::Stop(halt),
            },
            RolloutStep::Done | RolloutStep::Grow(_) if cx.set.surge.is_some() => {
                self.remove_extras(cx, observed)?
            }
            RolloutStep::Grow(growth) => {
                self.grow(cx, observed, growth, owed_capacity.unwrap_or_default())?
            }
            RolloutStep::Done if let Some(wait) = self.wait_for_additions(cx, &listing.instances) => wait,
            RolloutStep::Done => match self.check_model_unchanged(observed.set()?, &listing.instances) {
                Ok(live) => Transition::Stop(self.succeed(cx, live, &listing.instances)),
                Err(halt) => Transition::Stop(halt),
            },
            // A rollback that cannot finish has no use for extra instances that are down.
            RolloutStep::Other(Transition::Stop(_))
                if cx.is_undoing && !is_leaving && are_extras_down(&members) =>
            {
                self.remove_extras(cx, observed)?
            }
            RolloutStep::Other(transition) => transition,
        })
    }

    /// Decides between two listings, on the instances that have been read one by one.
    fn decide_on_some(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        some: &InstanceListing,
    ) -> PhaseResult {
        let members: Vec<_> = some.instances.iter().map(|instance| self.member(cx, some, instance)).collect();
        let may_call = self.has_room_for_call();
        match cx.next_between_listings(&mut self.progress, &members, observed, may_call)? {
            RolloutStep::Start(chosen) if may_call => self.update_or_reimage(cx, observed, &chosen, &members),
            RolloutStep::Other(transition) => Ok(transition),
            _ => {
                let known = self.progress.phases().filter_map(|(vm, _)| Some((vm, self.forecast.id_of(vm)?)));
                let work = self
                    .progress
                    .describe_work(cx.rollout, known.map(|(vm, id)| (vm, id, self.activity_on(vm))));
                Ok(self.wait(work.unwrap_or(Waiting::Listing)))
            }
        }
    }

    /// The extra instances are not missed once rollset has asked for their deletion.
    fn remove_extras(&mut self, cx: &mut Context<'_>, observed: &Observations) -> PhaseResult {
        // One that has passed its checks, and then needed no call, must not seem to be in flight.
        self.progress.retain(|_, phase| !phase.is_in_progress());
        let transition = surge::remove(cx, observed)?;
        if let (Transition::Call(_), Some(surge)) = (&transition, &cx.set.surge) {
            self.progress.retain(|vm, phase| !(surge.is_deleting(vm) && *phase == InstancePhase::Done));
        }
        Ok(transition)
    }

    fn members<'a>(&self, cx: &Context<'_>, listing: &'a InstanceListing) -> Vec<Member<'a>> {
        let extras = cx.set.surge.iter().flat_map(|surge| surge.spare_in(&listing.instances));
        let extras: BTreeSet<_> = extras.map(|instance| &instance.vm_id).collect();
        let member = |instance: &'a Instance| Member {
            is_extra: extras.contains(&instance.vm_id),
            ..self.member(cx, listing, instance)
        };
        let mut members: Vec<_> = listing.instances.iter().map(member).collect();
        // An extra instance is worth a call only to try the change, or to serve, for the sake of the set's own.
        let is_of_use = members.iter().filter(|it| !it.is_extra).any(|it| match it.work {
            Work::Needed => self.progress.phase(&it.instance.vm_id).is_none(),
            Work::Deferred => cx.is_undoing && it.availability == Availability::Down,
            _ => false,
        });
        let is_begun = |it: &Member<'_>| {
            self.progress.phase(&it.instance.vm_id).is_some_and(InstancePhase::is_in_progress)
        };
        for member in members.iter_mut().filter(|it| it.is_extra && it.work == Work::Needed && !is_begun(it))
        {
            if !is_of_use || (cx.is_undoing && member.availability == Availability::Serving) {
                member.work = Work::Skipped(SkipReason::Extra);
            }
        }
        members
    }

    fn member<'a>(&self, cx: &Context<'_>, listing: &InstanceListing, instance: &'a Instance) -> Member<'a> {
        let (ledger, vm) = (&cx.set.ledger, &instance.vm_id);
        let work = match ledger.need(instance) {
            None => ledger.doubt_to_name(instance, cx.is_undoing).map_or(Work::None, Work::Skipped),
            Some(need) => match skip_reason(instance, need, ledger, cx.rollout) {
                Some(SkipReason::Protected) if cx.rollout.protected == Protected::Wait => Work::Deferred,
                Some(reason) => Work::Skipped(reason),
                None if need == Need::HealthCheck => Work::Deferred,
                None => Work::Needed,
            },
        };
        let call = self.activity_on(vm);
        let availability = Availability::of(instance, listing.outdated_health.contains(vm));
        let is_protection_known = listing.shows_protection(instance, self.kind);
        let is_sick =
            self.progress.phase(vm).is_none() && cx.set.known_good.is_sick(&ledger.sighting(instance));
        let is_unverified = ledger.unverified_after(vm).is_some();
        let lacks_only_image = ledger.owes_only_image(vm)
            && cx.record.changes.iter().all(|it| it.disruption != Disruption::Update);
        Member {
            instance,
            work,
            availability,
            call,
            is_protection_known,
            is_sick,
            is_unverified,
            lacks_only_image,
            is_extra: false,
        }
    }

    fn activity_on(&self, vm: &VmId) -> Option<Activity> {
        self.call_of(vm).map(|call| match (&call.operation, call.action) {
            (OperationState::Lost { .. }, _) => Activity::LostCall,
            (_, InstanceAction::Update) => Activity::Update,
            (_, InstanceAction::Reimage) => Activity::Reimage,
        })
    }

    pub(super) fn call_of(&self, vm: &VmId) -> Option<&BatchCall> {
        let number = self.progress.phase(vm)?.call()?;
        self.calls.iter().find(|call| call.number == number)
    }

    /// What the call in flight for an instance does.
    pub fn action_on(&self, vm: &VmId) -> Option<InstanceAction> {
        self.call_of(vm).map(|call| call.action)
    }

    /// Stops a roll whose model somebody else has changed, since it would roll out their change.
    pub(super) fn check_model_unchanged<'a>(
        &mut self,
        live: Option<&'a Live>,
        instances: &[Instance],
    ) -> Result<&'a Live, Stop> {
        let live =
            live.ok_or_else(|| Stop::Failed("the scale set was deleted during the roll".to_owned()))?;
        self.capacity = live.capacity().max(self.capacity.filter(|_| !self.missing.is_empty()));
        let looks_the_same =
            self.visible_fingerprint.as_ref().map(|it| *it == model_fingerprint::visible(live));
        // A new profile time is a change only if it has made an instance stale that this roll had brought up to date.
        let is_stale_again = |it: &Instance| {
            it.is_stale()
                && self.progress.phase(&it.vm_id) == Some(&InstancePhase::Done)
                && !self.updated_twice.contains(&it.vm_id)
        };
        let is_unchanged = if self.has_same_profile_time(live) {
            looks_the_same != Some(false)
        } else {
            self.model_fingerprint.is_some()
                && looks_the_same == Some(true)
                && !instances.iter().any(is_stale_again)
        };
        if is_unchanged {
            return Ok(live);
        }
        self.model_fingerprint = None;
        Err(model_fingerprint::halt_for_change("the model during the roll", live))
    }

    fn has_same_profile_time(&self, live: &Live) -> bool {
        self.model_fingerprint == Some(model_fingerprint::with_profile_time(live))
    }

    pub(super) fn wait(&self, waiting: Waiting) -> Transition {
        Transition::Wait(waiting, self.progress.next_poll_at)
    }

    /// Whether a halted roll should run again to see its calls end. It does so once at most.
    pub fn wind_down(&mut self, stop: Stop) -> bool {
        self.progress.stop(stop);
        !self.calls.is_empty() && !std::mem::replace(&mut self.wound_down, true)
    }

    /// The reimages that Azure has accepted, and that the roll has not seen end.
    pub fn open_reimages(&self) -> impl Iterator<Item = (VmId, Evidence)> {
        self.progress.phases().filter_map(|(vm, phase)| match (phase, self.call_of(vm)?) {
            (
                InstancePhase::Called { evidence, .. },
                BatchCall {
                    action: InstanceAction::Reimage, operation: OperationState::Polling { .. }, ..
                },
            ) => Some((vm.clone(), evidence.clone())),
            _ => None,
        })
    }

    /// Whether a halted roll can go on where it stopped. If the model has changed, the run must plan again.
    pub fn can_resume(&self) -> bool {
        self.model_fingerprint.is_some() || !self.is_idle()
    }

    pub fn resume(&mut self, retries_failed: bool) {
        self.wound_down = false;
        self.progress.resume(retries_failed);
    }

    /// The instances that the run has added and that are down, but that it has no call to make for, and so does not watch.
    fn unserved_additions<'a>(
        &self,
        cx: &Context<'_>,
        instances: &'a [Instance],
    ) -> impl Iterator<Item = &'a Instance> {
        instances.iter().filter(|it| {
            cx.set.ledger.is_added_and_unjudged(it)
                && it.is_down()
                && !it.is_stopped()
                && !it.is_busy()
                && self.progress.phase(&it.vm_id).is_none()
        })
    }

    /// Waits for such instances while they still have time to turn healthy.
    fn wait_for_additions(&self, cx: &Context<'_>, instances: &[Instance]) -> Option<Transition> {
        let has_time = |it: &&Instance| {
            !it.has_failed()
                && it.markers.provisioned_at.is_some_and(|at| !cx.has_passed(at, cx.rollout.health_timeout))
        };
        let ids: Vec<_> =
            self.unserved_additions(cx, instances).filter(has_time).map(|it| it.id.clone()).collect();
        (!ids.is_empty() && !cx.is_undoing)
            .then(|| self.wait(Waiting::Instances([(Activity::HealthCheck, ids)].into())))
    }

    /// Ends the run on its final listing, which was taken after the last call ended and shows nothing left to do.
    fn succeed(&self, cx: &mut Context<'_>, live: &Live, instances: &[Instance]) -> Stop {
        if self.kind == Orchestration::Flexible && !self.has_same_profile_time(live) {
            let warning = "somebody edited the set during the roll, in a way that Azure does not show; if that was \
                more than a tag, the VMs that were done by then lack it";
            cx.record.warn(warning.to_owned());
        }
        let ledger = &cx.set.ledger;
        let dead: Vec<_> = self.unserved_additions(cx, instances).map(|instance| &instance.id).collect();
        if !dead.is_empty() && !cx.is_undoing {
            return Stop::Unhealthy(format!("{} came with this run, and never served", name_instances(dead)));
        }
        let with_goal: Vec<_> =
            instances.iter().filter(|it| ledger.need(it).is_none() && ledger.doubt(it).is_none()).collect();
        // An instance that a withdrawn change never reached may be called stale too, which is no cause for alarm.
        let is_unmoved = |it: &&&Instance| it.is_stale() && self.updated_twice.contains(&it.vm_id);
        let falsely_stale: Vec<_> =
            with_goal.iter().filter(is_unmoved).map(|instance| &instance.id).collect();
        if !falsely_stale.is_empty() {
            cx.record.warn(format!(
                "Azure still shows {} as lacking the latest model, after two updates that succeeded",
                name_instances(falsely_stale)
            ));
        }
        let failed: Vec<_> =
            instances.iter().filter(|it| it.has_failed()).map(|instance| &instance.id).collect();
        if !failed.is_empty() {
            cx.record.warn(format!("Azure shows {} as failed", name_instances(failed)));
        }
        cx.set.ledger.close(instances, cx.set.applied.is_some());
        cx.set.ledger.end_growth();
        let (passed, has_changed) = (self.progress.passed(), !self.progress.only_verifies());
        success::conclude(
            cx,
            FinalListing { instances: instances.iter().collect(), with_goal, passed, has_changed },
        )
    }
}

fn are_extras_down(members: &[Member<'_>]) -> bool {
    let mut extras = members.iter().filter(|it| it.is_extra).peekable();
    extras.peek().is_some() && extras.all(|it| it.availability == Availability::Down)
}

/// How many extra instances the set is to have, if the run has yet to add some.
fn wanted_extras(cx: &Context<'_>, members: &[Member<'_>]) -> Option<usize> {
    let own = members.iter().filter(|it| !it.is_extra && !it.instance.is_stopped());
    let to_roll =
        own.clone().filter(|it| it.work == Work::Needed && it.availability == Availability::Serving);
    let held = members.iter().filter(|it| it.is_extra).count();
    Some(surge_size(cx.rollout, own.count(), to_roll.count()))
        .filter(|wanted| *wanted > held && !cx.progress.has_surged)
}

/// Why the rules leave alone an instance that needs something, if they do.
pub(crate) fn skip_reason(
    instance: &Instance,
    need: Need,
    ledger: &Ledger,
    rules: &Rollout,
) -> Option<SkipReason> {
    let cost = match need {
        Need::HealthCheck => Disruption::None,
        Need::Action(_) if ledger.owes_reimage(&instance.vm_id) => Disruption::Reimage,
        Need::Action(_) => Disruption::Update,
    };
    if rules.mode == RolloutMode::ModelOnly && need != Need::HealthCheck {
        Some(SkipReason::ModelOnly)
    } else if instance.is_left_out_by(rules) && need != Need::HealthCheck {
        Some(SkipReason::NotChosen)
    } else if instance.is_stopped() {
        Some(SkipReason::Stopped)
    } else if instance.is_protected() && need != Need::HealthCheck {
        Some(SkipReason::Protected)
    } else if instance.guest.skips_upgrade && need != Need::HealthCheck {
        Some(SkipReason::OptedOut)
    } else if cost > rules.max_disruption {
        Some(SkipReason::EarlierChangeTooDisruptive)
    } else if need == Need::Action(InstanceAction::Reimage) && rules.reimage == Reimage::Never {
        Some(SkipReason::ReimageForbidden)
    } else {
        None
    }
}
