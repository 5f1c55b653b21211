//! Deleting a set, releasing it, and stopping Azure's upgrade of it. Each does what is left, so each may be repeated.

use rollset_spec::Live;

use super::azure_upgrade::latest_upgrade;
use super::surge;
use super::validate::validate_removal;
use super::wait::{Purpose, SetResult, Writing, wait_until_idle};
use crate::deployment::{Context, Observations, Read, TargetRecord, Transition};
use crate::ports::{UpgradeState, Write};
use crate::run::{ActionKind, SetHealth, Stop};

pub(crate) fn delete(cx: &mut Context<'_>, observed: &Observations) -> SetResult {
    let Some(live) = observed.set()? else {
        *cx.set = TargetRecord { health: Some(SetHealth::deleted(cx.now)), ..TargetRecord::default() };
        return Ok(Transition::Stop(Stop::Succeeded));
    };
    match validate_removal(ActionKind::Delete, live, observed.owner()?) {
        Some(reason) => Ok(Transition::Stop(Stop::Failed(reason))),
        None => remove(cx, observed, live),
    }
}

/// The next call that deleting the set takes.
pub(super) fn remove(cx: &mut Context<'_>, observed: &Observations, live: &Live) -> SetResult {
    if live.provisioning_state().is_some_and(|state| state.eq_ignore_ascii_case("Deleting"))
        && let Some(wait) = wait_until_idle(cx, live)
    {
        return Ok(wait);
    }
    // Azure refuses to delete a set that it is upgrading, so Terraform's provider also cancels the upgrade first:
    // https://github.com/hashicorp/terraform-provider-azurerm/blob/main/internal/services/compute/client/helpers.go
    Ok(if is_upgrading(observed, live)? {
        Writing::begin(cx, Purpose::CancelUpgrade, Write::CancelUpgrade)
    } else {
        Writing::begin(cx, Purpose::Delete, Write::Delete)
    })
}

pub(crate) fn release(cx: &mut Context<'_>, observed: &Observations) -> SetResult {
    if cx.set.surge.is_some() {
        return Ok(surge::remove(cx, observed)?.widen());
    }
    let Some(live) = observed.set()?.filter(|live| live.owner().is_some()) else {
        // The ledger stays: an instance that owes a reimage owes it whoever owns the set.
        if let Some(warning) = cx.set.left_by_release() {
            cx.record.warn(warning);
        }
        cx.set.forget_models();
        cx.set.forget_changes();
        cx.set.automation = None;
        return Ok(Transition::Stop(Stop::Succeeded));
    };
    if let Some(reason) = validate_removal(ActionKind::Release, live, observed.owner()?) {
        return Ok(Transition::Stop(Stop::Failed(reason)));
    } else if let Some(wait) = wait_until_idle(cx, live) {
        return Ok(wait);
    }
    let update = Write::Update(rollset_spec::release(live), live.etag().map(str::to_owned));
    Ok(Writing::begin(cx, Purpose::Release, update))
}

/// A run that started an upgrade by Azure is not cancelled until that upgrade has stopped.
pub(crate) fn cancel(cx: &mut Context<'_>, observed: &Observations) -> SetResult {
    Ok(match observed.set()? {
        Some(live) if is_upgrading(observed, live)? => {
            Writing::begin(cx, Purpose::CancelUpgrade, Write::CancelUpgrade)
        }
        _ => Transition::Stop(cx.cancellation()),
    })
}

fn is_upgrading(observed: &Observations, live: &Live) -> Result<bool, Read> {
    Ok(latest_upgrade(observed, live)?.is_some_and(|upgrade| upgrade.state == UpgradeState::Running))
}
