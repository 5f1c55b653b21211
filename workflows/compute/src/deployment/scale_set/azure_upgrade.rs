//! Sets in `Rolling` or `Automatic` mode, where Azure moves the instances, and rollset watches and verifies.

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthSource, Live, Orchestration, UpgradeMode};
use serde::{Deserialize, Serialize};

use crate::deployment::{
    Context, FinalListing, Ledger, Need, Observations, PhaseResult, Read, Transition, success,
};
use crate::ports::{
    Health, HealthReading, Instance, InstanceAction, Provisioning, Upgrade, UpgradeState, name_instances,
};
use crate::rollout::{Counted, SkipReason, count_instances, with_outsiders};
use crate::run::{InstanceCounts, IssueKind, LONGEST_OPERATION, SetHealth, Stop, Waiting};

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AzureUpgrade {
    kind: Orchestration,
    /// When the upgrade before this run's began, so that its failure is not taken for this run's.
    earlier_upgrade: Option<Timestamp>,
    /// When an instance was last seen to finish.
    moved_at: Timestamp,
    /// The most that have been finished at once. Repairs of an image that dies late would count as progress for ever.
    #[serde(default)]
    most_updated: usize,
    /// Whether the set has a health source, so that one without a reading is not healthy yet.
    #[serde(default)]
    reports_health: bool,
}

/// Counts by Azure's own flags, while the write that started the upgrade is still running.
pub(super) fn count_by_flags(instances: &[Instance]) -> InstanceCounts {
    let counted = |instance: &Instance| match instance.latest_model {
        _ if instance.is_busy() => Counted::InProgress,
        Some(true) => Counted::Updated,
        Some(false) | None => Counted::Pending,
    };
    count_instances(instances.len(), instances.iter().map(|instance| (&instance.id, counted(instance))))
}

/// Azure's latest upgrade of the set. A set that cannot have had one costs no call.
pub(super) fn latest_upgrade<'a>(
    observed: &'a Observations,
    live: &Live,
) -> Result<Option<&'a Upgrade>, Read> {
    let may_have_upgraded = live.upgrade_mode() != UpgradeMode::Manual || live.automatic_os_upgrade();
    if may_have_upgraded { observed.upgrade() } else { Ok(None) }
}

impl AzureUpgrade {
    pub(super) fn new(cx: &Context<'_>, live: &Live, earlier_upgrade: Option<Timestamp>) -> Self {
        let reports_health = live.health_source() != HealthSource::None || cx.set.backends.is_some();
        Self {
            kind: live.orchestration(),
            earlier_upgrade,
            moved_at: cx.now,
            most_updated: 0,
            reports_health,
        }
    }

    /// The instance, with its health unknown if it has no reading that speaks for its present disk.
    fn judged(&self, cx: &Context<'_>, instance: &Instance) -> Instance {
        let is_outdated =
            cx.set.ledger.awaits_new_disk(&instance.vm_id) && !instance.has_reading_since_work();
        let no_report = (self.reports_health || is_outdated).then_some(HealthReading {
            health: Health::Unknown,
            at: None,
            may_be_serving: false,
        });
        let health = instance.health.clone().filter(|_| !is_outdated).or(no_report);
        Instance { health, ..instance.clone() }.judged_by(cx.rollout.health)
    }

    pub fn advance(&mut self, cx: &mut Context<'_>, observed: &Observations) -> PhaseResult {
        let transition = self.judge(cx, observed)?;
        if let Transition::Stop(Stop::Unhealthy(cause)) = &transition {
            let down = observed.instances(self.kind)?.iter().filter(|it| it.is_down() && !it.is_stopped());
            cx.diagnose(down.map(|instance| (instance, cause.as_str())))?;
        }
        Ok(transition)
    }

