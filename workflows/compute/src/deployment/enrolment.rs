//! Reading a set that `configure` hands to the drift check, or has follow its image.

use rollset_spec::{Configure, DriftPolicy, FollowImage, Image, ScaleSetId};

use super::automation::highest_version;
use super::fingerprint::Disk;
use super::observations::{Observations, Read};
use super::scale_set::validate::managed_elsewhere;

/// What drift checks and following need to know of a set on which no run has been.
#[derive(Clone)]
pub(crate) struct Enrolment {
    pub(super) disk: Disk,
    pub(super) location: String,
    pub(super) unique_id: Option<String>,
}

impl Enrolment {
    pub fn image(&self) -> Option<&Image> {
        self.disk.image.as_ref()
    }

    /// Reads the set, if `configure` has rollset check it or follow its image. The inner error is a refusal.
    pub fn of(
        id: &ScaleSetId,
        configure: &Configure,
        observed: &Observations,
    ) -> Result<Result<Option<Self>, String>, Read> {
        let (drift, follows) = (configure.automation.drift, configure.automation.follow_image.is_some());
        if id.is_group() || !(follows || drift.is_some_and(|drift| drift != DriftPolicy::Off)) {
            return Ok(Ok(None));
        }
        let Some(live) = observed.set()? else { return Ok(Err("there is no such scale set".to_owned())) };
        let (image, may_write) = (live.image(), follows || drift == Some(DriftPolicy::Repair));
        if let Some(refusal) = managed_elsewhere(live).filter(|_| may_write && !configure.allow_managed) {
            return Ok(Err(refusal));
        } else if let Some(rule) = FollowImage::refusal(live, image.as_ref()).filter(|_| follows) {
            return Ok(Err(format!("follow_image {rule}")));
        }
        let mut version = None;
        if image.as_ref().is_some_and(|image| !image.is_pinned()) {
            let instances = observed.instances(live.orchestration())?;
            version =
                highest_version(instances.iter().filter_map(|instance| instance.exact_version.as_deref()));
        }
        let (location, unique_id) = (live.location().to_owned(), live.unique_id().map(str::to_owned));
        Ok(Ok(Some(Self { disk: Disk { image, version, os_profile: None }, location, unique_id })))
    }
}
