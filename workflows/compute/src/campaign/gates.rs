//! What lies between two named waves: the bake, the checks and the approval.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Control, OnFailure, WaveRules, one_line, printable};
use serde::{Deserialize, Serialize};

use super::state::{Campaign, Direction};
use super::waves::NextStep;
use crate::checks::{Answered, Bake, Checker, is_overridden, lacks_check};
use crate::run::{CheckState, CheckStatus, Event, PollPolicy, RunState, Sent, Stop, Waiting};

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NamedWave {
    pub rules: WaveRules,
    pub gate: Gate,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
}

/// How far the campaign has got with what follows a wave. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gate {
    /// The wave is not done.
    Closed,
    Baking {
        since: Timestamp,
    },
    AwaitingApproval {
        baked_from: Timestamp,
        since: Timestamp,
    },
    /// An approval may come days after the bake, so the checks are asked and the sets are read once more.
    Approved {
        baked_from: Timestamp,
        at: Timestamp,
    },
    Passed,
}

impl NamedWave {
    pub fn new(rules: WaveRules) -> Self {
        Self { checks: rules.checks.iter().map(CheckStatus::pending).collect(), rules, gate: Gate::Closed }
    }

    /// A wave with nothing to wait for.
    pub fn without_gate(rules: WaveRules) -> Self {
        Self::new(WaveRules { bake: None, checks: Vec::new(), approval: false, ..rules })
    }

    pub fn bake(&self) -> Duration {
        self.rules.bake.unwrap_or_default()
    }

    fn has_gate(&self) -> bool {
        !self.bake().is_zero() || !self.rules.checks.is_empty() || self.rules.approval
    }
}

impl Campaign {
    pub fn named_wave(&self, wave: u32) -> Option<&NamedWave> {
        self.waves.get(usize::try_from(wave).ok()?)
    }

    /// The wave's name, or else its number.
    pub fn wave_name(&self, wave: u32) -> String {
        self.named_wave(wave).map_or_else(|| wave.to_string(), |it| it.rules.name.clone())
    }

    /// The first named wave that has not passed.
    pub fn current_wave(&self) -> Option<(u32, &NamedWave)> {
        (0..).zip(&self.waves).find(|(_, wave)| wave.gate != Gate::Passed)
    }

    fn current_wave_mut(&mut self) -> Option<&mut NamedWave> {
        self.waves.iter_mut().find(|wave| wave.gate != Gate::Passed)
    }

    /// Begins the bake of a wave that is done. Each row for the history goes in `rows`.
    pub(super) fn begin_bake(&mut self, rows: &mut Vec<(Event, String)>, now: Timestamp) {
        if self.direction != Direction::Forward || self.is_held_up() {
            return;
        }
        let open = self.open_wave().unwrap_or(u32::MAX);
        for (_, wave) in (0..open).zip(&mut self.waves).filter(|(_, wave)| wave.gate != Gate::Passed) {
            if !wave.has_gate() {
                wave.gate = Gate::Passed;
                continue;
            } else if wave.gate == Gate::Closed {
                wave.gate = Gate::Baking { since: now };
                self.checks_since = Some(after(now, wave.bake()));
                let bake = humantime::format_duration(wave.bake());
                let bake =
                    if wave.bake().is_zero() { String::new() } else { format!(", and bakes for {bake}") };
                rows.push((Event::Wave, format!("{} is done{bake}", wave.rules.name)));
            }
            return;
        }
    }

    /// A wave that is rolled again has proved nothing yet, and no gate that was open can count what it has seen.
    pub(super) fn close_gates(&mut self, rolled_again: u32) {
        for (number, wave) in (0..).zip(&mut self.waves) {
            if number == rolled_again || wave.gate != Gate::Passed {
                wave.gate = Gate::Closed;
            }
        }
        self.checking.stop();
    }

    pub(super) fn absorb_answers(&mut self, answers: Vec<Answered>, now: Timestamp) {
        if let Some(wave) = self.waves.iter_mut().find(|wave| wave.gate != Gate::Passed) {
            self.checking.absorb(answers, &mut wave.checks, now);
        }
    }

    /// What the open gate needs next. `None` if there is none.
    pub(super) fn pass_gate(
        &mut self,
        may_ask: bool,
        poll: PollPolicy,
        rows: &mut Vec<(Event, String)>,
        now: Timestamp,
    ) -> Option<NextStep> {
        let (number, wave) = self.current_wave()?;
        let (name, gate, approval) = (wave.rules.name.clone(), wave.gate, wave.rules.approval);
        let (since, until) = match gate {
            Gate::Closed | Gate::Passed => return None,
            Gate::AwaitingApproval { .. } => return Some(NextStep::AwaitApproval(Some(name))),
            Gate::Baking { since } => (since, after(since, wave.bake())),
            Gate::Approved { baked_from, at } => (baked_from, at),
        };
        let next_poll = after(now, poll.interval);
        let has_checks = !wave.rules.checks.is_empty();
        let unpassed = match self.ask_checks(number, since, until, may_ask, poll, now) {
            Ok(unpassed) => unpassed,
            Err(NextStep::End(_, Some(cause))) if self.cause.is_some() => {
                rows.push((Event::RollingBack, cause));
                return Some(NextStep::Checkpoint(Waiting::RollbackToStart));
            }
            Err(next) => return Some(next),
        };
        if now < until {
            let wake_at = if has_checks { until.min(next_poll) } else { until };
            return Some(NextStep::Wait(Waiting::WaveBake { wave: name, until }, wake_at));
        } else if !unpassed.is_empty() {
            return Some(NextStep::Wait(Waiting::Checks(unpassed), next_poll));
        } else if !self.has_fresh_checks() {
            return Some(NextStep::Wait(Waiting::FinishedSets, next_poll));
        }
        self.checking.stop();
        if approval && matches!(gate, Gate::Baking { .. }) {
            self.current_wave_mut()?.gate = Gate::AwaitingApproval { baked_from: since, since: now };
            return Some(NextStep::AwaitApproval(Some(name)));
        }
        self.current_wave_mut()?.gate = Gate::Passed;
        rows.push((Event::Wave, format!("{name} has passed")));
        Some(NextStep::Checkpoint(Waiting::FinishedSets))
    }

