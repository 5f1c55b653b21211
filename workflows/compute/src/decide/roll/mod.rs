//! Taking the instances of a `Manual` set to the goal: the canary first, then a sliding window.

mod guard;
mod review;
mod turn;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthSource, Live, Orchestration, Reimage, Rollout};
use serde::{Deserialize, Serialize};

use self::turn::{Turn, Witness};
use self::window::{Candidate, Window};
use super::tally::{self, Standing, excuse};
use super::watch::Watch;
use super::{Cx, Stop, Then};
use crate::instance::name_some;
use crate::ledger::{Ledger, Need};
use crate::view::{Read, View};
use crate::{ArmError, Batch, Event, Instance, InstanceId, Step, VmId, Write};

/// Each call in flight keeps a polling URL of up to 4 KB in the checkpoint. Instances that become ready
/// while there is no room share the next call.
const MAX_FLIGHTS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Roll {
    kind: Orchestration,
    health: HealthSource,
    /// The model as the roll found it.
    guard: String,
    /// The instances that this run has started.
    #[serde(with = "crate::grouped")]
    turns: BTreeMap<VmId, Turn>,
    flights: Vec<Flight>,
    flown: u32,
    /// When to list the instances next.
    look_at: Timestamp,
    /// Those that the last listing lacked for the first time.
    missing: BTreeSet<VmId>,
    gone: usize,
    blocked_since: Option<Timestamp>,
    /// Once set, nothing new is started, and the run stops when what is under way has ended.
    stopping: Option<Stop>,
    wound_down: bool,
}

/// One call for some instances. Their turns name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Flight {
    number: u32,
    step: Step,
    sent_at: Timestamp,
    watch: Watch,
}

pub(super) fn weak_health_warning(live: &Live) -> Option<String> {
    let check = match live.health_source() {
        HealthSource::Extension => return None,
        HealthSource::Probe => {
            "only a load balancer probe, which Azure may not report for an instance; where it does not"
        }
        HealthSource::None => "no health source, so",
    };
    Some(format!(
        "the set has {check} an instance counts as healthy once it is running. \
         The Application Health extension would stop an image that boots and does not serve."
    ))
}

impl Roll {
    pub(super) fn new(live: &Live, now: Timestamp) -> Self {
        Self {
            kind: live.orchestration(),
            health: live.health_source(),
            guard: guard::fingerprint(live),
            turns: BTreeMap::new(),
            flights: Vec::new(),
            flown: 0,
            look_at: now,
            missing: BTreeSet::new(),
            gone: 0,
            blocked_since: None,
            stopping: None,
            wound_down: false,
        }
    }

    /// Asks a stopped roll to see its calls to their end. Says no if it has none, or has been asked before.
    pub(super) fn wind_down(&mut self, stop: Stop) -> bool {
        self.stopping.get_or_insert(stop);
        !self.flights.is_empty() && !std::mem::replace(&mut self.wound_down, true)
    }

