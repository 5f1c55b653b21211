//! What sets and groups alike do around the rollout: ask it what comes next, ask its checks, wait for the health that
//! load balancers report, and keep what there is to know of each instance that fails.

use std::collections::BTreeMap;

use rollset_spec::{CheckKind, HealthRule, Image, printable};

use super::backends::{BackendHealth, Backends};
use super::context::{Context, Transition};
use super::health_signal::{NO_HEALTH_SIGNAL, PROBE_IN_DOUBT, Probes, READING_BACKENDS};
use super::listing_pace::ListingPace;
use super::observations::{Effect, Observations, Read};
use crate::checks::{Checker, ImageChange, Question, checks_in_force};
use crate::ports::{ErrorClass, Instance, Probe, exact_image};
use crate::rollout::{Approval, Decision, Growth, Inputs, Member, OtherWork, Progress, with_outsiders};
use crate::run::{Diagnosis, Event, MAX_CALLS_IN_FLIGHT, SetHealth, Waiting};

/// How many questions are asked side by side. The rest follow in the same step.
const QUESTIONS_AT_ONCE: usize = 100;

/// Of how many failed instances a run keeps a diagnosis. More would hold up its rollback, and say the same.
pub(super) const MAX_DIAGNOSES: usize = 5;

/// A rollout's [`Decision`], less those that every caller handles alike.
pub(crate) enum RolloutStep<'a> {
    Start(Vec<&'a Instance>),
    InFlight(Option<Waiting>),
    Surge,
    Grow(Growth),
    Done,
    Other(Transition),
}

