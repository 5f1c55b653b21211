//! The Run Commands of `command` checks. Each is started at most once, and is deleted whatever becomes of its run.
//!
//! ```text
//! Unsent ─► Unconfirmed ─► Running ─► Spent ─► Deleting ─► (gone)
//!    ▲───────────┘ refused, or not there once it can no longer land
//! ```
//!
//! Azure may run a script again for a repeated PUT, or after a reimage. So the intent is committed before the PUT, a
//! lost PUT is repeated only once Azure shows that it never landed, the result is committed before the DELETE, and an
//! instance is not taken down until its commands are gone.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Check, CheckKind, Command};
use serde::{Deserialize, Serialize};

use super::Checking;
use super::question::CheckResult;
use crate::ports::{CommandId, ErrorClass, Execution, Instance, InstanceId};
use crate::run::{PollPolicy, PortError, RunId, is_default};

/// For how many polls rollset tries to be rid of a command that nothing wants.
const POLLS_TO_DELETE: u32 = 60;

/// And with how many calls at least, since those polls may have passed while no worker was running.
const FEWEST_DELETES: u32 = 3;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct GuestCommand {
    id: CommandId,
    instance: InstanceId,
    check: String,
    /// The key of the ask that the command is for, or nothing once that has been dropped.
    pub ask: String,
    state: State,
    /// When it entered that state.
    since: Timestamp,
    /// When its PUT was last sent.
    sent_at: Timestamp,
    next_at: Timestamp,
    /// Since when nothing has wanted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unwanted_since: Option<Timestamp>,
    /// How many times its DELETE has been intended.
    #[serde(default, skip_serializing_if = "is_default")]
    deletes: u32,
    /// Whether the call that the last commit intended is for this command.
    #[serde(default, skip_serializing_if = "is_default")]
    is_calling: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Unsent,
    /// Its PUT may have landed.
    Unconfirmed,
    Running,
    /// It exists, and is of no more use.
    Spent,
    Deleting,
}

/// A write for a command.
#[derive(Clone, Debug)]
pub(crate) enum CommandCall {
    Start { id: CommandId, command: Command, timeout: Duration },
    Delete(CommandId),
}

/// What Azure showed of a command.
pub(crate) struct CommandReply {
    pub id: CommandId,
    pub asked_at: Timestamp,
    pub execution: Result<Option<Execution>, PortError>,
}

impl GuestCommand {
    fn enter(&mut self, state: State, now: Timestamp) {
        (self.state, self.since) = (state, now);
    }

    fn rest(&mut self, error: Option<&PortError>, poll: PollPolicy, now: Timestamp) {
        let usual = if error.is_some() { poll.slow_interval() } else { poll.interval / 2 };
        self.next_at = after(now, error.and_then(PortError::retry_after).unwrap_or_default().max(usual));
    }
}

impl Checking {
    pub(super) fn add_command(&mut self, key: &str, check: &Check, instance: &Instance, run: &RunId) {
        self.command_count += 1;
        // An earlier command for the same ask has no say in this one.
        self.commands.iter_mut().filter(|command| command.ask == key).for_each(|command| command.ask.clear());
        self.commands.push(GuestCommand {
            id: CommandId {
                instance: instance.guest.resource_id.clone(),
                location: instance.guest.location.clone(),
                name: format!("rollset-{run}-{}", self.command_count),
            },
            instance: instance.id.clone(),
            check: check.name.clone(),
            ask: key.to_owned(),
            state: State::Unsent,
            since: Timestamp::UNIX_EPOCH,
            sent_at: Timestamp::UNIX_EPOCH,
            next_at: Timestamp::UNIX_EPOCH,
            unwanted_since: None,
            deletes: 0,
            is_calling: false,
        });
    }

    pub(super) fn has_command_for(&self, key: &str) -> bool {
        self.commands.iter().any(|command| command.ask == key)
    }