    pub(super) fn advance(&mut self, cx: &mut Cx<'_>, view: &mut View) -> Result<Then, Read> {
        let Some(rollout) = cx.ticket.job.rollout() else { return Ok(Then::Stop(Stop::Succeeded)) };
        if let Some(sent_at) =
            self.flights.last().filter(|flight| flight.watch == Watch::Intended).map(|flight| flight.sent_at)
        {
            self.record(cx, view, Ok(Watch::Lost { since: sent_at }));
        }
        for flight in &mut self.flights {
            flight.watch.refresh(view, cx.pace, cx.now)?;
        }
        // Listings have the scarcest allowance, so a step that was woken only to poll goes without.
        let has_news = self.flights.is_empty()
            || self.flights.iter().any(|flight| matches!(flight.watch, Watch::Ended { .. }));
        if view.instances.is_none() && !has_news && cx.now < self.look_at {
            return Ok(self.wait(cx.report.waiting_for.clone().unwrap_or_else(|| "Azure".to_owned())));
        }
        view.instances(self.kind)?;
        let is_news = !std::mem::replace(&mut view.digested, true);
        let instances = view.instances(self.kind)?;
        if is_news {
            self.look_at = after(cx.now, cx.pace.poll);
            self.review(cx, instances, rollout);
            self.stop_on_failure();
        }
        self.count(cx, instances, rollout);

        let candidates = self.candidates(&cx.set.ledger, instances, rollout);
        let waiting: Vec<_> = candidates.iter().map(|candidate| candidate.instance).collect();
        let chosen = self.window(instances, rollout).choose(candidates);
        if !chosen.is_empty() && self.flights.len() < MAX_FLIGHTS {
            return self.call(cx, view, &chosen, instances, rollout);
        }
        if let Some(what) = self.describe_work(instances) {
            self.blocked_since = None;
            return Ok(self.wait(what));
        }
        Ok(match self.stopping.clone() {
            Some(stop) => {
                self.turns.retain(|_, turn| !turn.is_under_way());
                self.count(cx, instances, rollout);
                Then::Stop(stop)
            }
            None if !waiting.is_empty() => self.blocked(cx, instances, &waiting, rollout),
            None if !self.missing.is_empty() => {
                self.wait("a second listing, to be sure that an instance is gone".to_owned())
            }
            None => match self.check_guard(view.set()?) {
                Err(stop) => Then::Stop(stop),
                Ok(()) => succeed(cx, instances),
            },
        })
    }

    /// Notes what came of the newest flight's call.
    pub(super) fn record(&mut self, cx: &mut Cx<'_>, view: &mut View, watch: Result<Watch, &ArmError>) {
        let Some(mut flight) = self.flights.pop() else { return };
        let is_aboard = |turn: &Turn| turn.flight() == Some(flight.number);
        match watch {
            Ok(watch) => {
                let always =
                    cx.ticket.job.rollout().is_some_and(|rollout| rollout.reimage == Reimage::Always);
                for (vm, _) in self.turns.iter().filter(|(_, turn)| is_aboard(turn)) {
                    cx.set.ledger.disturb(vm);
                    if always {
                        cx.set.ledger.demand_reimage(vm);
                    }
                }
                if matches!(watch, Watch::Ended { .. }) {
                    view.forget_azure();
                }
                flight.watch = watch;
                self.flights.push(flight);
            }
            Err(refusal) => {
                // The ledger still says what each needs, so they will be chosen again.
                self.turns.retain(|_, turn| !is_aboard(turn));
                view.forget_azure();
                if let Err(stop) = cx.back_off(&format!("the {} of instances", flight.step), refusal) {
                    self.stopping.get_or_insert(stop.into_halt());
                }
            }
        }
    }

    fn failures(&self) -> impl Iterator<Item = (&InstanceId, &str)> {
        self.turns.values().filter_map(|turn| match turn {
            Turn::Failed { id, reason } => Some((id, reason.as_str())),
            _ => None,
        })
    }

    fn stop_on_failure(&mut self) {
        let Some((_, reason)) = self.failures().next() else { return };
        let reason = format!(
            "{} failed: {}. Send a corrected request, or the same one to try again.",
            name_some(self.failures().map(|(id, _)| id)),
            reason.trim_end_matches('.')
        );
        self.stopping.get_or_insert(Stop::Halted(reason));
    }

