//! Promise 6, for a surge: how many instances are added, which are deleted, and that none is left over.

use std::collections::BTreeSet;

use rollset_engine::Target;
use rollset_simulator::SetTruth;
use serde_json::Value;

use super::instances::{DRAIN, looked_down};
use super::model::capacity;
use super::runs::Rules;
use super::verdicts::{Check, Waiver};
use super::{Dispatch, Referee};

const ADDED: Check = Check(6, "extra instances added");
const DELETED: Check = Check(6, "extra instances deleted");
const LEFT_OVER: Check = Check(6, "extra instances left over");

/// What rollset's writes of the capacity have done, since a run last ended with none of it left.
#[derive(Default)]
pub struct Surge {
    /// The capacity without the extra instances, if each that was needed for a while is the set's own since.
    base: usize,
    /// The same if none is. A set that dips for a repair, or between two listings, gives no cause to keep one.
    least_base: usize,
    /// How many of those it has asked for, and has yet to delete.
    asked: usize,
    /// The fewest that the set has had above `base` since. What others take away counts against the extra instances.
    least_spare: usize,
    /// The instances that the set had before.
    own: BTreeSet<String>,
    /// Those that the writes made.
    made: BTreeSet<String>,
    /// Those that somebody else added during a write, and that rollset has deleted as its own.
    mistaken: BTreeSet<String>,
    /// A frozen worker's write has landed late, so rollset takes its instances for somebody else's.
    has_late_write: bool,
    /// So it may if the reply to a late write is never recorded. This is the invocation that has yet to do that.
    unrecorded_late_write: Option<u64>,
}

fn vms(set: &SetTruth) -> BTreeSet<String> {
    set.instances.iter().map(|instance| instance.vm_id.clone()).collect()
}

fn size(set: &SetTruth) -> usize {
    set.instances.len().min(capacity(set).try_into().unwrap())
}

fn most_extras(rules: &Rules, total: usize) -> usize {
    let size = |rules: &Value| match rules["max_surge"].as_str() {
        Some(percent) => (total * percent.trim_end_matches('%').parse::<usize>().unwrap()).div_ceil(100),
        None => rules["max_surge"].as_u64().unwrap_or(0).try_into().unwrap(),
    };
    rules.greatest(size)
}

impl Surge {
    /// How many of the set's running instances can be extra ones.
    pub fn running(&self, set: &SetTruth) -> usize {
        let new = set.instances.iter().filter(|it| !it.stopped && !self.own.contains(&it.vm_id));
        new.count().min(self.asked)
    }

    pub fn has_made(&self, vm: &str) -> bool {
        self.made.contains(vm)
    }

    pub fn look(&mut self, set: &SetTruth) {
        self.least_spare = self.least_spare.min(size(set).saturating_sub(self.base));
    }

    pub fn committed_by(&mut self, invocation: u64) {
        self.unrecorded_late_write.take_if(|sender| *sender == invocation);
    }

    fn late_call(&self) -> Option<Waiver> {
        Waiver::LateCall.when(self.has_late_write || self.unrecorded_late_write.is_some())
    }

    /// Whether a write from one capacity to another only takes back what no instance fills.
    pub fn is_trim(&self, before: &SetTruth, to: u64) -> bool {
        let to = usize::try_from(to).unwrap();
        (to as u64) < capacity(before) && to >= before.instances.len() && self.seems_enough(to)
    }

    pub fn is_too_few(&self, size: usize) -> bool {
        size < self.least_base
    }

    /// An instance of somebody else's that has passed for an extra one is not part of the capacity that rollset knows.
    fn seems_enough(&self, size: usize) -> bool {
        !self.is_too_few(size + self.mistaken.len())
    }
}

impl Referee {
    /// A run has said that it is adding `count` extra instances to the set as it last listed it.
    pub(super) fn announced_surge(&mut self, target: &Target, count: usize) {
        let history = self.history(target);
        let set = history.listing.set().unwrap();
        let (own, base) = (vms(set), size(set));
        let surge = history.surge.get_or_insert(Surge { own, base, least_base: base, ..Surge::default() });
        surge.asked += count;
    }

    /// The set's newest instance is the extra one of a surge that an earlier world began.
    pub fn take_over_surge(&mut self, set: &SetTruth) {
        let made = BTreeSet::from([set.instances.last().unwrap().vm_id.clone()]);
        let (own, base) = (&vms(set) - &made, size(set) - 1);
        self.history(&Target::new(set.id.to_lowercase())).surge =
            Some(Surge { base, least_base: base, asked: 1, least_spare: 1, own, made, ..Surge::default() });
    }