    pub(super) fn has_command_on(&self, instance: &InstanceId) -> bool {
        self.commands.iter().any(|command| command.instance == *instance)
    }

    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Takes in what Azure has shown, and returns the commands that are due to be read.
    pub fn review_commands(
        &mut self,
        replies: Vec<CommandReply>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Vec<CommandId> {
        // The worker that intended this call died, and may have sent it just now.
        for command in self.commands.iter_mut().filter(|command| command.is_calling) {
            (command.is_calling, command.since) = (false, now);
        }
        for reply in replies {
            self.absorb_reply(reply, poll, now);
        }
        let is_due =
            |it: &&GuestCommand| !matches!(it.state, State::Unsent | State::Spent) && it.next_at <= now;
        self.commands.iter().filter(is_due).map(|command| command.id.clone()).collect()
    }

    fn absorb_reply(&mut self, reply: CommandReply, poll: PollPolicy, now: Timestamp) {
        let Some(index) = self.commands.iter().position(|command| command.id == reply.id) else { return };
        let command = &mut self.commands[index];
        command.rest(reply.execution.as_ref().err(), poll, now);
        let cannot_land = reply.asked_at >= after(command.since, poll.grace_period());
        let (state, result) = match (command.state, reply.execution) {
            (State::Deleting, Ok(None)) => return drop(self.commands.remove(index)),
            (State::Deleting, _) if cannot_land => (State::Spent, None),
            (State::Deleting | State::Spent | State::Unsent, _) => return,
            (state, Err(error)) => (state, Some(CheckResult::NoAnswer(error.to_string()))),
            (State::Unconfirmed, Ok(None)) if cannot_land => (State::Unsent, None),
            // A command that has just been made may not show yet.
            (_, Ok(None)) if !cannot_land => return,
            (_, Ok(None)) => {
                (State::Spent, Some(CheckResult::Lost("somebody deleted its Run Command".to_owned())))
            }
            (_, Ok(Some(Execution::Running))) => {
                (State::Running, Some(CheckResult::NotYet("its script is running".to_owned())))
            }
            (_, Ok(Some(Execution::Aborted(why)))) => (State::Spent, Some(CheckResult::Lost(why))),
            (_, Ok(Some(Execution::Exited { code: 0, .. }))) => {
                (State::Spent, Some(CheckResult::Passed("exit code 0".to_owned())))
            }
            (_, Ok(Some(Execution::Exited { code, said }))) => {
                let reason = if said.is_empty() {
                    format!("exit code {code}")
                } else {
                    format!("exit code {code}: {said}")
                };
                (State::Spent, Some(CheckResult::Failed(reason)))
            }
        };
        if state != command.state {
            command.enter(state, now);
        }
        if matches!(state, State::Unsent | State::Spent) {
            command.next_at = now;
        }
        if let Some((ask, result)) = self.asks.get_mut(&command.ask).zip(result) {
            ask.record(result, command.sent_at, now);
        }
    }

    /// Drops the commands that nothing wants and that never started, and gives up on those that cannot be deleted.
    /// Returns a warning for each of those.
    pub fn drop_commands(&mut self, poll: PollPolicy, now: Timestamp) -> Vec<String> {
        let mut warnings = Vec::new();
        self.commands.retain_mut(|command| {
            if !self.asks.contains_key(&command.ask) {
                command.ask.clear();
            }
            if command.ask.is_empty() || matches!(command.state, State::Spent | State::Deleting) {
                command.unwanted_since.get_or_insert(now);
            }
            let Some(since) = command.unwanted_since else { return true };
            let is_hopeless = now >= after(since, poll.interval.saturating_mul(POLLS_TO_DELETE))
                && command.deletes >= FEWEST_DELETES
                && command.state == State::Deleting;
            if is_hopeless {
                warnings.push(format!(
                    "the Run Command {} on instance {} could not be deleted, and may run again after a reimage; delete it",
                    command.id.name, command.instance
                ));
            }
            !is_hopeless && command.state != State::Unsent
        });
        warnings
    }

    /// Intends the next write that is due, if one is. With `lets_finish`, no script that is running is stopped.
    pub fn next_command_call(
        &mut self,
        checks: &[Check],
        lets_finish: bool,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Option<CommandCall> {
        self.commands.iter_mut().find_map(|command| {
            let waited = |polls| {
                command.unwanted_since.is_some_and(|since| now >= after(since, poll.interval * polls))
            };
            let call = match command.state {
                State::Unsent if command.next_at <= now => {
                    let check = checks.iter().find(|check| check.name == command.check)?;
                    let CheckKind::Command(script) = &check.kind else { return None };
                    command.enter(State::Unconfirmed, now);
                    command.sent_at = now;
                    // The check's own time limit comes first, since Linux reports a script that it killed as failed.
                    let timeout = check.timeout.saturating_add(Duration::from_mins(2));
                    CommandCall::Start { id: command.id.clone(), command: script.clone(), timeout }
                }
                State::Spent if command.next_at <= now => CommandCall::Delete(command.id.clone()),
                State::Running if waited(if lets_finish { POLLS_TO_DELETE / 2 } else { 0 }) => {
                    CommandCall::Delete(command.id.clone())
                }
                // Reads have kept failing, and its PUT can no longer land.
                State::Unconfirmed if waited(POLLS_TO_DELETE / 2) => CommandCall::Delete(command.id.clone()),
                _ => return None,
            };
            if matches!(call, CommandCall::Delete(_)) {
                command.enter(State::Deleting, now);
                command.deletes += 1;
            }
            command.is_calling = true;
            Some(call)
        })
    }

    /// Records the reply to a command's write, and says whether the last call was one.
    pub fn record_command_call(
        &mut self,
        error: Option<&PortError>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> bool {
        let Some(command) = self.commands.iter_mut().find(|command| command.is_calling) else { return false };
        (command.is_calling, command.since) = (false, now);
        command.rest(error, poll, now);
        match (command.state, error) {
            (State::Unconfirmed, None) => command.state = State::Running,
            (State::Unconfirmed, Some(error)) => {
                if error.class() != ErrorClass::OutcomeUnknown {
                    command.state = State::Unsent;
                }
                if let Some(ask) = self.asks.get_mut(&command.ask) {
                    // Waiting cannot bring a role, or a secret.
                    let is_final = error.class() == ErrorClass::Permanent
                        && error.azure().is_none_or(|it| it.status != Some(409));
                    let result = if is_final { CheckResult::Lost } else { CheckResult::NoAnswer };
                    ask.record(result(error.to_string()), now, now);
                }
            }
            _ => {}
        }
        true
    }
}
