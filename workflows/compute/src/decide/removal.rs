//! Deleting a set, and giving one up. Each looks at what is left to do, so each may be repeated.

use rollset_spec::Live;

use super::survey::not_ours;
use super::writing::{self, Purpose};
use super::{Cx, Stop, Then, native};
use crate::state::Known;
use crate::view::{Read, View};
use crate::{ActionKind, Write};

/// Why this store may not delete the set, or give it up.
pub(crate) fn refusal(action: ActionKind, live: &Live, owner: &str) -> Option<String> {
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

pub(super) fn delete(cx: &mut Cx<'_>, view: &View) -> Result<Then, Read> {
    let Some(live) = view.set()? else {
        *cx.set = Known::default();
        return Ok(Then::Stop(Stop::Succeeded));
    };
    match refusal(ActionKind::Delete, live, view.owner()?) {
        Some(reason) => Ok(Then::Stop(Stop::Failed(reason))),
        None => remove(cx, view, live),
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
    Ok(native::stop_upgrade(cx, view, live)?
        .unwrap_or_else(|| writing::begin(cx, Purpose::Delete, Write::Delete)))
}

pub(super) fn release(cx: &mut Cx<'_>, view: &View) -> Result<Then, Read> {
    let Some(live) = view.set()?.filter(|live| live.owner().is_some()) else {
        // The ledger stays: an instance that owes a reimage owes it whoever owns the set.
        (cx.set.applied, cx.set.doubts, cx.set.undo, cx.set.orders) = (None, Vec::new(), None, None);
        return Ok(Then::Stop(Stop::Succeeded));
    };
    if let Some(reason) = refusal(ActionKind::Release, live, view.owner()?) {
        return Ok(Then::Stop(Stop::Failed(reason)));
    }
    Ok(writing::wait_until_idle(cx, live).unwrap_or_else(|| {
        let update = Write::Update(rollset_spec::release(live), live.etag().map(str::to_owned));
        writing::begin(cx, Purpose::Release, update)
    }))
}
