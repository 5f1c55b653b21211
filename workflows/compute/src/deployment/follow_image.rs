//! What following an image, or being watched for drift, adds to a plan.

use rollset_spec::{CampaignId, FollowImage, Image};

use super::automation::compare_versions;
use super::context::{Context, Stop};
use super::observations::{Observations, Read};
use crate::run::Job;

/// Why a run that is about following should go no further.
pub(crate) fn reason_to_stop(cx: &mut Context<'_>, observed: &Observations) -> Result<Option<Stop>, Read> {
    match &cx.request.job {
        _ if cx.is_undoing => Ok(None),
        // The set may have changed in any way while it waited for its wave.
        Job::Follow { image } => {
            let Some(has) = observed.set()?.map(rollset_spec::Live::image) else {
                cx.record.warn("the scale set has been deleted, so there is nothing to roll".to_owned());
                return Ok(Some(Stop::Succeeded));
            };
            let follows = cx.set.automation.as_ref().is_some_and(|automation| automation.following.is_some());
            let is_ahead = |has: &Image| {
                has.version()
                    .zip(image.version())
                    .is_some_and(|(has, new)| compare_versions(has, new).is_gt())
            };
            if follows && has.is_some_and(|has| has.family() == image.family() && !is_ahead(&has)) {
                return Ok(None);
            }
            cx.record.warn(
                "left as it is: it has a higher version or another image, or no longer follows".to_owned(),
            );
            Ok(Some(Stop::Succeeded))
        }
        Job::Roll { image, watch, .. } if watch.follow_image.is_some() => {
            let refusal = observed
                .set()?
                .and_then(|live| FollowImage::refusal(live, image.clone().or(live.image()).as_ref()));
            Ok(refusal.map(|rule| Stop::Failed(format!("follow_image {rule}"))))
        }
        _ => Ok(None),
    }
}

/// Sees that the set is on the register before it has orders, so that no crash can leave it unwatched.
pub(crate) fn add_to_index(
    cx: &Context<'_>,
    observed: &Observations,
    image: Option<&Image>,
) -> Result<(), Read> {
    let (watch, automation) = (cx.request.job.watch(), cx.set.automation.as_ref());
    let followed = automation
        .filter(|automation| automation.following.is_some())
        .and_then(|automation| automation.image.as_ref())
        .map(CampaignId::from);
    let will_follow = followed.is_some() || watch.is_some_and(|watch| watch.follow_image.is_some());
    let to_follow = image.filter(|_| will_follow).map(CampaignId::from);
    let is_news = (watch.is_some() && automation.is_none()) || to_follow != followed;
    if is_news && !observed.is_indexed { Err(Read::AddToIndex(to_follow)) } else { Ok(()) }
}
