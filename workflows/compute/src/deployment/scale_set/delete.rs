//! Deleting a set, and giving one up. Each looks at what is left to do, so each may be repeated.

use rollset_spec::Live;

use super::plan::not_ours;
use super::wait::Purpose;
use super::{azure_upgrade, wait};
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::observations::{Observations, Read};
use crate::deployment::state::TargetRecord;
use crate::ports::Write;
use crate::run::ActionKind;

/// Why this store may not delete the set, or give it up.
pub(crate) fn removal_refusal(action: ActionKind, live: &Live, owner: &str) -> Option<String> {
    match (action, live.owner()) {
        (ActionKind::Rollback, _) => Some("there is no change to roll back".to_owned()),
        (_, Some(tag)) if tag == owner => None,
        (ActionKind::Release, None) => None,
        (ActionKind::Release, Some(_)) => {
            Some("the scale set belongs to another rollset store; release it there".to_owned())
        }
        _ => Some(not_ours(live)),
    }
}

pub(crate) fn delete(cx: &mut Context<'_>, observed: &Observations) -> Result<Transition, Read> {
    let Some(live) = observed.set()? else {
        *cx.set = TargetRecord::default();
        return Ok(Transition::Stop(Stop::Succeeded));
    };
    match removal_refusal(ActionKind::Delete, live, observed.owner()?) {
        Some(reason) => Ok(Transition::Stop(Stop::Failed(reason))),
        None => remove(cx, observed, live),
    }
}

/// The next step towards the set's being gone.
pub(crate) fn remove(cx: &mut Context<'_>, observed: &Observations, live: &Live) -> Result<Transition, Read> {
    if live.provisioning_state().is_some_and(|state| state.eq_ignore_ascii_case("Deleting"))
        && let Some(wait) = wait::wait_until_idle(cx, live)
    {
        return Ok(wait);
    }
    // Azure refuses to delete a set that it is upgrading.
    Ok(azure_upgrade::stop_upgrade(cx, observed, live)?
        .unwrap_or_else(|| wait::begin(cx, Purpose::Delete, Write::Delete)))
}

pub(crate) fn release(cx: &mut Context<'_>, observed: &Observations) -> Result<Transition, Read> {
    let Some(live) = observed.set()?.filter(|live| live.owner().is_some()) else {
        // The ledger stays: an instance that owes a reimage owes it whoever owns the set.
        (cx.set.applied, cx.set.unconfirmed_writes, cx.set.undo, cx.set.automation) =
            (None, Vec::new(), None, None);
        return Ok(Transition::Stop(Stop::Succeeded));
    };
    if let Some(reason) = removal_refusal(ActionKind::Release, live, observed.owner()?) {
        return Ok(Transition::Stop(Stop::Failed(reason)));
    }
    Ok(wait::wait_until_idle(cx, live).unwrap_or_else(|| {
        let update = Write::Update(rollset_spec::release(live), live.etag().map(str::to_owned));
        wait::begin(cx, Purpose::Release, update)
    }))
}
