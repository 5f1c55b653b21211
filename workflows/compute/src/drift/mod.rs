//! The scheduled check: [`patrol`] asks each set to look at itself, and each does so in a step of its own.

mod judge;
pub(crate) mod patrol;

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Item, after};
use rollset_spec::DriftPolicy;
use serde::{Deserialize, Serialize};

pub use self::judge::{Drift, Field as DriftedField};
use crate::history::Journal;
use crate::intake::{self, Applicant};
use crate::secrets::short_hash;
use crate::state::{DeploymentState, Quiet};
use crate::ticket::{Job, Repair};
use crate::view::{Read, View};
use crate::{AllowList, Event, HistoryRow, RunState, Sender, Source};

/// After this many repairs of one drift, something else is writing the set, and a fight helps nobody.
const MAX_REPAIRS: u32 = 3;

/// Repairs further apart than this are not a fight.
const FIGHT: Duration = Duration::from_hours(72);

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
        self.set.orders.as_ref().is_some_and(|orders| orders.drift != DriftPolicy::Off)
    }

    /// Checks the set. `None` if rollset has no orders for it.
    pub(crate) fn inspect(
        &self,
        view: &View,
        now: Timestamp,
    ) -> Result<Option<(Drift, Option<Repair>)>, Read> {
        let Some((id, orders)) = self.id.as_ref().zip(self.set.orders.as_ref()) else { return Ok(None) };
        // Halfway through a run, the difference is the run's to explain.
        match self.runs().find(|run| !run.state.is_final()) {
            Some(run) => Ok(Some((
                Drift { skipped: Some(format!("run {} is {}", run.id, run.state)), ..Drift::none(id, now) },
                None,
            ))),
            None if id.is_group() => crate::decide::judge_group(id, &self.set, orders, view, now).map(Some),
            None => judge::judge(id, &self.set, orders, view, now).map(Some),
        }
    }

    /// Makes the check that the patrol has asked for. One that cannot be made is left to the next round.
    pub(crate) fn check(
        &mut self,
        view: &mut View,
        items: &mut Vec<Item>,
        allowed: &AllowList,
        now: Timestamp,
    ) -> Result<(), Read> {
        let Some(id) = self.id.clone().filter(|_| self.check_is_due) else { return Ok(()) };
        let is_quiet = self.set.quiet.as_ref().is_some_and(|quiet| now < quiet.until);
        let is_idle = self.runs().all(|run| run.state.is_final());
        let found = match view.trouble.take_if(|_| is_idle) {
            Some((doing, error)) => {
                let waiting_for = format!("Azure's throttling to end ({})", error.code);
                self.set.quiet = error.retry_after.map(|wait| Quiet { until: after(now, wait), waiting_for });
                Some((
                    Drift { error: Some(format!("{doing} failed with {error}")), ..Drift::none(&id, now) },
                    None,
                ))
            }
            None if is_quiet => None,
            None => self.inspect(view, now)?,
        };
        self.check_is_due = false;
        let Some((mut drift, repair)) = found else { return Ok(()) };

        let repairs = self.set.orders.as_ref().is_some_and(|orders| orders.drift == DriftPolicy::Repair)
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
            Journal { rows: &mut self.rows, items }.tell(&row);
        }
        self.drift = Some(drift);
        if let Some(repair) = repair {
            let request_id = format!("repair-{}-{}", short_hash(&id.key()), self.rows);
            let applicant = Applicant::own(&id, request_id, timer(), Job::Repair { what: repair });
            items.extend(intake::admit(self, &applicant, now).into_items());
            view.forget_all();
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
        if !self.set.doubts.is_empty()
            || self.run.as_ref().is_some_and(|run| run.report.state == RunState::Cancelled)
        {
            return Err("the last run was stopped short, and a repair would finish it; `apply` or `rollback` settles that".to_owned());
        }
        let fields: Vec<_> = drift.fields.iter().map(|field| field.field.as_str()).collect();
        let of = short_hash(&fields.join(" "));
        let is_same = |repairs: &&Repairs| {
            repairs.of == of && (repairs.count >= MAX_REPAIRS || now < after(repairs.last_at, FIGHT))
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
