//! What a run is after, and which version of an image that comes to.

use rollset_spec::{Image, Live};

use super::automation::highest;
use super::observations::{Observations, Read};
use super::state::{Restore, Run, TargetRecord};
use crate::ports::Instance;
use crate::run::{Job, Origin, Repair, RunId};

/// What a run is after.
pub(crate) enum Goal {
    /// A whole model.
    Spec { model: RunId, is_stored: bool, adopt: bool, origin: Option<Origin> },
    /// An image, by default the set's own, and nothing else.
    Image { image: Option<Image>, version: Version, cures_stale: bool },
}

/// Which version of an image that says `latest`.
#[derive(Clone)]
pub(crate) enum Version {
    Newest,
    Settled(Option<String>),
}

impl Run {
    /// `None` for a run that changes no model.
    pub(crate) fn goal(&self, set: &TargetRecord) -> Option<Goal> {
        let is_stored = self.progress.is_planned;
        Some(match (&self.restore, &self.request.job) {
            (Some(Restore::Model(model)), _) => {
                Goal::Spec { model: model.clone(), is_stored: true, adopt: false, origin: None }
            }
            (Some(Restore::Image { image, version }), _) => Goal::Image {
                image: Some(image.clone()),
                version: Version::Settled(version.clone()),
                cures_stale: false,
            },
            (None, Job::Apply { adopt, origin, .. }) => Goal::Spec {
                model: self.request.run_id.clone(),
                is_stored,
                adopt: *adopt,
                origin: origin.clone().filter(|_| !is_stored),
            },
            (None, Job::Roll { image, .. }) => {
                let version =
                    if is_stored { Version::Settled(self.progress.version.clone()) } else { Version::Newest };
                Goal::Image { image: image.clone(), version, cures_stale: true }
            }
            (None, Job::Follow { image }) => Goal::Image {
                image: Some(image.clone()),
                version: Version::Settled(None),
                cures_stale: false,
            },
            (None, Job::Repair { what: Repair::Model }) => {
                Goal::Spec { model: set.applied.clone()?, is_stored: true, adopt: false, origin: None }
            }
            (None, Job::Repair { what: Repair::Image }) => Goal::Image {
                image: set.automation.as_ref()?.image.clone(),
                version: Version::Settled(None),
                cures_stale: false,
            },
            (None, Job::Delete | Job::Release | Job::Rollback) => return None,
        })
    }
}

/// The exact version that a follower's spec stands for. Applying the same file again must not undo a campaign.
pub(crate) fn followed_image(
    Origin { image, location }: &Origin,
    set: &TargetRecord,
    observed: &Observations,
) -> Result<Option<Image>, Read> {
    let automation = set.automation.as_ref();
    let is_edited = image.is_pinned()
        && automation.and_then(|automation| automation.following.as_ref()?.asked.as_ref()) != Some(image);
    let present = observed.set()?.and_then(Live::image);
    let mut kept =
        [automation.and_then(|automation| automation.image.clone()), present].into_iter().flatten();
    Ok(match kept.find(|kept| kept.is_pinned() && kept.family() == image.family()) {
        Some(kept) if !is_edited => Some(kept),
        _ if image.is_pinned() => Some(image.clone()),
        _ => highest(observed.versions(image, location)?.iter().map(String::as_str))
            .map(|version| image.at(&version)),
    })
}

/// The version that `latest` means now. Publishing one marks no instance stale, so it has to be looked up.
pub(crate) fn newest(
    observed: &Observations,
    live: &Live,
    image: &Image,
    instances: &[Instance],
    notes: &mut Vec<String>,
) -> Result<Option<String>, Read> {
    let mut running = instances.iter().filter_map(|instance| instance.exact_version.as_deref()).peekable();
    if running.peek().is_none() {
        notes.extend((!instances.is_empty()).then(|| "Azure does not say which version of `latest` the instances run, so none counts as stale for that".to_owned()));
        return Ok(None);
    }
    let published = observed.versions(image, live.location())?;
    if published.is_empty() {
        notes.push("the image's versions cannot be listed, so `latest` is taken to be the highest that an instance runs".to_owned());
        return Ok(highest(running).filter(|_| live.image().as_ref() == Some(image)));
    }
    let newest = highest(published.iter().map(String::as_str));
    notes.extend(newest.as_ref().map(|version| format!("`latest` is {version}, and this run keeps to that")));
    Ok(newest)
}