impl<'a> Context<'a> {
    pub fn rollout_inputs(&self) -> Inputs<'a> {
        let Self { rollout: rules, hold, is_undoing: is_rollback, poll, now, health_asked_at, .. } = *self;
        Inputs {
            rules,
            hold,
            approved_stage: self.progress.approved.then_some(self.progress.approved_stage),
            is_rollback,
            is_trial: self.own_change().is_some(),
            holds_growth: false,
            wants_surge: false,
            has_extras: self.must_end_surge(),
            keeps_backlog: self.set.listing_pace.is_some_and(ListingPace::is_long),
            poll,
            now,
            health_asked_at,
        }
    }

    /// Lends a decision the run's checks, and returns its result and the questions that it has left open.
    fn with_checker<T>(&mut self, decide: impl FnOnce(&mut Checker<'_>) -> T) -> (T, Vec<Question>) {
        let checks = checks_in_force(self.rollout, &self.record.checks);
        let (state, statuses) = (&mut self.set.checks, &mut self.record.checks);
        let mut checker = Checker::new(state, statuses, &checks, &self.request.run_id, self.poll, self.now);
        let (result, questions) = (decide(&mut checker), checker.finish());
        let Checker { warnings, verdicts, .. } = checker;
        for warning in warnings {
            self.record.warn(warning);
        }
        for verdict in verdicts {
            self.add_history(Event::Compared, verdict);
        }
        (result, questions)
    }

    fn ask(&self, questions: impl IntoIterator<Item = Question>) -> Read {
        let (run, images) = (&self.request.run_id, self.progress.images.clone().unwrap_or_default());
        let read = |question| Read::Effect(Effect::Check(run.clone(), images.clone(), Box::new(question)));
        Read::All(questions.into_iter().take(QUESTIONS_AT_ONCE).map(read).collect())
    }

    /// Lends the run's checks to a decision that is not the rollout's, and asks the questions that it leaves open.
    pub fn ask_checks(&mut self, decide: impl FnOnce(&mut Checker<'_>)) -> Result<(), Read> {
        let ((), questions) = self.with_checker(decide);
        if questions.is_empty() { Ok(()) } else { Err(self.ask(questions)) }
    }

    /// Notes the images that the status and webhooks tell of: the one that most instances have, and the run's.
    pub fn note_images<'i>(&mut self, instances: impl IntoIterator<Item = &'i Instance>, to: Option<Image>) {
        let (to, mut counts) = (to.map(|image| image.to_string()), BTreeMap::<_, usize>::new());
        for instance in instances {
            let image = instance
                .image
                .as_ref()
                .map(|it| exact_image(it, instance.exact_version.as_deref()).to_string());
            *counts.entry(image).or_default() += 1;
        }
        let is_goal = |image: &Option<String>| {
            image.as_ref().zip(to.as_ref()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
        };
        let from = counts
            .into_iter()
            .max_by_key(|(image, count)| (!is_goal(image), *count))
            .and_then(|(image, _)| image);
        let images = &mut self.record.images;
        if self.is_undoing && !self.is_halting {
            images.restored.clone_from(&to);
        } else if !self.is_undoing {
            // A `roll` with no image that is resumed rolls whatever the model has by then.
            if images.asked.is_none() {
                images.before.clone_from(&from);
            }
            images.asked = to.clone().or(images.asked.take());
        }
        if self.rollout.checks.iter().any(|it| matches!(it.kind, CheckKind::Webhook(_))) {
            self.progress.images.get_or_insert(ImageChange { from, to });
        }
    }

    /// Asks the checks that must pass before anything is changed. `None` once they have.
    pub fn check_before_write<'i, Exit>(
        &mut self,
        instances: impl IntoIterator<Item = &'i Instance>,
    ) -> Result<Option<Transition<Exit>>, Read> {
        let rule = self.rollout.health;
        let serving: Vec<_> = instances.into_iter().filter(|it| it.judged_by(rule).is_serving()).collect();
        let ((unpassed, stop), questions) =
            self.with_checker(|it| (it.before_write(&serving), it.take_stop()));
        Ok(match stop {
            Some(_) if self.set.checks.has_commands() => Some(self.wait(Waiting::CommandsDeleted)),
            Some(stop) => Some(Transition::Stop(stop)),
            None if !questions.is_empty() => return Err(self.ask(questions)),
            None => (!unpassed.is_empty()).then(|| self.wait(Waiting::Checks(unpassed))),
        })
    }

    /// Makes these probes the source of the instances' health. `None` once this step's listing has that health.
    pub fn wait_for_backends<Exit>(
        &mut self,
        probes: &Probes,
        observed: &Observations,
    ) -> Option<Transition<Exit>> {
        let earlier = self.set.backends.take();
        // A run that has been planned on these probes does not go blind because one read of them is refused.
        let kept = earlier
            .as_ref()
            .filter(|_| probes.note.is_some() && self.progress.is_planned)
            .map(Backends::probes);
        let probes = kept.as_ref().unwrap_or(probes);
        if probes.found.is_empty() || self.progress.ignores_backends {
            // This step's listing has health from a source that no longer counts.
            return observed.backends.is_some().then_some(Transition::Checkpoint(Waiting::Azure));
        }
        let is_only_source = self.rollout.health == HealthRule::LoadBalancer;
        let is_judged_anew = earlier.as_ref().is_some_and(|it| !it.is_for(is_only_source, self.is_undoing));
        let backends =
            self.set.backends.insert(Backends::new(probes, is_only_source, self.is_undoing, earlier));
        let is_first_look = !self.progress.is_planned && observed.backends.is_some();
        if backends.is_new() || is_judged_anew || (is_first_look && backends.ignore_dead_probes()) {
            return Some(Transition::Checkpoint(Waiting::Backends));
        } else if observed.backends.is_some()
            && backends.error().is_none_or(|it| it.class != ErrorClass::Permanent)
        {
            for Probe { id, .. } in backends.ignored() {
                self.record.warn(printable(&format!(
                    "{id} passed no instance before the run, so its probe is left out"
                )));
            }
            if is_first_look && observed.backends.as_ref().is_some_and(BackendHealth::doubts_a_failure) {
                self.record.warn(PROBE_IN_DOUBT.to_owned());
            }
            return None;
        } else if self.gives_up_on_backends() {
            return Some(Transition::Checkpoint(Waiting::Azure));
        }
        let Some(error) = self.set.backends.as_mut().and_then(Backends::take_error) else {
            return Some(self.wait(Waiting::Backends));
        };
        if error.class == ErrorClass::Permanent && !is_only_source && !self.progress.is_planned {
            self.do_without_backends(&error.to_string());
            return Some(Transition::Checkpoint(Waiting::Azure));
        }
        Some(
            self.back_off(READING_BACKENDS, &error.into())
                .map_or_else(Transition::Stop, |()| self.wait(Waiting::Backends)),
        )
    }

    /// Lets a rollback go on without load balancers that give no reading, and says whether it now does.
    pub fn gives_up_on_backends(&mut self) -> bool {
        let Some(backends) = self.set.backends.as_mut().filter(|_| self.is_undoing) else { return false };
        let is_refused = backends.error().is_some_and(|error| error.class == ErrorClass::Permanent);
        if !is_refused && !backends.is_overdue(self.poll, self.now) {
            return false;
        }
        let why = backends.error().map_or_else(|| "no answer has come".to_owned(), ToString::to_string);
        self.do_without_backends(&why);
        true
    }

    fn do_without_backends(&mut self, why: &str) {
        self.record.warn(format!("{READING_BACKENDS} failed, so the run does without it: {why}"));
        (self.set.backends, self.set.backoff, self.progress.ignores_backends) = (None, None, true);
    }

    /// Keeps a diagnosis of each of these instances that the run has none of, before anything can erase their disks.
    pub fn diagnose<'i>(
        &mut self,
        failed: impl IntoIterator<Item = (&'i Instance, &'i str)>,
    ) -> Result<(), Read> {
        let failed: Vec<_> = failed.into_iter().collect();
        if let Some((instance, _)) = failed.first() {
            self.progress.culprit = Some(describe_host(instance));
        }
        let known = &self.progress.diagnosed;
        let read = |(instance, reason): (&Instance, &str)| {
            let diagnosis = Diagnosis::of(instance, Some(reason), &self.record.checks, self.now);
            let diagnosis = Diagnosis { failed_in: Some(self.request.run_id.clone()), ..diagnosis };
            Read::Diagnosis(Box::new((instance.clone(), diagnosis)))
        };
        let new = failed.into_iter().filter(|(instance, _)| !known.contains(&instance.vm_id));
        let reads: Vec<_> = new.take(MAX_DIAGNOSES.saturating_sub(known.len())).map(read).collect();
        if reads.is_empty() { Ok(()) } else { Err(Read::All(reads)) }
    }

    /// Asks the rollout what comes next, and puts its counts and warnings in the run's record.
    pub fn next_in_rollout<'m>(
        &mut self,
        progress: &mut Progress,
        members: &[Member<'m>],
        observed: &Observations,
        other_work: OtherWork,
        inputs: Inputs<'_>,
    ) -> Result<RolloutStep<'m>, Read> {
        if inputs.is_trial && !inputs.is_rollback {
            progress.take_on(members, &mut self.set.on_trial);
        }
        let (decision, questions) =
            self.with_checker(|checker| progress.next(inputs, members, checker, other_work));
        // A rollback leaves the stages as they were when the change was stopped.
        if !self.is_undoing {
            self.record.stages = progress.stages(inputs, members, &decision);
        }
        self.count(progress, members, observed);
        self.set.health = Some(SetHealth::of(members.iter().map(|member| member.instance), self.now));
        // No read may come between a checkpoint's decision and its commit.
        if !matches!(decision, Decision::Checkpoint(_)) {
            self.diagnose(progress.suspects(members, &decision))?;
        }
        self.carry_out(progress, decision, questions)
    }

    /// The same for a set of which only `members` have been read.
    pub fn next_between_listings<'m>(
        &mut self,
        progress: &mut Progress,
        members: &[Member<'m>],
        observed: &Observations,
        may_call: bool,
    ) -> Result<RolloutStep<'m>, Read> {
        let inputs = self.rollout_inputs();
        let (decision, questions) =
            self.with_checker(|checker| progress.next_between_listings(inputs, members, checker, may_call));
        self.count(progress, members, observed);
        self.carry_out(progress, decision, questions)
    }

    /// Brings the counts in the run's record up to date.
    pub fn count(&mut self, progress: &Progress, members: &[Member<'_>], observed: &Observations) {
        let counts = &mut self.record.counts;
        match &observed.listing {
            Some(listing) if listing.is_partial() => {
                progress.recount(counts, |vm| self.set.is_extra(vm));
            }
            Some(listing) => *counts = with_outsiders(progress.counts(members), &listing.outsiders),
            None => *counts = progress.counts(members),
        }
    }

    fn carry_out<'m>(
        &mut self,
        progress: &mut Progress,
        decision: Decision<'m>,
        questions: Vec<Question>,
    ) -> Result<RolloutStep<'m>, Read> {
        let is_cleaning_up = self.set.checks.has_commands();
        Ok(match decision {
            Decision::ReadInstances(ids) => {
                return Err(Read::All(ids.into_iter().map(Read::Instance).collect()));
            }
            Decision::Surge => RolloutStep::Surge,
            Decision::AskChecks => return Err(self.ask(questions.into_iter().filter(|it| !it.is_slow))),
            // A check that had no answer last time is asked only once the step has nothing else to do.
            Decision::InFlight(_) | Decision::Wait(..) | Decision::AwaitApproval(_)
                if !questions.is_empty() =>
            {
                return Err(self.ask(questions));
            }
            // A few at a time, since a large budget would otherwise empty the subscription's bucket of reads.
            Decision::ReadProtection(ids) => {
                return Err(Read::All(
                    ids.into_iter().take(MAX_CALLS_IN_FLIGHT).map(Read::Protection).collect(),
                ));
            }
            Decision::Stop(_) | Decision::Done | Decision::Settled if is_cleaning_up => {
                if let Decision::Stop(stop) = decision {
                    progress.stop(stop);
                }
                RolloutStep::Other(self.wait(Waiting::CommandsDeleted))
            }
            Decision::Start(instances) => RolloutStep::Start(instances),
            Decision::InFlight(waiting) => RolloutStep::InFlight(waiting),
            Decision::Done => RolloutStep::Done,
            Decision::Checkpoint(waiting) => RolloutStep::Other(Transition::Checkpoint(waiting)),
            Decision::Wait(waiting, until) => RolloutStep::Other(Transition::Wait(waiting, until)),
            Decision::Grow(growth) => RolloutStep::Grow(growth),
            Decision::AwaitApproval(approval) => {
                if approval == Approval::NoHealthSignal {
                    self.record.warn(NO_HEALTH_SIGNAL.to_owned());
                }
                self.progress.hold_for_approval(progress.stage(), self.now);
                RolloutStep::Other(Transition::AwaitApproval)
            }
            Decision::Settled => RolloutStep::Other(Transition::Settled),
            Decision::Stop(stop) => RolloutStep::Other(Transition::Stop(stop)),
        })
    }
}

/// What a person needs to find an instance in logs and dashboards.
fn describe_host(instance: &Instance) -> String {
    let host = instance.guest.computer_name.as_ref().unwrap_or(&instance.guest.name);
    let image = instance.image.as_ref().map(|image| exact_image(image, instance.exact_version.as_deref()));
    let runs = image.map(|image| format!(", on {} {}", image.name(), image.version().unwrap_or_default()));
    printable(&format!("instance {} is host {host}{}", instance.id, runs.unwrap_or_default().trim_end()))
}
