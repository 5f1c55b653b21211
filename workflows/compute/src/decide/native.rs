//! Sets in `Rolling` or `Automatic` mode, where Azure moves the instances. rollset watches and verifies.

use jiff::Timestamp;
use rollset_spec::{Live, Orchestration, UpgradeMode};
use serde::{Deserialize, Serialize};

use super::tally::{self, Standing};
use super::watch::LONGEST_OPERATION;
use super::writing::{self, Purpose};
use super::{Cx, Stop, Then};
use crate::instance::name_some;
use crate::ledger::{Ledger, Need};
use crate::view::{Read, View};
use crate::{Instance, InstanceAction, InstanceCounts, Provisioning, Upgrade, UpgradeState, Write};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Following {
    kind: Orchestration,
    earlier_upgrade: Option<Timestamp>,
    /// When an instance was last seen to finish.
    moved_at: Timestamp,
}

/// Progress by Azure's own flags, while the write that set it going is still open.
pub(super) fn glance(instances: &[Instance]) -> InstanceCounts {
    let standing = |instance: &Instance| match instance.latest_model {
        _ if instance.is_busy() => Standing::InProgress,
        Some(true) => Standing::Updated,
        Some(false) | None => Standing::Pending,
    };
    tally::count(instances.len(), instances.iter().map(|instance| (&instance.id, standing(instance))))
}

/// Azure's latest upgrade of a set that can have one.
pub(super) fn upgrade<'a>(view: &'a View, live: &Live) -> Result<Option<&'a Upgrade>, Read> {
    if live.upgrade_mode() == UpgradeMode::Manual && !live.automatic_os_upgrade() {
        Ok(None)
    } else {
        view.upgrade()
    }
}

/// The next step in stopping Azure's upgrade, if one is running.
pub(super) fn stop_upgrade(cx: &mut Cx<'_>, view: &View, live: &Live) -> Result<Option<Then>, Read> {
    let is_running = upgrade(view, live)?.is_some_and(|upgrade| upgrade.state == UpgradeState::Running);
    Ok(is_running.then(|| writing::begin(cx, Purpose::CancelUpgrade, Write::CancelUpgrade)))
}

/// A run that set Azure going is not cancelled until Azure has stopped.
pub(super) fn cancel(cx: &mut Cx<'_>, view: &View) -> Result<Then, Read> {
    let stopping = view.set()?.map(|live| stop_upgrade(cx, view, live)).transpose()?.flatten();
    Ok(stopping.unwrap_or_else(|| Then::Stop(super::ending::cancelled(cx))))
}

impl Following {
    pub(super) fn new(live: &Live, earlier_upgrade: Option<Timestamp>, now: Timestamp) -> Self {
        Self { kind: live.orchestration(), earlier_upgrade, moved_at: now }
    }

    pub(super) fn advance(&mut self, cx: &mut Cx<'_>, view: &View) -> Result<Then, Read> {
        let upgrade = view.upgrade()?;
        let instances = view.instances(self.kind)?;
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
                ledger.credit_upgrade(&instance.vm_id);
            }
        }
        let standings: Vec<_> =
            instances.iter().map(|instance| (&instance.id, standing(instance, ledger))).collect();
        let tally = tally::count(instances.len(), standings.iter().copied());
        if tally.updated > cx.report.tally.updated {
            self.moved_at = cx.now;
        }
        let unfinished = standings
            .iter()
            .filter(|(_, standing)| matches!(standing, Standing::Pending | Standing::InProgress));
        let unfinished = name_some(unfinished.map(|(id, _)| *id));
        let is_done = tally.pending + tally.in_progress == 0;
        let failure =
            tally.exceptions.first().filter(|_| tally.failed > 0 && !is_running).map(ToString::to_string);
        cx.report.tally = tally;

        let is_at_work = is_running || instances.iter().any(Instance::is_busy);
        let patience = if is_at_work { LONGEST_OPERATION } else { cx.rollout.health_timeout };
        Ok(if let Some(error) = fault {
            Then::Stop(Stop::over("Azure's upgrade", error))
        } else if let Some(failure) = failure {
            Then::Stop(Stop::Harmful(failure.trim_end_matches('.').to_owned()))
        } else if is_done && !is_running {
            cx.set.ledger.close(instances, cx.set.applied.is_some());
            cx.set.ledger.absent_from(instances).iter().for_each(|vm| cx.set.ledger.forget(vm));
            Then::Stop(Stop::Succeeded)
        } else if cx.has_passed(self.moved_at, patience) {
            let patience = humantime::format_duration(patience);
            Then::Stop(Stop::Harmful(format!(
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

fn standing<'a>(instance: &'a Instance, ledger: &Ledger) -> Standing<'a> {
    if !ledger.knows(instance) {
        return if ledger.cannot_explain(instance) {
            Standing::Skipped(tally::UNEXPLAINED)
        } else {
            Standing::Current
        };
    }
    match (ledger.need(instance), &instance.provisioning) {
        (_, Provisioning::Failed(reason)) => Standing::Failed(reason),
        (None, _) if instance.is_stopped() => Standing::Current,
        (Some(_), _) if instance.is_stopped() => Standing::Skipped("stopped"),
        (Some(_), _) if instance.protected => Standing::Skipped(tally::PROTECTED),
        _ if instance.is_down() => Standing::InProgress,
        (None, _) => Standing::Updated,
        (Some(Need::InstanceAction(InstanceAction::Reimage)), _) if has_other_image(instance, ledger) => {
            Standing::Pending
        }
        (Some(Need::InstanceAction(InstanceAction::Reimage)), _) => Standing::Skipped(
            "has the model, but Azure's upgrade does not reimage, and only a reimage delivers custom data, \
             passwords and keys; apply with upgrade_mode: Manual to roll it",
        ),
        (Some(_), _) => Standing::Pending,
    }
}