    /// Names the checks that have yet to pass, or says what must happen first.
    fn ask_checks(
        &mut self,
        number: u32,
        since: Timestamp,
        until: Timestamp,
        may_ask: bool,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Result<Vec<String>, NextStep> {
        let Some(NamedWave { rules, checks: statuses, .. }) = self.waves.get_mut(number as usize) else {
            return Ok(Vec::new());
        };
        let checks: Vec<_> = rules.checks.iter().filter(|it| !is_overridden(it, statuses)).cloned().collect();
        let mut checker =
            Checker::new(&mut self.checking, statuses, &checks, &self.request.run_id, poll, now);
        let length = until.duration_since(since).unsigned_abs();
        let unpassed = checker.after_stage(Bake { since, length, compared_stages: 0 }, &[], &[]);
        let (stop, questions) = (checker.take_stop(), checker.finish());
        for warning in std::mem::take(&mut checker.warnings) {
            self.record.warn(format!("wave {}: {warning}", rules.name));
        }
        let wave = rules.name.clone();
        let failed = statuses.iter().find(|it| it.state == CheckState::Failed).map(|it| it.name.clone());
        let reason = match stop {
            None if may_ask && !questions.is_empty() => return Err(NextStep::AskChecks(wave, questions)),
            None => return Ok(unpassed),
            Some(Stop::Unhealthy(cause)) if self.checking.stop() == Some(OnFailure::Rollback) => {
                let cause = format!("after wave {wave}, {cause}, so the campaign is rolled back.");
                self.cause = Some(cause.clone());
                self.turn(Direction::RollingBack, Control::Rollback, now);
                cause
            }
            Some(Stop::Unhealthy(cause)) => format!(
                "after wave {wave}, {cause}. On the campaign, `rollback` undoes it and `resume` bakes the wave again. If \
                 the check is wrong, `resume --override {} --note WHY`.",
                failed.unwrap_or_default()
            ),
            Some(stop) => format!("after wave {wave}, {}", stop.into_reason().unwrap_or_default()),
        };
        Err(NextStep::End(RunState::Halted, Some(reason)))
    }

    /// Takes an `approve` for the wave that waits for one. It never holds for a gate that has yet to be reached.
    pub(super) fn approve_gate(
        &mut self,
        named: Option<&str>,
        sent: Option<Sent>,
        now: Timestamp,
    ) -> Result<(), String> {
        let Some((_, wave)) = self.current_wave() else {
            return named.map_or(Ok(()), |_| {
                Err("the campaign has no named wave that waits for approval".to_owned())
            });
        };
        let name = &wave.rules.name;
        if let Some(named) = named.filter(|named| named != name) {
            return Err(format!("it is for wave {named}, and the campaign is at wave {name}"));
        }
        match wave.gate {
            Gate::AwaitingApproval { since, .. }
                if sent.is_some_and(|it| it.precedes(&Sent { at: since, sequence: None })) =>
            {
                Err(format!("it was sent before wave {name} began to wait for approval"))
            }
            Gate::AwaitingApproval { baked_from, .. } => {
                self.checks_since = Some(now);
                if let Some(wave) = self.current_wave_mut() {
                    wave.gate = Gate::Approved { baked_from, at: now };
                }
                Ok(())
            }
            // It is for the sets in flight, which may wait after their own canaries.
            Gate::Closed if self.in_flight().next().is_some() => Ok(()),
            Gate::Approved { .. } => Ok(()),
            _ => {
                Err(format!("wave {name} is not waiting for approval yet, and none can be given beforehand"))
            }
        }
    }

    /// Lets the open gate go on after a pause or a halt. A check that has failed must hold through a whole new bake.
    pub(super) fn reopen_gate(
        &mut self,
        overrides: &[String],
        note: Option<&str>,
        now: Timestamp,
    ) -> Result<(), String> {
        let known: Vec<_> =
            self.waves.iter().flat_map(|wave| &wave.checks).map(|it| it.name.clone()).collect();
        if let Some(name) = overrides.iter().find(|name| !known.contains(name)) {
            return Err(format!(
                "the campaign {}. A set's own check is overridden on that set",
                lacks_check(name, &known)
            ));
        }
        self.checking.stop();
        for wave in &mut self.waves {
            for check in wave.checks.iter_mut().filter(|check| overrides.contains(&check.name)) {
                check.state = CheckState::Overridden;
                (check.detail, check.checked_at) = (note.map(|note| printable(&one_line(note))), Some(now));
            }
            if wave.checks.iter().any(|check| check.state == CheckState::Failed) {
                wave.gate = Gate::Closed;
            }
            wave.checks.iter_mut().for_each(CheckStatus::reopen);
        }
        Ok(())
    }
}
