//! Promises 8 and 10, as each instance is started: the canary, its soak, approval, windows and zones.

use jiff::Timestamp;
use rollset_simulator::{InstanceTruth, SetTruth};
use rollset_spec::Window;
use serde_json::Value;

use super::runs::{Direction, Rules, TurnProgress};
use super::verdicts::{Check, Waiver};
use super::{Dispatch, Referee, reports_health};

const NO_START_IN_DOUBT: Check = Check(8, "start after a death");
const CANARY: Check = Check(10, "canary");
const SOAK: Check = Check(10, "soak");
const APPROVAL: Check = Check(10, "approval");
pub const WINDOW: Check = Check(10, "window");
const ZONE: Check = Check(10, "zone");

/// After this many listings in which an instance serves, no delay in Azure's reports can hide that it did.
const LISTINGS_TO_BE_SURE: u32 = 3;

/// Whether every window that may be in force was shut at each of these times.
pub fn is_shut(rules: &Rules, times: &[Timestamp]) -> bool {
    rules.all(|rules| {
        let windows: Option<Vec<Window>> = serde_json::from_value(rules["window"].clone()).unwrap();
        times.iter().all(|time| Window::next_opening(windows.as_deref().unwrap_or_default(), *time).is_some())
    })
}

fn is_soaking(rules: &Value, since: Timestamp, now: Timestamp) -> bool {
    rules["canary_soak"].as_str().is_some_and(|soak| now.duration_since(since) < soak.parse().unwrap())
}

/// The start of one instance or VM.
pub struct Start<'a> {
    pub name: &'a str,
    /// How many the run would then have started, of those that are still there.
    pub count: usize,
    pub has_health_signal: bool,
}

impl Referee {
    /// Judges the start of an instance of a set, or of a VM of a group.
    pub(super) fn judge_stages(&mut self, dispatch: &Dispatch, start: &Start<'_>) {
        let (invocation, name) = (&dispatch.invocation, start.name);
        let (rules, now) = (&invocation.turn.rules, invocation.committed_at);
        let TurnProgress { is_approved, was_interrupted, proven_at, ref sick, .. } =
            self.sets[&dispatch.target].turns.progress;
        let canaries = rules.most("canary", 1);
        let is_past_canary = start.count > canaries + rules.most("max_failed", 0) + sick.len();

        // An instance keeps the place that it was given in the window while it is drained.
        let is_late =
            is_shut(rules, &[invocation.began, now]) && !rules.any(|rules| rules["drain"].is_object());
        let fault = is_late.then(|| format!("{name} was started outside the window"));
        self.judge(WINDOW, fault, Waiver::Interruption.when(was_interrupted));
        if !is_past_canary {
            return self.judge(CANARY, None, None);
        }
        let has_canary = rules.all(|rules| rules["canary"] != 0);
        let is_untried = has_canary && proven_at.is_none();
        self.judge(CANARY, is_untried.then(|| format!("{name} was started before any canary served")), None);
        let is_early =
            has_canary && proven_at.is_some_and(|at| rules.all(|rules| is_soaking(rules, at, now)));
        self.judge(SOAK, is_early.then(|| format!("{name} was started during the soak")), None);
        let needs_approval = rules.all(|rules| {
            rules["require_approval"] == true || (!start.has_health_signal && rules["health"] != "running")
        });
        let fault = (needs_approval && !is_approved).then(|| format!("{name} was started without approval"));
        self.judge(APPROVAL, fault, None);
    }

    /// Judges the first call of a run on an instance of a set.
    pub(super) fn judge_start(&mut self, dispatch: &Dispatch, set: &SetTruth, instance: &InstanceTruth) {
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
        let is_up =
            listing.throughout(&instance.vm_id, |it| it.serving) && !listing.shows_unhealthy(&instance.vm_id);
        // One that was chosen while it was down keeps its place while it is drained.
        let was_down =
            progress.seen_down.contains(&instance.vm_id) && history.drained.contains(&instance.vm_id);
        let two_zones = elsewhere
            .filter(|_| is_up && !was_down)
            .map(|other| format!("{id} is not in the zone of {}", other.instance_id));

        let dead = started().find(|it| has_served(&it.vm_id) && listing.shows_dead(&it.vm_id));
        let tolerates =
            turn.rules.any(|rules| rules["max_failed"].as_u64() > Some(0) || rules["health"] == "running");
        let death = dead
            .filter(|_| !tolerates)
            .map(|dead| format!("{id} was started after {} died", dead.instance_id));
        let batch = dispatch.named.iter().filter_map(|id| set.instance(id));
        let count = started().count() + batch.filter(|it| !progress.started.contains(&it.vm_id)).count();

        self.judge(ZONE, two_zones, waiver);
        if turn.direction == Direction::Forward {
            self.judge(NO_START_IN_DOUBT, death, waiver);
            self.judge_stages(dispatch, &Start { name: id, count, has_health_signal: reports_health(set) });
        }
    }
}
