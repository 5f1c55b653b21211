//! The commands that a person may want next, ready to paste.

use rollset_spec::TargetId;

use super::check_status::CheckState;
use super::job::ActionKind;
use super::state::RunState;
use super::status::RunStatus;

/// A command, and what it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NextStep {
    /// Such as `to go back`.
    pub purpose: &'static str,
    /// The whole command.
    pub command: String,
}

/// `controls` are those that would work, and `wave` is the one that a campaign is in.
///
/// A command may be read days later, so each control names its run, and an approval its wave.
pub fn next_steps(
    target: &TargetId,
    run: &RunStatus,
    controls: &[ActionKind],
    wave: Option<&str>,
) -> Vec<NextStep> {
    let name = target.unique_name();
    let step = |purpose, command: String| NextStep { purpose, command };
    let control = |purpose, action: ActionKind, flags: &str| {
        let command = format!("rollset {action} '{name}' --run-id {}{flags}", run.id);
        controls.contains(&action).then(|| step(purpose, command))
    };
    // A run that has rolled itself back counts no failures, since it has mended them.
    let has_undone_itself = run.state == RunState::RolledBack && run.action != ActionKind::Rollback;
    let has_failure =
        (has_undone_itself && run.reason.is_some()) || (run.instances.failed > 0 && !run.is_moving());
    let why = has_failure.then(|| step("to see why", format!("rollset diagnose '{name}'")));
    let back = || control("to go back", ActionKind::Rollback, "");
    let others = match run.state {
        RunState::AwaitingApproval => {
            let wave = wave.map(|wave| format!(" --wave {wave}")).unwrap_or_default();
            vec![control("to go on", ActionKind::Approve, &wave), back()]
        }
        RunState::Paused => vec![control("to go on", ActionKind::Resume, ""), back()],
        RunState::Halted => {
            let failed = run.checks.iter().find(|check| check.state == CheckState::Failed);
            let flags = failed.map(|check| format!(" --override {} --note WHY", check.name));
            let or_override = flags.and_then(|flags| control("to override", ActionKind::Resume, &flags));
            vec![back(), control("to try again", ActionKind::Resume, ""), or_override]
        }
        RunState::Cancelled => vec![back()],
        _ => Vec::new(),
    };
    why.into_iter().chain(others.into_iter().flatten()).collect()
}