    fn candidates<'a>(
        &self,
        ledger: &Ledger,
        instances: &'a [Instance],
        rollout: &Rollout,
    ) -> Vec<Candidate<'a>> {
        let candidate =
            |instance: &'a Instance| match (self.turns.get(&instance.vm_id), ledger.need(instance)) {
                (Some(&Turn::Due { step, .. }), _) => Some(Candidate { instance, step, is_under_way: true }),
                (None, Some(need @ Need::Step(step)))
                    if excuse(instance, need, ledger, rollout).is_none() =>
                {
                    Some(Candidate { instance, step, is_under_way: false })
                }
                _ => None,
            };
        instances.iter().filter_map(candidate).collect()
    }

    fn window<'a>(&self, instances: &'a [Instance], rollout: &Rollout) -> Window<'a> {
        let turn = |instance: &Instance| self.turns.get(&instance.vm_id);
        let in_service = instances.iter().filter(|instance| !instance.is_stopped());
        // An instance in a call counts as out from the moment of the call, however it looks.
        let worked_on =
            self.turns.values().filter(|turn| matches!(turn, Turn::Called { .. } | Turn::Recovering { .. }));
        let idle_and_down = in_service.clone().filter(|instance| {
            instance.is_down()
                && !matches!(turn(instance), Some(Turn::Called { .. } | Turn::Recovering { .. }))
        });
        let out = worked_on.count() + idle_and_down.count();
        let done = self.turns.values().filter(|turn| **turn == Turn::Done).count();
        let under_way = self.turns.values().filter(|turn| turn.is_under_way()).count();
        Window {
            free_slots: rollout.max_unavailable.of(in_service.count()).saturating_sub(out),
            starts: match self.stopping {
                Some(_) => 0,
                None if done < rollout.canary => rollout.canary.saturating_sub(done + under_way),
                None => usize::MAX,
            },
            zones: Vec::from_iter(BTreeSet::from_iter(
                instances
                    .iter()
                    .filter(|instance| turn(instance).is_some_and(Turn::is_under_way))
                    .map(|instance| instance.zone.as_deref()),
            )),
        }
    }

    /// Records the intent for one call. If both steps are wanted, the next decision makes the other call.
    fn call(
        &mut self,
        cx: &mut Cx<'_>,
        view: &View,
        chosen: &[Candidate<'_>],
        instances: &[Instance],
        rollout: &Rollout,
    ) -> Result<Then, Read> {
        let step = if chosen.iter().any(|candidate| candidate.step == Step::Reimage) {
            Step::Reimage
        } else {
            Step::Update
        };
        if step == Step::Update {
            let live = view.set()?;
            if let Err(stop) = self.check_guard(live) {
                self.stopping.get_or_insert(stop);
                self.turns.retain(|_, turn| !matches!(turn, Turn::Due { step: Step::Update, .. }));
                return Ok(Then::Wait { what: "the calls in flight to end".to_owned(), until: cx.now });
            }
            if let Some(warning) = live.and_then(weak_health_warning) {
                cx.report.warn(warning);
            }
        }
        let aboard: Vec<_> = chosen
            .iter()
            .filter(|candidate| candidate.step == step)
            .map(|candidate| candidate.instance)
            .collect();
        let Some(batch) = Batch::new(aboard.iter().map(|instance| instance.id.clone()).collect()) else {
            return Ok(self.wait("a free slot".to_owned()));
        };
        self.flown += 1;
        let mut repeated = Vec::new();
        for instance in aboard {
            let tries = match self.turns.get(&instance.vm_id) {
                Some(Turn::Due { tries, .. }) => *tries,
                _ => 0,
            };
            repeated.extend((step == Step::Reimage && tries > 0).then_some(&instance.id));
            self.turns.insert(
                instance.vm_id.clone(),
                Turn::Called { flight: self.flown, tries, witness: Witness::of(instance) },
            );
        }
        if !repeated.is_empty() {
            cx.tell(
                Event::ReimageRepeated,
                Some(format!("nothing showed that {} had been reimaged", name_some(repeated))),
            );
        }
        self.flights.push(Flight { number: self.flown, step, sent_at: cx.now, watch: Watch::Intended });
        self.blocked_since = None;
        self.count(cx, instances, rollout);
        Ok(Then::Call(Write::Instances(step, batch)))
    }

    fn check_guard(&self, live: Option<&Live>) -> Result<(), Stop> {
        match live {
            Some(live) if guard::fingerprint(live) == self.guard => Ok(()),
            Some(_) => Err(Stop::Halted(
                "somebody else changed the model during the roll. See what they changed, then send the request again.".to_owned(),
            )),
            None => Err(Stop::Failed("the scale set was deleted during the roll".to_owned())),
        }
    }

    /// What is in flight, in words, or `None` if nothing is.
    fn describe_work(&self, instances: &[Instance]) -> Option<String> {
        let mut groups: BTreeMap<&str, Vec<&InstanceId>> = BTreeMap::new();
        for instance in instances {
            let words = match self.turns.get(&instance.vm_id) {
                Some(Turn::Called { flight, .. }) => {
                    match self.flights.iter().find(|other| other.number == *flight) {
                        Some(Flight { watch: Watch::Lost { .. }, .. }) => "a sign that a lost call reached",
                        Some(Flight { step: Step::Update, .. }) => "Azure to update",
                        _ => "Azure to reimage",
                    }
                }
                Some(Turn::Recovering { .. }) => "good health from",
                _ => continue,
            };
            groups.entry(words).or_default().push(&instance.id);
        }
        let parts: Vec<_> =
            groups.into_iter().map(|(words, ids)| format!("{words} {}", name_some(ids))).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    fn blocked(
        &mut self,
        cx: &Cx<'_>,
        instances: &[Instance],
        waiting: &[&Instance],
        rollout: &Rollout,
    ) -> Then {
        let down = instances.iter().filter(|instance| instance.is_down() && !instance.is_stopped());
        let cause = match down.clone().next() {
            Some(_) => format!("{} out of service", name_some(down.map(|instance| &instance.id))),
            None => format!("{} waiting", name_some(waiting.iter().map(|instance| &instance.id))),
        };
        if !cx.has_passed(*self.blocked_since.get_or_insert(cx.now), rollout.health_timeout) {
            return self.wait(format!("a free slot, with {cause}"));
        }
        Then::Stop(Stop::Halted(format!(
            "no slot within max_unavailable ({}) came free in {}, with {cause}. \
             Mend them or raise max_unavailable, then send the request again.",
            rollout.max_unavailable,
            humantime::format_duration(rollout.health_timeout),
        )))
    }

    fn wait(&self, what: String) -> Then {
        let polls = self.flights.iter().filter_map(|flight| flight.watch.next_poll());
        Then::Wait { what, until: polls.fold(self.look_at, Timestamp::min) }
    }

    fn count(&self, cx: &mut Cx<'_>, instances: &[Instance], rollout: &Rollout) {
        let ledger = &cx.set.ledger;
        let standing = |instance: &Instance| match (self.turns.get(&instance.vm_id), ledger.need(instance)) {
            (Some(Turn::Done), _) => Standing::Updated,
            // Counted below, where one that has been deleted since still counts.
            (Some(Turn::Failed { .. }), _) => Standing::Current,
            (Some(_), _) => Standing::InProgress,
            (None, Some(need)) => {
                excuse(instance, need, ledger, rollout).map_or(Standing::Pending, Standing::Skipped)
            }
            (None, None) if instance.is_stale() && !ledger.knows(instance) => {
                Standing::Skipped(tally::UNEXPLAINED)
            }
            (None, None) => Standing::Current,
        };
        let listed = instances.iter().map(|instance| (&instance.id, standing(instance)));
        let failed = self.failures().map(|(id, reason)| (id, Standing::Failed(reason)));
        cx.report.tally =
            crate::Tally { gone: self.gone, ..tally::count(instances.len(), listed.chain(failed)) };
    }
}

/// The listing in hand is the final one: taken after the last call ended, and showing nothing left to do.
fn succeed(cx: &mut Cx<'_>, instances: &[Instance]) -> Then {
    let ledger = &cx.set.ledger;
    let is_maligned = |instance: &&Instance| {
        instance.is_stale() && ledger.knows(instance) && ledger.need(instance).is_none()
    };
    let maligned: Vec<_> = instances.iter().filter(is_maligned).map(|instance| &instance.id).collect();
    if !maligned.is_empty() {
        cx.report.warn(format!(
            "Azure still shows {} as lacking the latest model, though nothing is owed",
            name_some(maligned)
        ));
    }
    let down: Vec<_> =
        instances.iter().filter(|instance| instance.has_failed()).map(|instance| &instance.id).collect();
    if !down.is_empty() {
        cx.report.warn(format!("Azure shows {} as failed", name_some(down)));
    }
    cx.set.ledger.close(instances);
    Then::Stop(Stop::Succeeded)
}
