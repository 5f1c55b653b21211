//! The scheduled drift check of one set or group, which is made in a step of its own, and the decision to repair.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Item, after};
use rollset_spec::DriftPolicy;

use super::backends::Backends;
use super::observations::{Observations, Read};
use super::queue;
use super::record::{Backoff, RepairCount};
use super::scale_set::drift::detect_set_drift;
use super::state::DeploymentState;
use super::submission::Submission;
use super::vm_group::preview::detect_group_drift;
use crate::run::{
    Config, Drift, Event, HistoryRow, Job, Repair, RunState, Sender, SetHealth, Source, Waiting,
};
use crate::secrets::short_hash;

/// After this many repairs of the same drift, something else is writing the set, and rollset stops fighting it.
const MAX_REPAIRS: u32 = 3;

/// Repairs that are further apart than this are not counted together.
const REPAIR_WINDOW: Duration = Duration::from_hours(72);

/// Whether the scheduled check covers this set.
pub(crate) fn is_watched(state: &DeploymentState) -> bool {
    state.set.automation.as_ref().is_some_and(|automation| automation.drift != DriftPolicy::Off)
}

/// What has drifted, and the repair that would undo it. `None` if the set has no automation settings.
pub(crate) fn detect_drift(
    state: &DeploymentState,
    observed: &Observations,
    now: Timestamp,
) -> Result<Option<(Drift, Option<Repair>)>, Read> {
    let (Some(id), Some(automation)) = (&state.id, &state.set.automation) else { return Ok(None) };
    Ok(Some(match state.runs().find(|run| !run.state.is_final()) {
        // Halfway through a run, a difference is no drift.
        Some(run) => {
            let skipped = Some(format!("run {} is {}", run.id, run.state));
            (Drift { skipped, ..Drift::none(id, now) }, None)
        }
        None if id.is_group() => detect_group_drift(id, &state.set, observed, now)?,
        None => detect_set_drift(id, &state.set, automation, observed, now)?,
    }))
}

/// Makes the check that the drift scan has asked for, if it has. A check that fails is left to the next scan.
pub(crate) fn check_if_due(
    state: &mut DeploymentState,
    observed: &mut Observations,
    items: &mut Vec<Item>,
    config: &Config,
    now: Timestamp,
) -> Result<(), Read> {
    let (true, Some(id)) = (state.is_drift_check_due, state.id.clone()) else { return Ok(()) };
    if state.set.backends.as_ref().is_some_and(Backends::is_wanted) {
        return Ok(());
    }
    // While a run is open, a failed read is the run's to deal with.
    let is_idle = state.runs().all(|run| run.state.is_final());
    let found = if is_idle && let Some((doing, error)) = observed.read_error.take() {
        state.set.backoff = error.azure().and_then(|error| {
            let waiting = Waiting::Throttling { code: error.code.clone() };
            Some(Backoff::new(after(now, error.retry_after?), &waiting))
        });
        // A check that fails has not shown that known drift is gone.
        let known = state
            .drift
            .clone()
            .filter(|known| known.skipped.is_none())
            .unwrap_or_else(|| Drift::none(&id, now));
        Some((Drift { error: Some(format!("{doing} failed with {error}")), ..known }, None))
    } else if state.set.backoff.as_ref().is_some_and(|backoff| now < backoff.until) {
        None
    } else {
        detect_drift(state, observed, now)?
    };
    state.is_drift_check_due = false;
    let Some((mut drift, possible_repair)) = found else { return Ok(()) };

    if drift.skipped.is_none() && drift.error.is_none() {
        let rule = state.set.policy().health;
        state.set.health =
            Some(if drift.deleted { SetHealth::deleted(now) } else { observed.health(rule, now) });
    }
    let mut repair = None;
    let policy = state.set.automation.as_ref().map(|automation| automation.drift);
    if drift.drifted && drift.error.is_none() && policy == Some(DriftPolicy::Repair) {
        match allow_repair(state, &drift, possible_repair, config, now) {
            Ok(job) => repair = Some(job),
            Err(why_not) => drift.notes.push(format!("not repaired: {why_not}")),
        }
    }
    let timer = Sender::anonymous(Source::Timer);
    let is_news = state.drift.as_ref().map_or(Vec::new(), Drift::lines) != drift.lines();
    if (is_news && (drift.drifted || drift.error.is_some())) || repair.is_some() {
        let row = HistoryRow::bare(Some((&id).into()), Event::Drifted, timer.clone(), now);
        state.history(items).append(&HistoryRow { detail: Some(drift.lines().join("; ")), ..row });
    }
    state.drift = Some(drift);
    if let Some(job) = repair {
        let request_id = format!("repair-{}-{}", short_hash(&id.key()), state.history_rows);
        let submission = Submission::internal(&id, request_id, timer, job.into());
        items.extend(queue::admit(state, &submission, now).into_items());
        observed.forget_all();
    }
    Ok(())
}

/// Counts a repair and returns its job, or says why there is to be none.
fn allow_repair(
    state: &mut DeploymentState,
    drift: &Drift,
    repair: Option<Repair>,
    config: &Config,
    now: Timestamp,
) -> Result<Job, String> {
    let job = Job::Repair { what: repair.ok_or("that takes a person's `apply` or `roll`")? };
    let rules = state.set.rules_for(&job);
    config.allowed.job(&drift.target, &job, &rules, &config.keyring)?;
    let is_unfinished = state.run.as_ref().is_some_and(|run| {
        run.record.state() == RunState::Cancelled || run.record.counts.has_left_some_out()
    });
    if is_unfinished || !state.set.unconfirmed_writes.is_empty() {
        let why = "the last run was stopped short, and a repair would finish it; `apply` or `rollback` settles that";
        return Err(why.to_owned());
    }
    let fields: Vec<_> = drift.fields.iter().map(|field| field.field.as_str()).collect();
    let of = short_hash(&fields.join(" "));
    let count = match &state.set.repairs {
        Some(earlier) if earlier.of == of && earlier.count >= MAX_REPAIRS => {
            return Err(format!(
                "the same drift keeps coming back, after {} repairs. Find what else writes the set; \
                 an `apply` starts repairs again",
                earlier.count
            ));
        }
        Some(earlier) if earlier.of == of && now < after(earlier.last_at, REPAIR_WINDOW) => earlier.count + 1,
        _ => 1,
    };
    state.set.repairs = Some(RepairCount { of, count, last_at: now });
    Ok(job)
}
