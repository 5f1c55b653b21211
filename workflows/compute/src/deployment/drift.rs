//! The scheduled check: [`patrol`] asks each set to look at itself, and each does so in a step of its own.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Item, after};
use rollset_spec::DriftPolicy;
use serde::{Deserialize, Serialize};

use super::observations::{Observations, Read};
use super::queue;
use super::queue::Submission;
use super::scale_set::drift::{Drift, detect_set_drift};
use super::state::{Backoff, DeploymentState};
use super::vm_group::preview::detect_group_drift;
use crate::run::{AllowList, Event, HistoryRow, HistoryWriter, Job, Repair, RunState, Sender, Source};
use crate::secrets::short_hash;

/// After this many repairs of one drift, something else is writing the set, and a fight helps nobody.
const MAX_REPAIRS: u32 = 3;

/// Repairs further apart than this are not a fight.
const REPAIR_WINDOW: Duration = Duration::from_hours(72);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Repairs {
    /// Stands for which things had drifted, whatever their values were.
    of: String,
    count: u32,
    last_at: Timestamp,
}

impl DeploymentState {
    /// Whether the scheduled check looks at this set.
    pub(crate) fn is_watched(&self) -> bool {
        self.set.automation.as_ref().is_some_and(|automation| automation.drift != DriftPolicy::Off)
    }

    /// Checks the set. `None` if rollset has no orders for it.
    pub(crate) fn inspect(
        &self,
        observed: &Observations,
        now: Timestamp,
    ) -> Result<Option<(Drift, Option<Repair>)>, Read> {
        let Some((id, automation)) = self.id.as_ref().zip(self.set.automation.as_ref()) else {
            return Ok(None);
        };
        // Halfway through a run, the difference is the run's to explain.
        match self.runs().find(|run| !run.state.is_final()) {
            Some(run) => Ok(Some((
                Drift { skipped: Some(format!("run {} is {}", run.id, run.state)), ..Drift::none(id, now) },
                None,
            ))),
            None if id.is_group() => detect_group_drift(id, &self.set, automation, observed, now).map(Some),
            None => detect_set_drift(id, &self.set, automation, observed, now).map(Some),
        }
    }

    /// Makes the check that the patrol has asked for. One that cannot be made is left to the next round.
    pub(crate) fn check(
        &mut self,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        allowed: &AllowList,
        now: Timestamp,
    ) -> Result<(), Read> {
        let Some(id) = self.id.clone().filter(|_| self.is_drift_check_due) else { return Ok(()) };
        let is_backing_off = self.set.backoff.as_ref().is_some_and(|backoff| now < backoff.until);
        let is_idle = self.runs().all(|run| run.state.is_final());
        let found = match observed.read_error.take_if(|_| is_idle) {
            Some((doing, error)) => {
                let waiting_for = format!("Azure's throttling to end ({})", error.code);
                self.set.backoff =
                    error.retry_after.map(|wait| Backoff { until: after(now, wait), waiting_for });
                Some((
                    Drift { error: Some(format!("{doing} failed with {error}")), ..Drift::none(&id, now) },
                    None,
                ))
            }
            None if is_backing_off => None,
            None => self.inspect(observed, now)?,
        };
        self.is_drift_check_due = false;
        let Some((mut drift, repair)) = found else { return Ok(()) };

        let repairs =
            self.set.automation.as_ref().is_some_and(|automation| automation.drift == DriftPolicy::Repair)
                && drift.drifted;
        let repair = repairs
            .then(|| self.weigh_repair(&drift, repair, allowed, now))
            .transpose()
            .unwrap_or_else(|why_not| {
                drift.notes.push(format!("not repaired: {why_not}"));
                None
            });
        let is_news = self.drift.as_ref().map_or(Vec::new(), Drift::lines) != drift.lines();
        if (is_news && (drift.drifted || drift.error.is_some())) || repair.is_some() {
            let row = HistoryRow {
                detail: Some(drift.lines().join("; ")),
                ..HistoryRow::bare(Some((&id).into()), Event::Drifted, timer(), now)
            };
            HistoryWriter { rows: &mut self.history_rows, items }.tell(&row);
        }
        self.drift = Some(drift);
        if let Some(repair) = repair {
            let request_id = format!("repair-{}-{}", short_hash(&id.key()), self.history_rows);
            let submission = Submission::own(&id, request_id, timer(), Job::Repair { what: repair });
            items.extend(queue::admit(self, &submission, now).into_items());
            observed.forget_all();
        }
        Ok(())
    }

    /// Counts a repair, or says why there is to be none.
    fn weigh_repair(
        &mut self,
        drift: &Drift,
        repair: Option<Repair>,
        allowed: &AllowList,
        now: Timestamp,
    ) -> Result<Repair, String> {
        let repair = repair.ok_or("that takes a person's `apply` or `roll`")?;
        allowed.job(&drift.target, &Job::Repair { what: repair }, &self.set).map_err(|no| no.to_string())?;
        if !self.set.unconfirmed_writes.is_empty()
            || self.run.as_ref().is_some_and(|run| run.record.state == RunState::Cancelled)
        {
            return Err("the last run was stopped short, and a repair would finish it; `apply` or `rollback` settles that".to_owned());
        }
        let fields: Vec<_> = drift.fields.iter().map(|field| field.field.as_str()).collect();
        let of = short_hash(&fields.join(" "));
        let is_same = |repairs: &&Repairs| {
            repairs.of == of && (repairs.count >= MAX_REPAIRS || now < after(repairs.last_at, REPAIR_WINDOW))
        };
        let count = self.set.repairs.as_ref().filter(is_same).map_or(0, |repairs| repairs.count);
        if count >= MAX_REPAIRS {
            return Err(format!(
                "the same drift keeps coming back, after {count} repairs. Find what else writes the set; an `apply` starts repairs again"
            ));
        }
        self.set.repairs = Some(Repairs { of, count: count + 1, last_at: now });
        Ok(repair)
    }
}

pub(crate) fn timer() -> Sender {
    Sender { source: Source::Timer, actor: None, actor_verified: false }
}
