//! Sets in `Rolling` or `Automatic` mode, where Azure moves the instances. rollset watches and verifies.

use jiff::Timestamp;
use rollset_spec::{Live, Orchestration, UpgradeMode};
use serde::{Deserialize, Serialize};

use super::wait;
use super::wait::Purpose;
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::finish;
use crate::deployment::ledger::{Ledger, Need};
use crate::deployment::observations::{Observations, Read};
use crate::ports::{Instance, InstanceAction, Provisioning, Upgrade, UpgradeState, Write, name_some};
use crate::rollout::{InstanceProgress, counts};
use crate::run::{InstanceCounts, LONGEST_OPERATION};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AzureUpgrade {
    kind: Orchestration,
    earlier_upgrade: Option<Timestamp>,
    /// When an instance was last seen to finish.
    moved_at: Timestamp,
}

/// Progress by Azure's own flags, while the write that set it going is still open.
pub(crate) fn glance(instances: &[Instance]) -> InstanceCounts {
    let standing = |instance: &Instance| match instance.latest_model {
        _ if instance.is_busy() => InstanceProgress::InProgress,
        Some(true) => InstanceProgress::Updated,
        Some(false) | None => InstanceProgress::Pending,
    };
    counts::count(instances.len(), instances.iter().map(|instance| (&instance.id, standing(instance))))
}

/// Azure's latest upgrade of a set that can have one.
pub(crate) fn upgrade<'a>(observed: &'a Observations, live: &Live) -> Result<Option<&'a Upgrade>, Read> {
    if live.upgrade_mode() == UpgradeMode::Manual && !live.automatic_os_upgrade() {
        Ok(None)
    } else {
        observed.upgrade()
    }
}

/// The next step in stopping Azure's upgrade, if one is running.
pub(crate) fn stop_upgrade(
    cx: &mut Context<'_>,
    observed: &Observations,
    live: &Live,
) -> Result<Option<Transition>, Read> {
    let is_running = upgrade(observed, live)?.is_some_and(|upgrade| upgrade.state == UpgradeState::Running);
    Ok(is_running.then(|| wait::begin(cx, Purpose::CancelUpgrade, Write::CancelUpgrade)))
}

/// A run that set Azure going is not cancelled until Azure has stopped.
pub(crate) fn cancel(cx: &mut Context<'_>, observed: &Observations) -> Result<Transition, Read> {
    let stopping = observed.set()?.map(|live| stop_upgrade(cx, observed, live)).transpose()?.flatten();
    Ok(stopping.unwrap_or_else(|| Transition::Stop(finish::cancelled(cx))))
}

impl AzureUpgrade {
    pub(crate) fn new(live: &Live, earlier_upgrade: Option<Timestamp>, now: Timestamp) -> Self {
        Self { kind: live.orchestration(), earlier_upgrade, moved_at: now }
    }

    pub(crate) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
    ) -> Result<Transition, Read> {
        let upgrade = observed.upgrade()?;
        let instances = observed.instances(self.kind)?;
        let is_running = upgrade.is_some_and(|upgrade| upgrade.state == UpgradeState::Running);
        let fault =
            upgrade.filter(|upgrade| upgrade.started_at != self.earlier_upgrade).and_then(|upgrade| {
                match &upgrade.state {
                    UpgradeState::Stopped(error) => Some(error),
                    UpgradeState::Running | UpgradeState::Completed => None,
                }
            });

        let ledger = &mut cx.set.ledger;
        ledger.admit(instances);
        for instance in instances.iter().filter(|instance| !instance.is_down()) {
            // Without the flag, all there is to go on is that Azure's upgrade has ended well.
            let has_model =
                instance.latest_model.unwrap_or(!is_running && fault.is_none() && !instance.protected);
            if has_model && !has_other_image(instance, ledger) {
                ledger.mark_upgraded(&instance.vm_id);
            }
        }
        let standings: Vec<_> =
            instances.iter().map(|instance| (&instance.id, standing(instance, ledger))).collect();
        let counts = counts::count(instances.len(), standings.iter().copied());
        if counts.updated > cx.record.counts.updated {
            self.moved_at = cx.now;
        }
        let unfinished = standings.iter().filter(|(_, standing)| {
            matches!(standing, InstanceProgress::Pending | InstanceProgress::InProgress)
        });
        let unfinished = name_some(unfinished.map(|(id, _)| *id));
        let is_done = counts.pending + counts.in_progress == 0;
        let failure =
            counts.exceptions.first().filter(|_| counts.failed > 0 && !is_running).map(ToString::to_string);
        cx.record.counts = counts;

        let is_at_work = is_running || instances.iter().any(Instance::is_busy);
        let patience = if is_at_work { LONGEST_OPERATION } else { cx.rollout.health_timeout };
        Ok(if let Some(error) = fault {
            Transition::Stop(Stop::from_error("Azure's upgrade", error))
        } else if let Some(failure) = failure {
            Transition::Stop(Stop::Unhealthy(failure.trim_end_matches('.').to_owned()))
        } else if is_done && !is_running {
            cx.set.ledger.close(instances, cx.set.applied.is_some());
            cx.set.ledger.absent_from(instances).iter().for_each(|vm| cx.set.ledger.forget(vm));
            Transition::Stop(Stop::Succeeded)
        } else if cx.has_passed(self.moved_at, patience) {
            let patience = humantime::format_duration(patience);
            Transition::Stop(Stop::Unhealthy(format!(
                "Azure has not brought {unfinished} to the model in good health within {patience}"
            )))
        } else if is_done {
            cx.wait("Azure's upgrade to end")
        } else {
            cx.wait(format!("Azure to upgrade {unfinished}"))
        })
    }
}

fn has_other_image(instance: &Instance, ledger: &Ledger) -> bool {
    let goal = &ledger.goal().disk;
    instance.has_other_image_than(goal.image.as_ref())
        || instance.has_other_version_than(goal.version.as_deref())
}

fn standing<'a>(instance: &'a Instance, ledger: &Ledger) -> InstanceProgress<'a> {
    if !ledger.knows(instance) {
        return if ledger.cannot_explain(instance) {
            InstanceProgress::Skipped(counts::UNEXPLAINED)
        } else {
            InstanceProgress::Current
        };
    }
    match (ledger.need(instance), &instance.provisioning) {
        (_, Provisioning::Failed(reason)) => InstanceProgress::Failed(reason),
        (None, _) if instance.is_stopped() => InstanceProgress::Current,
        (Some(_), _) if instance.is_stopped() => InstanceProgress::Skipped("stopped"),
        (Some(_), _) if instance.protected => InstanceProgress::Skipped(counts::PROTECTED),
        _ if instance.is_down() => InstanceProgress::InProgress,
        (None, _) => InstanceProgress::Updated,
        (Some(Need::Action(InstanceAction::Reimage)), _) if has_other_image(instance, ledger) => {
            InstanceProgress::Pending
        }
        (Some(Need::Action(InstanceAction::Reimage)), _) => InstanceProgress::Skipped(
            "has the model, but Azure's upgrade does not reimage, and only a reimage delivers custom data, \
             passwords and keys; apply with upgrade_mode: Manual to roll it",
        ),
        (Some(_), _) => InstanceProgress::Pending,
    }
}
