//! Promises 8 and 10, as each instance is started: the stages, their bakes and approvals, windows and zones.

use jiff::{SignedDuration, Timestamp};
use rollset_simulator::{InstanceTruth, SetTruth};
use rollset_spec::Window;
use serde_json::Value;

use super::checks::{holds_places, judges_change};
use super::instances::looked_down;
use super::runs::{Direction, Rules, TurnProgress};
use super::stages::{Stage, has_fixed_sizes, stages};
use super::verdicts::{Check, Waiver};
use super::{Build, Dispatch, Referee, reports_health};

const NO_START_IN_DOUBT: Check = Check(8, "start after a death");
const CANARY: Check = Check(10, "canary");
const SOAK: Check = Check(10, "soak");
const LATER_BAKE: Check = Check(10, "later bake");
const LATER_APPROVAL: Check = Check(10, "later approval");
const APPROVAL: Check = Check(10, "approval");
pub const WINDOW: Check = Check(10, "window");
const ZONE: Check = Check(10, "zone");

/// After this many listings in which an instance serves, no delay in Azure's reports can hide that it did.
const LISTINGS_TO_BE_SURE: u32 = 3;

/// A probe's reading counts only once it cannot be of the old disk, which for the slowest takes this many listings.
const LISTINGS_FOR_A_PROBE: u32 = 12;

/// Whether every window that may be in force was shut at each of these times.
pub fn is_shut(rules: &Rules, times: &[Timestamp]) -> bool {
    rules.all(|rules| {
        let windows: Option<Vec<Window>> = serde_json::from_value(rules["window"].clone()).unwrap();
        times.iter().all(|time| Window::next_opening(windows.as_deref().unwrap_or_default(), *time).is_some())
    })
}

/// The start of one instance or VM.
pub struct Start<'a> {
    pub name: &'a str,
    /// How many the run would then have started, of those that are still there.
    pub count: usize,
    /// At least as many as the set can have had when the stage was worked out.
    pub total: usize,
    pub has_health_signal: bool,
    /// How many the run has started before, if those are all that have the change, and none has left.
    pub exactly_before: Option<usize>,
}

impl Referee {
    /// Judges the start of an instance of a set, or of a VM of a group.
    pub(super) fn judge_stages(&mut self, dispatch: &Dispatch, start: &Start<'_>) {
        let (invocation, name) = (&dispatch.invocation, start.name);
        let (rules, now) = (&invocation.turn.rules, invocation.committed_at);
        let TurnProgress { approvals, was_interrupted, proven_at, last_start, ref sick, .. } =
            self.sets[&dispatch.target].turns.progress;
        let spare = rules.most("max_failed", 0) + sick.len();
        // The stages that have no place left for this instance, and so must have passed.
        let passed = |rules: &Value| {
            let is_full = |stage: &Stage| start.count > stage.size + spare;
            stages(rules, start.total).into_iter().take_while(is_full).collect::<Vec<_>>()
        };
        self.history(&dispatch.target).turns.progress.last_start = Some(now);
        let is_past_canary = !rules.any(|rules| passed(rules).is_empty());

        // An instance keeps the place that it was given in the window while it is drained.
        let is_late = is_shut(rules, &[invocation.began, now]) && !rules.any(holds_places);
        let fault = is_late.then(|| format!("{name} was started outside the window"));
        self.judge(WINDOW, fault, Waiver::Interruption.when(was_interrupted));
        if !is_past_canary {
            return self.judge(CANARY, None, None);
        }
        let has_canary = rules.all(|rules| passed(rules)[0].size > 0);
        let is_untried = has_canary && proven_at.is_none();
        self.judge(CANARY, is_untried.then(|| format!("{name} was started before any canary served")), None);
        let is_later = rules.all(|rules| passed(rules).len() > 1);
        let (bake, approval) = if is_later { (LATER_BAKE, LATER_APPROVAL) } else { (SOAK, APPROVAL) };
        let bakes = |rules: &Value| passed(rules).iter().map(|stage| stage.bake).sum::<SignedDuration>();
        let is_early = has_canary
            && proven_at.is_some_and(|at| rules.all(|rules| now.duration_since(at) < bakes(rules)));
        // The first instance of a stage waits out the whole bake of the stage before, which began after its last start.
        let is_in_bake = |rules: &Value| {
            let ended =
                passed(rules).pop().filter(|stage| spare == 0 && Some(stage.size) == start.exactly_before);
            has_fixed_sizes(rules)
                && ended
                    .zip(last_start)
                    .is_some_and(|(stage, at)| at < now && now.duration_since(at) < stage.bake)
        };
        let is_early = is_early || rules.all(is_in_bake);
        if let Some(at) = proven_at.filter(|_| has_canary) {
            self.judge_checks_after_stage(dispatch, name, at + rules.least(bakes));
        }
        self.judge(bake, is_early.then(|| format!("{name} was started during a bake")), None);
        let lacks_approval = rules.all(|rules| {
            let is_blind = !start.has_health_signal && rules["health"] != "running" && !judges_change(rules);
            approvals < passed(rules).iter().filter(|stage| stage.approval).count().max(is_blind.into())
        });
        self.judge(approval, lacks_approval.then(|| format!("{name} was started without approval")), None);
    }

