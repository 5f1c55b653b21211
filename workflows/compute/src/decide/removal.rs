//! Deleting a set, and giving one up. Each looks at what is left to do, so each may be repeated.

use rollset_spec::{Live, UpgradeMode};

use super::planning::not_ours;
use super::writing::{self, Purpose};
use super::{Cx, Stop, Then};
use crate::state::Known;
use crate::view::{Read, View};
use crate::{UpgradeStanding, Write};

pub(super) fn delete(cx: &mut Cx<'_>, view: &View) -> Result<Then, Read> {
    let owner = view.owner()?;
    match view.set()? {
        None => {
            *cx.set = Known::default();
            Ok(Then::Stop(Stop::Succeeded))
        }
        Some(live) if live.owner() != Some(owner) => Ok(Then::Stop(Stop::Failed(not_ours(live)))),
        Some(live) => remove(cx, view, live),
    }
}

/// The next step towards the set's being gone.
pub(super) fn remove(cx: &mut Cx<'_>, view: &View, live: &Live) -> Result<Then, Read> {
    if live.provisioning_state().is_some_and(|state| state.eq_ignore_ascii_case("Deleting"))
        && let Some(wait) = writing::wait_until_idle(cx, live)
    {
        return Ok(wait);
    }
    // Azure refuses to delete a set that it is upgrading.
    if (live.upgrade_mode() != UpgradeMode::Manual || live.automatic_os_upgrade())
        && view.upgrade()?.is_some_and(|upgrade| upgrade.standing == UpgradeStanding::Running)
    {
        return Ok(writing::begin(cx, Purpose::CancelUpgrade, Write::CancelUpgrade));
    }
    Ok(writing::begin(cx, Purpose::Delete, Write::Delete))
}

pub(super) fn release(cx: &mut Cx<'_>, view: &View) -> Result<Then, Read> {
    let owner = view.owner()?;
    match view.set()? {
        Some(live) if live.owner() == Some(owner) => {
            Ok(writing::wait_until_idle(cx, live).unwrap_or_else(|| {
                let update = Write::Update(rollset_spec::release(live), live.etag().map(str::to_owned));
                writing::begin(cx, Purpose::Release, update)
            }))
        }
        Some(live) if live.owner().is_some() => Ok(Then::Stop(Stop::Failed(
            "the scale set belongs to another rollset store; release it there".to_owned(),
        ))),
        // The ledger stays: an instance that owes a reimage owes it whoever owns the set.
        _ => {
            (cx.set.applied, cx.set.doubts) = (None, Vec::new());
            Ok(Then::Stop(Stop::Succeeded))
        }
    }
}
