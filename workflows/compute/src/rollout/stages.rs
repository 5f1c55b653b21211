//! How many instances may start: one stage at a time, and the next only after its bake and its approval.
//!
//! ```text
//! each stage:  Rolling ◄─► Baking ─► the next stage, or Open after the last
//! ```

use std::ops::ControlFlow;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthRule, HealthSource, SizedStage, Window};
use serde::{Deserialize, Serialize};

use super::budget::Candidate;
use super::member::{Availability, Member, Work};
use super::phase::InstancePhase;
use super::{Decision, Inputs, Progress};
use crate::checks::Checker;
use crate::ports::Instance;
use crate::run::{StageState, StageStatus, Stop, Waiting};

const BLIND_WITHOUT_CANARY: &str = "instances need the change, nothing reports their health, no check judges it, \
    and the run has no canary to look at. Ask again with a canary, or with `--health running`.";

/// How far the present stage has got. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "gate", rename_all = "snake_case")]
pub(super) enum Gate {
    /// Too few instances are healthy. One that is gone, or fails within `max_failed`, is replaced by another.
    #[serde(rename = "canary")]
    Rolling,
    /// The instances are healthy, and must stay so through the bake and the wait for approval.
    #[serde(rename = "soaking")]
    Baking { since: Timestamp },
    /// Every stage that the rules give has passed.
    Open,
}

/// What the stage and the rules allow just now. Instances that are already in progress go on regardless.
#[derive(Debug)]
pub(super) enum Allowance {
    /// Up to `count` more instances may start. If the stage `spreads`, it takes them from all zones in turn.
    Start {
        count: usize,
        spreads: bool,
    },
    Wait(Waiting, Timestamp),
    AwaitApproval(Approval),
}

impl Allowance {
    pub const NONE: Self = Self::Start { count: 0, spreads: false };
    const ALL: Self = Self::Start { count: usize::MAX, spreads: false };
}

/// Why a run needs a person's approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Approval {
    Required,
    /// Nothing but a person can say whether the canary serves.
    NoHealthSignal,
}

/// What holds for one decision, whichever stage it ends in.
#[derive(Clone, Copy)]
struct Remaining {
    in_progress: usize,
    /// The instances that a stage could start. A VM that is to be removed is not one.
    unstarted: usize,
    /// Whether there is any call still to make.
    has_more: bool,
    /// Whether an instance cannot be started until its protection is lifted.
    has_deferred: bool,
}