    pub(super) fn added_extras(
        &mut self,
        dispatch: &Dispatch,
        before: &SetTruth,
        after: &SetTruth,
        is_overtaken: bool,
    ) {
        let (history, invocation) = (self.history(&dispatch.target), &dispatch.invocation);
        let race = Waiver::Race.when(history.scaled_during >= invocation.number);
        let (surge, made) = (history.surge.get_or_insert_default(), &vms(after) - &vms(before));
        let [from, to] = [before, after].map(|set| usize::try_from(capacity(set)).unwrap());
        surge.look(before);
        let present = (&surge.made & &vms(before)).len();
        let held = present.min(surge.least_spare);
        let added = held + to.saturating_sub(from);
        if to > from {
            surge.base = from - held;
            surge.least_base = from - present.min(from.saturating_sub(surge.least_base));
        }
        surge.least_spare = added;
        surge.made.extend(made.iter().cloned());
        surge.has_late_write |= is_overtaken;
        let waiver = race.or(surge.late_call());
        surge.unrecorded_late_write =
            surge.unrecorded_late_write.or(dispatch.is_late.then_some(invocation.number));
        history.turns.progress.created.extend(made.iter().cloned());
        history.turns.progress.changed.extend(made);
        let listed = invocation.listing.pages.iter().map(|page| page.instances.len());
        let most = most_extras(&invocation.turn.rules, listed.max().unwrap());
        let fault = (added > most || to < from)
            .then(|| format!("a surge of at most {most} went from {from} to {to}"));
        self.judge(ADDED, fault, waiver);
    }

    /// Judges a deletion of instances as it is sent.
    pub(super) fn deleting_extras(&mut self, dispatch: &Dispatch) {
        let Dispatch { named, invocation, target, .. } = dispatch;
        let (listing, turn) = (&invocation.listing, &invocation.turn);
        if let Some((set, surge)) = listing.set().zip(self.history(target).surge.as_mut()) {
            let vms = named.iter().filter_map(|id| set.instance(id)).map(|instance| instance.vm_id.clone());
            surge.mistaken.extend(vms.filter(|vm| !surge.own.contains(vm) && !surge.made.contains(vm)));
        }
        let history = &self.sets[target];
        let (Some(set), Some(surge)) = (listing.set(), &history.surge) else {
            return self.breach(6, format!("{named:?} were deleted with no surge"));
        };
        let race = Waiver::Race.when(history.scaled_during >= invocation.number);
        let most = listing.pages.iter().map(|page| page.instances.len()).max().unwrap();
        let (left, is_unasked) =
            (most.saturating_sub(named.len()), named.is_empty() || named.len() > surge.asked);
        let fault = (is_unasked || surge.is_too_few(left)).then(|| format!("deleting {named:?} is too many"));
        let mistake = Waiver::Race.when(!is_unasked && surge.seems_enough(left));
        let mut verdicts = vec![(DELETED, fault, race.or(mistake))];
        for instance in named.iter().filter_map(|id| set.instance(id)) {
            let (vm, id) = (&instance.vm_id, &instance.instance_id);
            let is_wrong =
                !surge.made.contains(vm) || listing.throughout(vm, |it| it.protected_from_scale_in);
            // Azure does not say which write made an instance, so one that others added meanwhile can pass for ours.
            let is_doubtful = !surge.own.contains(vm) && !instance.protected_from_scale_in;
            let fault = is_wrong.then(|| format!("{id} was deleted, and is not rollset's to delete"));
            verdicts.push((DELETED, fault, Waiver::Race.when(is_doubtful)));
            if !history.turns.is_cancelled && !looked_down(listing, vm) && !instance.stopped {
                let is_undrained = history.must_drain(turn) && !history.drained.contains(vm);
                let fault = is_undrained.then(|| format!("{id} was deleted, and has not been drained"));
                verdicts.push((DRAIN, fault.or(history.unchecked_before(turn, vm)), None));
            }
        }
        for (check, fault, waiver) in verdicts {
            self.judge(check, fault, waiver);
        }
    }

    pub(super) fn deleted_extras(&mut self, target: &Target, before: &SetTruth, after: &SetTruth) {
        if let Some(surge) = &mut self.history(target).surge {
            surge.look(before);
            let deleted = before.instances.len().saturating_sub(after.instances.len());
            surge.least_spare = surge.least_spare.saturating_sub(deleted);
        }
    }

    /// Judges a run's end. Only a halted run, or one that gives way to its rollback, may leave extra instances.
    pub(super) fn judge_leftovers(&mut self, target: &Target, claim: &Value, now: Option<&SetTruth>) {
        let history = self.history(target);
        let is_handed_over =
            claim["reason"].as_str().is_some_and(|it| it.starts_with("pre-empted by the rollback"));
        let may_leave = claim["state"] == "halted" || is_handed_over;
        let (Some(mut surge), Some(set)) = (history.surge.take_if(|_| !may_leave), now) else { return };
        surge.look(set);
        let left =
            set.instances.iter().filter(|it| surge.made.contains(&it.vm_id) && !it.protected_from_scale_in);
        let left: Vec<_> = left.take(surge.least_spare).map(|instance| &instance.instance_id).collect();
        let asked_for = history.capacities.iter().max().copied().unwrap_or(0);
        let is_unfilled = capacity(set) > asked_for.max(surge.base.max(set.instances.len()) as u64);
        let fault = (!left.is_empty() || is_unfilled).then(|| {
            format!(
                "{} ended with the extra {left:?} left, at a capacity of {}",
                claim["request_id"],
                capacity(set)
            )
        });
        // The write has also filled the place of an instance that somebody deleted, and only what was asked for may go.
        let has_refilled = surge.made.len() > surge.asked && !surge.own.is_subset(&vms(set));
        self.judge(LEFT_OVER, fault, surge.late_call().or(Waiver::Race.when(has_refilled)));
    }
}