    fn judge(&mut self, cx: &mut Context<'_>, observed: &Observations) -> PhaseResult {
        let (upgrade, instances) = (observed.upgrade()?, observed.instances(self.kind)?);
        let instances = &instances.iter().map(|it| self.judged(cx, it)).collect::<Vec<_>>();
        cx.set.health = Some(SetHealth::of(instances, cx.now));
        let is_running = upgrade.is_some_and(|upgrade| upgrade.state == UpgradeState::Running);
        let fault = match upgrade.filter(|upgrade| upgrade.started_at != self.earlier_upgrade) {
            Some(Upgrade { state: UpgradeState::Stopped(error), .. }) => Some(error),
            _ => None,
        };

        let ledger = &mut cx.set.ledger;
        ledger.admit(instances);
        ledger.admit_growth(instances);
        let has_had_time = !cx.is_undoing && cx.now >= after(self.moved_at, cx.rollout.health_timeout);
        let is_sick = |it: &Instance| {
            has_had_time && cx.progress.sick.contains(&it.vm_id) && it.is_down() && !it.is_busy()
        };
        for instance in instances.iter().filter(|instance| instance.is_serving() || is_sick(instance)) {
            // A Flexible set has no flag, so the only evidence is that Azure's upgrade has ended well.
            let has_model =
                instance.latest_model.unwrap_or(!is_running && fault.is_none() && !instance.is_protected());
            if has_model && !has_other_image(instance, ledger) {
                ledger.mark_upgraded(&instance.vm_id);
            }
        }
        let counted: Vec<_> = instances
            .iter()
            .map(|instance| (&instance.id, classify(instance, ledger, is_sick(instance))))
            .collect();
        let unfinished =
            counted.iter().filter(|(_, counted)| matches!(counted, Counted::Pending | Counted::InProgress));
        let unfinished: Vec<_> = unfinished.map(|(id, _)| (*id).clone()).collect();
        let with_goal = instances
            .iter()
            .zip(&counted)
            .filter(|(_, (_, it))| matches!(it, Counted::Current | Counted::Updated));
        let with_goal: Vec<_> = with_goal.map(|(instance, _)| instance).collect();
        let is_unproven =
            counted.iter().any(|(_, it)| *it == Counted::Skipped(SkipReason::SickBefore.text()));
        let counts = count_instances(instances.len(), counted.into_iter());
        if counts.updated > self.most_updated {
            (self.moved_at, self.most_updated) = (cx.now, counts.updated);
        }
        cx.record.counts = with_outsiders(counts, &observed.listing(self.kind)?.outsiders);

        let failure = cx.record.counts.exceptions.iter().find(|issue| issue.verdict == IssueKind::Failed);
        let is_at_work = is_running || instances.iter().any(Instance::is_busy);
        let timeout = if is_at_work { LONGEST_OPERATION } else { cx.rollout.health_timeout };
        Ok(if let Some(error) = fault {
            Transition::Stop(Stop::from_error("Azure's upgrade", &error.clone().into()))
        } else if !is_running && let Some(failure) = failure {
            Transition::Stop(Stop::Unhealthy(failure.to_string().trim_end_matches('.').to_owned()))
        } else if !is_running
            && unfinished.is_empty()
            && is_unproven
            && !with_goal.iter().any(|it| it.is_serving())
        {
            let reason = "every instance that has the change was down before the run, and still is. Mend them, then `resume`.";
            Transition::Stop(Stop::Halted(reason.to_owned()))
        } else if !is_running && unfinished.is_empty() {
            let passed = with_goal.iter().filter(|it| it.is_serving() && cx.set.ledger.knows(it));
            let passed = passed.map(|instance| instance.vm_id.clone()).collect();
            cx.set.ledger.end_growth();
            cx.set.ledger.close(instances, cx.set.applied.is_some());
            for vm in cx.set.ledger.absent_from(instances) {
                cx.set.ledger.forget(&vm);
            }
            let (instances, has_changed) = (instances.iter().collect(), cx.progress.writes > 0);
            Transition::Stop(success::conclude(
                cx,
                FinalListing { instances, with_goal, passed, has_changed },
            ))
        } else if cx.has_passed(self.moved_at, timeout) {
            let (unfinished, timeout) = (name_instances(&unfinished), humantime::format_duration(timeout));
            Transition::Stop(Stop::Unhealthy(format!(
                "Azure has not brought {unfinished} to the model in good health within {timeout}"
            )))
        } else if unfinished.is_empty() {
            cx.wait(Waiting::UpgradeToEnd)
        } else {
            cx.wait(Waiting::UpgradeOf(unfinished))
        })
    }
}

fn has_other_image(instance: &Instance, ledger: &Ledger) -> bool {
    let goal = &ledger.goal().disk;
    instance.has_other_image_than(goal.image.as_ref())
        || instance.has_other_version_than(goal.version.as_deref())
}

fn classify<'a>(instance: &'a Instance, ledger: &Ledger, is_sick: bool) -> Counted<'a> {
    let skipped = |reason: SkipReason| Counted::Skipped(reason.text());
    match (ledger.need(instance), &instance.provisioning) {
        _ if let Some(doubt) = ledger.doubt(instance) => skipped(doubt),
        _ if !ledger.knows(instance) => Counted::Current,
        (None, _) if is_sick => skipped(SkipReason::SickBefore),
        (_, Provisioning::Failed(reason)) => Counted::Failed(reason),
        (None, _) if instance.is_stopped() => Counted::Current,
        (Some(_), _) if instance.is_stopped() => skipped(SkipReason::StoppedDuringAzureUpgrade),
        (Some(_), _) if instance.is_protected() => skipped(SkipReason::Protected),
        _ if instance.is_down() => Counted::InProgress,
        (None, _) => Counted::Updated,
        (Some(Need::Action(InstanceAction::Reimage)), _) if !has_other_image(instance, ledger) => {
            skipped(SkipReason::AzureDoesNotReimage)
        }
        (Some(_), _) => Counted::Pending,
    }
}
