//! What a run is to bring about, and which version of an image that comes to.

use rollset_spec::{Image, Live, Rollout, ScaleSetId, printable};

use super::automation::highest_version;
use super::last_change::Restore;
use super::observations::{Observations, Read};
use super::record::{RunProgress, TargetRecord};
use crate::ports::{Instance, Replication};
use crate::run::{Job, RegionalImage, Repair, RunId, RunRequest};

/// What a plan depends on, apart from its goal and from what is observed.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub id: &'a ScaleSetId,
    pub job: &'a Job,
    pub rollout: &'a Rollout,
    pub set: &'a TargetRecord,
    pub is_undoing: bool,
    /// Whether the run has been planned before, and so may already have changed the set.
    pub is_planned: bool,
}

impl Terms<'_> {
    /// Whether the run brings about something newly wanted, which a rollback, a repair and a verification do not.
    pub fn is_new_change(self) -> bool {
        !self.is_undoing && !matches!(self.job, Job::Repair { .. } | Job::Verify { .. })
    }
}

pub(crate) enum Goal {
    /// A whole model.
    Spec {
        /// The run whose model it is.
        model: RunId,
        /// Whether the model has been pinned and stored. If not, it is still only in its request.
        is_stored: bool,
        adopt: bool,
        followed: Option<RegionalImage>,
        /// For a rollback: the model's image, if it says `latest`, and the version that this meant.
        latest_meant: Option<(Image, String)>,
        /// The version that new disks are to get, if the image says `latest`.
        version: Version,
    },
    /// An image and nothing else.
    Image {
        /// `None` for the set's own image.
        image: Option<Image>,
        version: Version,
        /// Whether instances that are stale for an unknown reason are rolled too.
        rolls_stale: bool,
    },
}

/// Which version is meant by an image that says `latest`.
pub(crate) enum Version {
    Newest,
    Settled(Option<String>),
}

impl Goal {
    /// `None` for a run that changes no model.
    pub fn of(
        request: &RunRequest,
        restore: Option<&Restore>,
        progress: &RunProgress,
        set: &TargetRecord,
    ) -> Option<Self> {
        let settled =
            || if progress.is_planned { Version::Settled(progress.version.clone()) } else { Version::Newest };
        let stored = |model, latest_meant| Self::Spec {
            model,
            is_stored: true,
            adopt: false,
            followed: None,
            latest_meant,
            version: settled(),
        };
        let only_image =
            |image, version| Self::Image { image, version: Version::Settled(version), rolls_stale: false };
        let is_planned = progress.is_planned;
        Some(match (restore, &request.job) {
            (Some(Restore::Model(model)), _) => stored(model.clone(), None),
            (Some(Restore::ModelAt { model, image, version }), _) => {
                stored(model.clone(), Some((image.clone(), version.clone())))
            }
            (Some(Restore::Image { image, version }), _) => only_image(Some(image.clone()), version.clone()),
            (None, Job::Apply { adopt, followed, automation, .. }) => {
                let configured = set.automation.as_ref().and_then(|it| it.configured.automation.follow_image);
                let follows = automation.follow_image.or(configured).is_some();
                Self::Spec {
                    model: request.run_id.clone(),
                    is_stored: is_planned,
                    adopt: *adopt,
                    followed: followed.clone().filter(|_| follows && !is_planned),
                    latest_meant: None,
                    version: settled(),
                }
            }
            (None, Job::Roll { image, .. }) => {
                Self::Image { image: image.clone(), version: settled(), rolls_stale: true }
            }
            (None, Job::Follow { image }) => only_image(Some(image.clone()), None),
            (None, Job::Verify { image, .. }) => only_image(image.clone(), None),
            (None, Job::Repair { what: Repair::Model }) => stored(set.applied.clone()?, None),
            (None, Job::Repair { what: Repair::Image }) => {
                only_image(set.automation.as_ref()?.image.clone(), None)
            }
            (None, Job::Configure | Job::Delete | Job::Release | Job::Rollback { .. }) => return None,
        })
    }
}

/// The exact version that a follower's spec stands for. Applying the same file again must not undo a campaign.
pub(crate) fn followed_image(
    RegionalImage { image, location }: &RegionalImage,
    set: &TargetRecord,
    observed: &Observations,
) -> Result<Option<Image>, Read> {
    let last_in_spec = set.following().and_then(|following| following.spec_image.as_ref());
    let is_edited = image.is_pinned() && last_in_spec != Some(image);
    let last_rolled = set.automation.as_ref().and_then(|automation| automation.image.clone());
    let mut present = [last_rolled, observed.set()?.and_then(Live::image)].into_iter().flatten();
    Ok(match present.find(|present| present.is_pinned() && present.family() == image.family()) {
        Some(present) if !is_edited => Some(present),
        _ if image.is_pinned() => Some(image.clone()),
        _ => observed.newest_version(image, location)?.map(|version| image.at(&version)),
    })
}

/// The image at `version`, if `latest` no longer means that. Scale-out would otherwise go on using the newer one.
pub(crate) fn pin_if_moved(
    observed: &Observations,
    location: &str,
    image: &Image,
    version: &str,
    notes: &mut Vec<String>,
) -> Result<Option<Image>, Read> {
    if observed.newest_version(image, location)?.as_deref() == Some(version) {
        return Ok(None);
    }
    notes.push(format!("`latest` no longer means {version}, so the model is pinned to that version"));
    Ok(Some(image.at(version)))
}

/// A refusal, if the image is a gallery version that Azure can make no disk from. A campaign looks for itself.
pub(crate) fn unusable_version(
    terms: Terms<'_>,
    observed: &Observations,
    location: &str,
    image: Option<&Image>,
) -> Result<Option<String>, Read> {
    let is_unchecked = !terms.is_planned && !matches!(terms.job, Job::Follow { .. }) && !location.is_empty();
    let in_gallery = image.filter(|image| is_unchecked && matches!(image, Image::Id(_)));
    let Some((image, version)) = in_gallery.and_then(|image| Some((image, image.version()?))) else {
        return Ok(None);
    };
    let Replication::Failed(reason) = observed.replication(image, location)? else { return Ok(None) };
    let cure = if terms.is_undoing { "name another version with `--to`" } else { "choose another version" };
    Ok(Some(format!("image: version {version} cannot be used in {location}: {}; {cure}", printable(reason))))
}

/// The version that `latest` means now. It must be looked up, because publishing a version marks no instance as
/// stale: <https://github.com/Azure/azure-cli/issues/6388>
pub(crate) fn resolve_latest(
    observed: &Observations,
    live: &Live,
    image: &Image,
    instances: &[Instance],
    notes: &mut Vec<String>,
) -> Result<Option<String>, Read> {
    let running = highest_version(instances.iter().filter_map(|instance| instance.exact_version.as_deref()));
    if running.is_none() {
        if !instances.is_empty() {
            let note = "Azure does not say which version of `latest` the instances run, so none counts as stale for that";
            notes.push(note.to_owned());
        }
        return Ok(None);
    }
    if let Some(version) = observed.newest_version(image, live.location())? {
        notes.push(format!("`latest` is {version}, and this run keeps to that"));
        return Ok(Some(version));
    }
    let note =
        "the image's versions cannot be listed, so `latest` is taken to be the highest that an instance runs";
    notes.push(note.to_owned());
    Ok(if live.image().as_ref() == Some(image) { running } else { None })
}
