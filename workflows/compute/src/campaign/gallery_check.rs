//! Starts a campaign for a new version, once a check of the gallery has been asked for and no campaign is under way.

use std::ops::ControlFlow;

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{CampaignId, Change, Disruption, Image};

use super::followers::Gallery;
use super::observations::{CampaignObservations, CampaignRead};
use super::select::select_version;
use super::state::{Campaign, CampaignState};
use crate::run::{Event, HistoryRow, Job, RunRequest, Sender};

/// Breaks if the check must go on in another step.
pub(super) fn check_gallery(
    state: &mut CampaignState,
    observed: &mut CampaignObservations,
    items: &mut Vec<Item>,
    now: Timestamp,
) -> Result<ControlFlow<()>, Vec<CampaignRead>> {
    let (Some(id), Some(sender)) = (state.id.clone(), state.gallery_check.clone()) else {
        return Ok(ControlFlow::Continue(()));
    };
    let outcome = match (observed.read_error.take(), id.image()) {
        _ if matches!(observed.gallery, Some(Gallery::Unfinished)) => return Ok(ControlFlow::Break(())),
        (Some(error), _) => Err(format!("looking for a new version failed, so none is rolled: {error}")),
        (None, Some(family)) => Ok(for_followers(&id, &family, state, observed, sender.clone(), now)?),
        (None, None) => for_file(&id, state, observed, sender.clone(), now)?,
    };
    state.gallery_check = None;
    match outcome {
        Ok(Some(campaign)) => state.begin(campaign, items, now),
        Ok(None) => {}
        Err(reason) => {
            let row = HistoryRow::bare(Some((&id).into()), Event::Refused, sender, now);
            state.append(&HistoryRow { detail: Some(reason), ..row }, false, items);
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// The campaign for any version that the image's followers lack.
fn for_followers(
    id: &CampaignId,
    family: &Image,
    state: &CampaignState,
    observed: &mut CampaignObservations,
    sender: Sender,
    now: Timestamp,
) -> Result<Option<Campaign>, Vec<CampaignRead>> {
    let Some(Gallery::Found(followers, versions)) = observed.gallery.take() else {
        return Err(vec![CampaignRead::Gallery(id.clone(), family.clone())]);
    };
    let Some((version, mut members)) = select_version(state, &followers.readable, &versions) else {
        return Ok(None);
    };
    members.extend(followers.unreadable);
    let (image, request_id) = (family.at(&version), format!("version-{version}-{}", state.history_rows));
    let request =
        RunRequest::internal(&id.key(), request_id, sender, Job::Follow { image: image.clone() }, now);
    let mut campaign = Campaign::new(request, Some(image), members, now);
    let change =
        Change { field: "image".to_owned(), old: None, new: Some(version), disruption: Disruption::Reimage };
    campaign.record.changes.push(change);
    Ok(Some(campaign))
}

/// The same for a file with `follow_image`, or else why its new versions are not rolled.
fn for_file(
    id: &CampaignId,
    state: &CampaignState,
    observed: &mut CampaignObservations,
    sender: Sender,
    now: Timestamp,
) -> Result<Result<Option<Campaign>, String>, Vec<CampaignRead>> {
    let Some(draft) = observed.draft.take() else {
        let Some((spec, versions)) = state.new_versions() else { return Ok(Ok(None)) };
        let request =
            RunRequest::internal(&id.key(), format!("new-versions-{}", state.history_rows), sender, (), now);
        return Err(vec![CampaignRead::NewVersions(id.clone(), Box::new((spec, versions, request)))]);
    };
    Ok(match draft.refusals.first().or(draft.obstacle.as_ref()) {
        _ if draft.campaign.images.is_empty() => Ok(None),
        Some(reason) => {
            Err(format!("a new version is not rolled until the next check of the gallery: {reason}"))
        }
        None => Ok(Some(draft.campaign)),
    })
}