    /// Judges the first call of a run on an instance of a set.
    pub(super) fn judge_start(
        &mut self,
        dispatch: &Dispatch,
        set: &SetTruth,
        instance: &InstanceTruth,
        was_down: bool,
    ) {
        let (listing, turn) = (&dispatch.invocation.listing, &dispatch.invocation.turn);
        let (id, history) = (&instance.instance_id, &self.sets[&dispatch.target]);
        let progress = &history.turns.progress;
        let waiver = Waiver::Interruption.when(progress.was_interrupted);
        let is_ours = |other: &&InstanceTruth| {
            progress.started.contains(&other.vm_id) && !history.vms[&other.vm_id].was_hit_late
        };
        let started = || set.instances.iter().filter(is_ours);
        let has_served =
            |vm: &String| progress.served.get(vm).is_some_and(|count| *count >= LISTINGS_TO_BE_SURE);

        let in_flight = |other: &&InstanceTruth| {
            !progress.served.contains_key(&other.vm_id) && listing.throughout(&other.vm_id, |it| it.busy)
        };
        let elsewhere = started().filter(in_flight).find(|other| other.zone != instance.zone);
        let two_zones = elsewhere
            .filter(|_| !was_down && listing.throughout(&instance.vm_id, |it| it.serving))
            .map(|other| format!("{id} is not in the zone of {}", other.instance_id));

        let dead = started().find(|it| has_served(&it.vm_id) && listing.shows_dead(&it.vm_id));
        let was_never_readable = dead.is_some_and(|it| {
            listing.is_dead_by_probe_alone(&it.vm_id) && progress.served[&it.vm_id] < LISTINGS_FOR_A_PROBE
        });
        let death_waiver = waiver.or(Waiver::SlowProbe.when(was_never_readable));
        let tolerates =
            turn.rules.any(|rules| rules["max_failed"].as_u64() > Some(0) || rules["health"] == "running");
        let death = dead
            .filter(|_| !tolerates)
            .map(|dead| format!("{id} was started after {} died", dead.instance_id));
        let batch = dispatch.named.iter().filter_map(|id| set.instance(id));
        let is_added = |vm: &String| {
            history.surge.as_ref().is_some_and(|surge| surge.has_made(vm)) && progress.created.contains(vm)
        };
        // The extra instances that this run has added and seen serve are its first canaries. They are so together, and
        // take no place from each other.
        let is_extra = |it: &&InstanceTruth| {
            is_added(&it.vm_id)
                && !is_added(&instance.vm_id)
                && !progress.started.contains(&it.vm_id)
                && !dispatch.named.contains(&it.instance_id)
                && Build::of_instance(it) == self.goal(&dispatch.target, set)
                && !looked_down(listing, &it.vm_id)
                && !it.stopped
        };
        let count = started().count()
            + set.instances.iter().filter(is_extra).count()
            + batch.filter(|it| !progress.started.contains(&it.vm_id)).count();
        let total = history.vms.len().max(set.instances.len());
        let goal = self.goal(&dispatch.target, set);
        let is_plain = started().count() == progress.changed.len()
            && history.vms.len() == set.instances.len()
            && set.instances.iter().all(|it| is_ours(&it) || (Build::of_instance(it) != goal && !it.stopped));
        let exactly_before = is_plain.then(|| started().count());

        self.judge(ZONE, two_zones, waiver);
        if turn.direction == Direction::Forward {
            self.judge(NO_START_IN_DOUBT, death, death_waiver);
            self.judge_stages(
                dispatch,
                &Start { name: id, count, total, has_health_signal: reports_health(set), exactly_before },
            );
        }
    }
}
