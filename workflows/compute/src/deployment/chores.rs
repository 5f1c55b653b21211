//! The work of a step that belongs to no phase, and may outlast a run: taking in the checks' answers and the diagnoses,
//! seeing Run Commands to their end, and asking the load balancers.

use jiff::Timestamp;
use rollset_engine::{Item, after};

use super::backends::Backends;
use super::listing_pace::ListingPace;
use super::observations::{Observations, Read};
use super::rolling::MAX_DIAGNOSES;
use super::state::{DeploymentState, Phase, Run};
use crate::checks::{CommandCall, checks_in_force};
use crate::run::{Hold, PollPolicy, items};

impl DeploymentState {
    /// Takes in what has been answered, and asks for what the phases should know before they decide.
    pub(crate) fn prepare_step(
        &mut self,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Result<(), Read> {
        if let Some(run) = &mut self.run {
            self.set.checks.absorb(std::mem::take(&mut observed.answers), &mut run.record.checks, now);
            for (vm, diagnosis) in observed.diagnoses.drain(..) {
                run.progress.diagnosed.insert(vm);
                let kept = &mut self.set.diagnoses;
                let number = kept.last().map_or(1, |(number, _)| number + 1);
                items.push(items::item(items::diagnosis_id(&run.request.run_id, number), &diagnosis));
                kept.push((number, run.request.run_id.clone()));
                kept.drain(..kept.len().saturating_sub(2 * MAX_DIAGNOSES));
            }
        }
        if let Some(usage) = observed.listing_usage.take() {
            let has_arrived = observed.listing.as_ref().is_some_and(|listing| !listing.is_partial());
            self.set.listing_pace = ListingPace::after(self.set.listing_pace, usage, has_arrived, poll, now);
        }
        let commands = self.set.checks.review_commands(std::mem::take(&mut observed.commands), poll, now);
        let mut reads: Vec<_> = commands.into_iter().map(|id| Read::Command(id, now)).collect();
        reads.extend(self.ask_backends(observed, poll, now));
        if reads.is_empty() { Ok(()) } else { Err(Read::All(reads)) }
    }

    fn ask_backends(&mut self, observed: &mut Observations, poll: PollPolicy, now: Timestamp) -> Vec<Read> {
        let run = self.run.as_ref().filter(|run| run.is_active());
        let Some((id, backends)) = self.id.as_ref().zip(self.set.backends.as_mut()) else {
            return Vec::new();
        };
        for (call, report) in observed.probe_reports.drain(..) {
            backends.absorb(id, &call, report, poll, now);
        }
        // A step judges by one answer, which is the one that its listing was given.
        if observed.listing.is_some() || observed.group.is_some() {
            return Vec::new();
        }
        // A run that is being cancelled waits for no load balancer, and must not take its silence for harm.
        let is_cancelled =
            |run: &Run| matches!(run.hold, Some(Hold::Cancel(_))) && !matches!(run.phase, Phase::Planning);
        observed.backends = if run.is_some_and(is_cancelled) {
            backends.last_health()
        } else {
            backends.fresh_health(poll, now)
        };
        let calls =
            if run.is_some() || backends.is_wanted() { backends.calls(poll, now) } else { Vec::new() };
        calls.into_iter().map(|call| Read::BackendHealth(Box::new(call))).collect()
    }

    /// Intends the next write for a Run Command, if one is due.
    pub(crate) fn next_command_call(&mut self, poll: PollPolicy, now: Timestamp) -> Option<CommandCall> {
        let run = self.run.as_mut().filter(|_| self.set.checks.has_commands())?;
        for warning in self.set.checks.drop_commands(poll, now) {
            tracing::warn!("{warning}");
            run.record.warn(warning);
        }
        let checks = checks_in_force(&run.rollout, &run.record.checks);
        self.set.checks.next_command_call(&checks, run.hold == Some(Hold::Pause), poll, now)
    }

    /// When the chores need the next step, whatever the run does.
    pub(crate) fn chores_due(&self, poll: PollPolicy, now: Timestamp) -> Option<Timestamp> {
        let is_busy =
            self.set.checks.has_commands() || self.set.backends.as_ref().is_some_and(Backends::is_wanted);
        is_busy.then(|| after(now, poll.interval))
    }
}