/// What a stage's percentage is of.
fn running(members: &[Member<'_>]) -> usize {
    members.iter().filter(|it| !it.instance.is_stopped() && it.work != Work::Removal && !it.is_extra).count()
}

impl Progress {
    /// Whether nothing but the instances' health could show that the change serves: no check, and no person.
    fn needs_health_signal(&self, inputs: Inputs<'_>, checker: &Checker<'_>) -> bool {
        let rules = inputs.rules;
        // A check that a person has overridden judges nothing, but it may have passed the canary before that.
        let has_passed_canary = rules.has_canary() && !self.is_at_canary();
        let has_check = rules.is_judged_by(if has_passed_canary { &rules.checks } else { checker.checks });
        let is_judged = has_check || checker.has_compared() || inputs.approved_stage.is_some();
        rules.health != HealthRule::Running && !inputs.is_rollback && !is_judged
    }

    pub fn stage(&self) -> usize {
        self.stage
    }

    pub fn is_at_canary(&self) -> bool {
        self.stage == 0 && !self.is_past_stages()
    }

    pub(super) fn baking_since(&self) -> Option<Timestamp> {
        if let Gate::Baking { since } = self.gate { Some(since) } else { None }
    }

    pub(super) fn stages_of(inputs: Inputs<'_>, members: &[Member<'_>]) -> Vec<SizedStage> {
        inputs.rules.stages_for(running(members))
    }

    /// The present stage as people count them: from 1, and without a canary of no instances.
    pub(super) fn stage_number(&self, inputs: Inputs<'_>, members: &[Member<'_>]) -> Option<usize> {
        if inputs.rules.checks.is_empty() || inputs.is_rollback {
            return None;
        }
        let stages = Self::stages_of(inputs, members);
        let present = if self.is_past_stages() { stages.len() } else { self.stage };
        let earlier = StageStatus::pending(&stages, running(members), inputs.rules.max_surge)
            .filter(|(place, _)| *place < present);
        Some(earlier.count() + 1)
    }

    pub(super) fn is_past_stages(&self) -> bool {
        self.gate == Gate::Open
    }

    /// Whether an instance takes up one of the present stage's places.
    pub(super) fn counts_for_stage(&self, Member { instance, .. }: &Member<'_>) -> bool {
        self.phase(&instance.vm_id).is_some_and(|phase| {
            phase.is_in_progress() || (*phase == InstancePhase::Done && !instance.is_stopped())
        })
    }

    /// The instances that serve with the change, and that this run has not given it to.
    pub(super) fn changed_by_others<'a>(&self, members: &[Member<'a>]) -> Vec<&'a Instance> {
        let is_such = |Member { instance, work, availability, .. }: &&Member<'_>| {
            (*work, *availability) == (Work::None, Availability::Serving)
                && !instance.is_stopped()
                && self.phase(&instance.vm_id).is_none()
        };
        members.iter().filter(is_such).map(|member| member.instance).collect()
    }

    /// How many of its own instances the stage takes.
    ///
    /// No more than a stage's share is to have the change before its bake, whether by scale-out or by earlier runs.
    /// But only an instance that this run has changed can be its canary. A later stage takes on others, and watches them.
    fn places(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        remaining: Remaining,
        stage: SizedStage,
    ) -> usize {
        let Some(limit) = stage.limit else { return usize::MAX };
        if !inputs.rules.has_stages() || limit == 0 {
            return limit;
        }
        let others = self.changed_by_others(members);
        if self.stage == 0 {
            return limit.saturating_sub(others.len()).max(1);
        } else if self.gate == Gate::Rolling && remaining.unstarted > 0 {
            let free = limit.saturating_sub(self.proven(members).count() + remaining.in_progress);
            self.phases
                .extend(others.into_iter().take(free).map(|it| (it.vm_id.clone(), InstancePhase::Done)));
        }
        limit
    }

    /// Moves past each stage whose time has come. `waiting` holds the instances that are waiting for a call.
    pub(super) fn allowance(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        waiting: &[Candidate<'_, '_>],
        checker: &mut Checker<'_>,
    ) -> Allowance {
        let Inputs { rules, now, .. } = inputs;
        let remaining = Remaining {
            in_progress: self.in_progress().count(),
            unstarted: waiting
                .iter()
                .filter(|it| !it.is_in_progress && it.member.work != Work::Removal)
                .count(),
            has_more: !waiting.is_empty() || inputs.holds_growth,
            has_deferred: members
                .iter()
                .any(|it| it.work == Work::Deferred && self.phase(&it.instance.vm_id).is_none()),
        };
        let is_blind = self.health == HealthSource::None
            && self.needs_health_signal(inputs, checker)
            && members.iter().all(|member| member.instance.health.is_none());
        // A plan with no canary is refused where nothing reports health. But work can turn up after the plan, and a
        // check can be overridden.
        if is_blind && remaining.unstarted > 0 {
            if !rules.has_canary() {
                self.stop(Stop::Halted(BLIND_WITHOUT_CANARY.to_owned()));
                return Allowance::NONE;
            } else if !self.is_at_canary() {
                (self.stage, self.gate) = (0, Gate::Rolling);
            }
        }
        let stages = Self::stages_of(inputs, members);
        let allowance = loop {
            let ahead = stages.get(self.stage..).filter(|_| !self.is_past_stages());
            let Some([stage, later @ ..]) = ahead else { break Allowance::ALL };
            checker.stage = self.stage_number(inputs, members);
            match self.advance_stage(inputs, members, remaining, *stage, later, checker) {
                ControlFlow::Break(allowance) => break allowance,
                ControlFlow::Continue(()) if later.is_empty() => self.gate = Gate::Open,
                ControlFlow::Continue(()) => (self.stage, self.gate) = (self.stage + 1, Gate::Rolling),
            }
        };

        // A later stage that lacks instances holds up growth and removals too.
        let is_short =
            self.stage > 0 && !self.is_past_stages() && remaining.unstarted + remaining.in_progress == 0;
        if !matches!(allowance, Allowance::Start { .. }) {
            allowance
        } else if remaining.has_more
            && let Some(opens_at) = Window::next_opening(&rules.window, now)
        {
            Allowance::Wait(Waiting::MaintenanceWindow, opens_at)
        } else if remaining.has_deferred && (!remaining.has_more || is_short) {
            Allowance::Wait(Waiting::ProtectionLifted, after(now, inputs.poll.grace_period()))
        } else {
            allowance
        }
    }

    /// What the present stage allows, or `Continue` once it has passed.
    fn advance_stage(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        remaining: Remaining,
        stage: SizedStage,
        later: &[SizedStage],
        checker: &mut Checker<'_>,
    ) -> ControlFlow<Allowance> {
        let Remaining { in_progress, unstarted, has_more, has_deferred } = remaining;
        let mut limit = self.places(inputs, members, remaining, stage);
        let done = self.proven(members).count();
        // Something must be left to approve, even where only some of the instances need the change.
        let needs_approval =
            later.iter().chain([&stage]).any(|stage| stage.approval && stage.limit.is_some());
        if needs_approval && (self.stage == 0 || !has_deferred) {
            limit = limit.min((done + in_progress + unstarted).saturating_sub(1).max(1));
        }

        // A set may have fewer instances to roll than the stage has places.
        let expects_more = match self.stage {
            0 => inputs.holds_growth && done == 0 && self.failures().next().is_none(),
            _ => has_deferred,
        };
        let is_full = done >= limit || (unstarted + in_progress == 0 && !expects_more);
        // Were a middle stage to start again whenever one of its instances left, autoscale could hold it for ever.
        let must_stay_full = self.stage == 0 || stage.limit.is_none() || done <= limit / 2;
        // A surge's extra instances are all canaries, however few the stage asks for.
        let is_unproven = |it: &Member<'_>| {
            it.is_extra && self.phase(&it.instance.vm_id).is_some_and(InstancePhase::is_in_progress)
        };
        let is_settled =
            if self.stage == 0 { limit == 0 || !members.iter().any(is_unproven) } else { in_progress == 0 };
        self.gate = match self.gate {
            Gate::Rolling if is_full && is_settled => Gate::Baking { since: inputs.now },
            Gate::Baking { .. } if !is_full && must_stay_full => Gate::Rolling,
            gate => gate,
        };
        let stay = ControlFlow::Break(Allowance::Start {
            count: limit.saturating_sub(done + in_progress),
            spreads: stage.limit.is_some(),
        });
        let Gate::Baking { since } = self.gate else { return stay };
        // Creation and plain growth change no instance, and so have no stages.
        if self.only_verifies && !has_more {
            return stay;
        }

        let (until, unpassed) = (after(since, stage.bake), self.check_stage(inputs, members, checker));
        if done > 0 && limit > 0 && inputs.now < until {
            let waiting =
                if self.stage == 0 { Waiting::CanarySoak { until } } else { Waiting::Bake { until } };
            return ControlFlow::Break(Allowance::Wait(waiting, until.min(self.next_poll_at)));
        } else if !unpassed.is_empty() {
            return ControlFlow::Break(Allowance::Wait(Waiting::Checks(unpassed), self.next_poll_at));
        } else if done > 0 && limit > 0 && !inputs.has_been_seen_for(since, stage.bake) {
            return ControlFlow::Break(Allowance::Wait(Waiting::Backends, self.next_poll_at));
        }
        // With nothing left to do, the run stays in its last stage, so that work which turns up late is held too.
        let goes_on = has_more || (done > 0 && !later.is_empty());
        // Naming one instance after another must not get a change past its approval.
        let holds_at_end = stage.limit.is_none() || !inputs.rules.instances.is_empty();
        let is_held = stage.approval && (goes_on || (holds_at_end && done > 0));
        match self.missing_approval(inputs, members, is_held, checker) {
            Some(approval) => ControlFlow::Break(Allowance::AwaitApproval(approval)),
            None if goes_on => ControlFlow::Continue(()),
            None => stay,
        }
    }

    fn missing_approval(
        &self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        is_held: bool,
        checker: &Checker<'_>,
    ) -> Option<Approval> {
        let reports: Vec<_> = self.proven(members).map(|member| member.instance.health.is_some()).collect();
        if self.needs_health_signal(inputs, checker) && !reports.is_empty() && !reports.contains(&true) {
            Some(Approval::NoHealthSignal)
        } else {
            (is_held && inputs.approved_stage < Some(self.stage)).then_some(Approval::Required)
        }
    }

    /// The stages as `status` shows them, after `decision`.
    pub fn stages(
        &self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        decision: &Decision<'_>,
    ) -> Vec<StageStatus> {
        let has_work = !self.only_verifies || members.iter().any(|member| member.work == Work::Needed);
        let has_tried_nothing = *decision == Decision::Done && self.proven(members).next().is_none();
        if !inputs.rules.has_stages() || !has_work || has_tried_nothing {
            return Vec::new();
        }
        let total = running(members);
        let stages = inputs.rules.stages_for(total);
        let present = if self.is_past_stages() { stages.len() } else { self.stage };
        let with_state = |(place, stage): (usize, StageStatus)| {
            let (state, bake_ends_at) = match (decision, self.gate) {
                _ if place < present => (StageState::Passed, None),
                (Decision::Done, _) => (StageState::Passed, None),
                _ if place > present => (StageState::Pending, None),
                (Decision::AwaitApproval(_), _) => (StageState::AwaitingApproval, None),
                (_, Gate::Baking { since }) => (StageState::Baking, Some(after(since, stage.bake))),
                (_, Gate::Rolling | Gate::Open) => (StageState::Rolling, None),
            };
            StageStatus { state, bake_ends_at, ..stage }
        };
        StageStatus::pending(&stages, total, inputs.rules.max_surge).map(with_state).collect()
    }
}
