//! What `follow_image` and drift checks add to the planning of a run.

use rollset_spec::{CampaignId, FollowImage, Image};

use super::automation::compare_versions;
use super::context::Context;
use super::observations::{Effect, Observations, Read};
use crate::run::{Job, Stop};

/// Why a run that is about following an image should go no further.
pub(crate) fn reason_to_stop(cx: &mut Context<'_>, observed: &Observations) -> Result<Option<Stop>, Read> {
    match &cx.request.job {
        _ if cx.is_undoing => Ok(None),
        // The set may have changed in any way while it waited for its wave.
        job @ (Job::Follow { image } | Job::Roll { image: Some(image), only_forward: true, .. }) => {
            let is_wanted = cx.set.following().is_some() || matches!(job, Job::Roll { .. });
            let can_take = |has: Image| {
                let versions = has.version().zip(image.version());
                has.family() == image.family()
                    && versions.is_none_or(|(has, new)| compare_versions(has, new).is_le())
            };
            let warning = match observed.set()? {
                None => "the scale set has been deleted, so there is nothing to roll",
                Some(live) if is_wanted && live.image().is_some_and(can_take) => {
                    return Ok(None);
                }
                Some(_) if is_wanted => "left as it is: it has a higher version or another image",
                Some(_) => "left as it is: it no longer follows its image",
            };
            cx.record.warn(warning.to_owned());
            Ok(Some(Stop::Succeeded))
        }
        Job::Verify { of, image } if !cx.progress.is_planned => {
            let has_image = observed.set()?.is_some_and(|live| image.is_none() || live.image() == *image);
            let Some(watched) = cx.set.watched.as_ref().filter(|watched| watched.run == *of && has_image)
            else {
                cx.record
                    .warn("left as it is: the set has been changed since the campaign rolled it".to_owned());
                cx.set.watched = None;
                return Ok(Some(Stop::Succeeded));
            };
            cx.progress.passed.clone_from(&watched.instances);
            // The campaign's own run has had any approval that it needed.
            cx.progress.approved = true;
            Ok(None)
        }
        Job::Roll { image, automation, .. } if automation.follow_image.is_some() => {
            let Some(live) = observed.set()? else { return Ok(None) };
            let refusal = FollowImage::refusal(live, image.clone().or(live.image()).as_ref());
            Ok(refusal.map(|rule| Stop::Failed(format!("follow_image {rule}"))))
        }
        _ => Ok(None),
    }
}

/// Puts the set in the index before it gets its automation settings, so that no crash can leave it unchecked.
pub(crate) fn ensure_indexed(
    cx: &Context<'_>,
    observed: &Observations,
    image: Option<&Image>,
) -> Result<(), Read> {
    let given = cx.request.job.automation();
    let followed = cx.set.automation.as_ref().filter(|automation| automation.following.is_some());
    let follows = followed.and_then(|automation| automation.image.as_ref()).map(CampaignId::from);
    let is_configured =
        cx.set.automation.as_ref().is_some_and(|it| it.configured.automation.follow_image.is_some());
    let will_follow =
        follows.is_some() || is_configured || given.is_some_and(|given| given.follow_image.is_some());
    let to_follow = if will_follow { image.map(CampaignId::from) } else { None };
    let is_new = (given.is_some() && cx.set.automation.is_none()) || to_follow != follows;
    if is_new && !observed.is_indexed { Err(Read::Effect(Effect::AddToIndex(to_follow))) } else { Ok(()) }
}
