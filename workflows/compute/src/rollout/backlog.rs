//! Going on between two listings, in a set that is too large to be listed at every poll.
//!
//! Each decision on a whole listing leaves a backlog: the instances that are to go next, and how many places the budget
//! has for them. Until the next listing, one starts whenever a place comes free and a fresh reading shows it serving.
//! Anything unforeseen ends that, and no stage or run ends without a whole listing.

use rollset_spec::Window;
use serde::{Deserialize, Serialize};

use super::budget::{Budget, Candidate, is_free};
use super::member::Member;
use super::phase::InstancePhase;
use super::{Decision, Inputs, Progress};
use crate::checks::Checker;
use crate::ports::InstanceId;
use crate::run::Waiting;

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Backlog {
    /// As many as the stage allows, in their order, and all of one zone and rank.
    instances: Vec<InstanceId>,
    /// How many of them have had their turn. The list itself stays, so that a commit need not store it again.
    taken: usize,
    /// How many instances may be in progress at once.
    places: usize,
}

/// What the last whole listing says of the instances that are yet to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookahead {
    /// Some may start without another.
    Backlog,
    /// None may start until those in progress have finished.
    Finished,
    /// Only another listing can tell.
    Unknown,
}

impl Backlog {
    /// Those that have been chosen come first, in case their call cannot be made yet.
    pub fn new<'c>(candidates: impl Iterator<Item = &'c Candidate<'c, 'c>>, places: usize) -> Self {
        let serving = candidates.filter(|it| !it.is_in_progress && !is_free(it.member));
        Self { instances: serving.map(|it| it.member.instance.id.clone()).collect(), taken: 0, places }
    }
}

impl Progress {
    pub fn lookahead(&self) -> Lookahead {
        match &self.backlog {
            Some(backlog) if backlog.taken < backlog.instances.len() => Lookahead::Backlog,
            Some(_) => Lookahead::Finished,
            None => Lookahead::Unknown,
        }
    }

    /// Starts no further instance until the next whole listing.
    pub fn drop_backlog(&mut self) {
        self.backlog = None;
    }

    /// As [`next`](Self::next), for `members` that are only some of the set's. They include each instance in progress
    /// that is not waiting for Azure or for its health.
    pub fn next_between_listings<'a>(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'a>],
        checker: &mut Checker<'_>,
        may_call: bool,
    ) -> Decision<'a> {
        self.abandon_unwanted(inputs);
        checker.keep_rounds(self.in_progress());
        self.check_instances(inputs, members, checker, false);
        self.abandon_unwanted(inputs);
        if checker.has_prompt_questions() {
            return Decision::AskChecks;
        }
        let is_unforeseen = |member: &Member<'_>| match self.phase(&member.instance.vm_id) {
            Some(InstancePhase::Failed { .. } | InstancePhase::Relapsed { .. }) => true,
            Some(phase) if phase.is_in_progress() => false,
            _ => member.is_out_of_service() || member.instance.is_stopped(),
        };
        let has_relapse = self.has_relapse();
        if has_relapse || self.is_stopping(inputs) || members.iter().any(is_unforeseen) {
            self.drop_backlog();
        }

        let (mut candidates, mut upcoming) = (self.candidates(members), Vec::new());
        let is_open = may_call && Window::next_opening(&inputs.rules.window, inputs.now).is_none();
        let in_progress = self.in_progress().count();
        if let Some(Backlog { instances, taken, places }) = &mut self.backlog {
            let member = |id: &InstanceId| members.iter().find(|member| member.instance.id == *id);
            let is_waiting = |id: &InstanceId| {
                candidates
                    .iter()
                    .any(|it| !it.is_in_progress && it.rank == self.rank && it.member.instance.id == *id)
            };
            *taken +=
                instances[*taken..].iter().take_while(|id| member(id).is_some() && !is_waiting(id)).count();
            let free =
                if is_open && !checker.has_stray_commands() { places.saturating_sub(in_progress) } else { 0 };
            upcoming = instances[*taken..].iter().take(free).cloned().collect();
            let unread: Vec<_> = upcoming.iter().filter(|id| member(id).is_none()).cloned().collect();
            if !unread.is_empty() {
                return Decision::ReadInstances(unread);
            }
        }
        candidates.retain(|it| {
            let Candidate { member, is_in_progress, .. } = *it;
            if is_in_progress {
                !has_relapse && !checker.has_command_on(member.instance)
            } else {
                upcoming.contains(&member.instance.id) && !is_free(member)
            }
        });
        let places = self.backlog.as_ref().map_or(0, |backlog| backlog.places);
        let chosen = Budget::between_listings(places.saturating_sub(self.places_in_use(members)), self.rank)
            .choose(candidates)
            .0;
        let new: Vec<_> = chosen.iter().filter(|it| !it.is_in_progress).map(|it| it.member).collect();
        if self.start_checks(inputs, checker, &new) {
            Decision::Checkpoint(Waiting::CallsInFlight)
        } else if chosen.is_empty() {
            Decision::InFlight(None)
        } else {
            Decision::Start(chosen.iter().map(|it| it.member.instance).collect())
        }
    }
}
