//! A set's `drift` and `follow_image` settings: what rollset goes on doing for it between requests.

use std::cmp::Ordering;

use rollset_spec::{Automation, Disruption, DriftPolicy, FollowImage, Image, Rollout};
use serde::{Deserialize, Serialize};

use super::fingerprint::Disk;
use crate::run::Job;

/// Only the newest few can matter, since a campaign never goes back to an older version.
const MAX_BAD_VERSIONS: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AutomationSettings {
    /// The rules of the request that gave the settings.
    pub rollout: Rollout,
    pub drift: DriftPolicy,
    /// The image that the last run left in the model. For a set that rollset does not own, this is all that is wanted.
    pub image: Option<Image>,
    pub location: String,
    pub following: Option<Following>,
}

/// The state of a set that follows its image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Following {
    #[serde(rename = "place")]
    pub settings: FollowImage,
    /// The image as the spec last named it. Like `instances`, it takes effect only when it is edited.
    #[serde(rename = "asked")]
    pub spec_image: Option<Image>,
    /// The version that the set was last rolled to.
    pub version: Option<String>,
    /// The highest version that the set has ever had. A set that was taken back down is not raised to it again.
    pub highest: Option<String>,
    /// Versions that failed on this set or were rolled back. No campaign starts by itself for one of these.
    #[serde(rename = "spoiled")]
    pub bad_versions: Vec<String>,
}

/// Versions compare as numbers: 1.10.0 is above 1.9.0.
pub(crate) fn compare_versions(a: &str, b: &str) -> Ordering {
    let numbers = |version| str::split(version, '.').map(|part| part.parse::<u64>().ok());
    numbers(a).cmp(numbers(b))
}

pub(crate) fn highest_version<'a>(versions: impl Iterator<Item = &'a str>) -> Option<String> {
    versions.max_by(|a, b| compare_versions(a, b)).map(str::to_owned)
}

impl AutomationSettings {
    /// The rules for a run that rollset starts by itself. Consent to replace a set held for one request only.
    pub fn rules(&self) -> Rollout {
        let max_disruption = self.rollout.max_disruption.min(Disruption::Reimage);
        Rollout { max_disruption, ..self.rollout.clone() }
    }

    /// Takes the settings that `job` gives. An `apply` resets those that it omits, and a `roll` keeps them.
    pub fn configure(&mut self, job: &Job, mut given: Automation) {
        let earlier = self.following.take();
        let spec_image = if let Job::Apply { followed, .. } = job {
            followed.as_ref().map(|followed| followed.image.clone())
        } else {
            given.drift = given.drift.or(Some(self.drift));
            given.follow_image = given.follow_image.or(earlier.as_ref().map(|earlier| earlier.settings));
            earlier.as_ref().and_then(|earlier| earlier.spec_image.clone())
        };
        self.drift = given.drift.unwrap_or_default();
        if let Some(settings) = given.follow_image {
            self.following = Some(Following { settings, spec_image, ..earlier.unwrap_or_default() });
        }
        if let Job::Apply { rollout, .. } | Job::Roll { rollout, .. } = job {
            self.rollout = rollout.clone();
        }
    }

    /// Records the image that the model now has. A version that is rolled back from counts as bad.
    pub fn record_image(&mut self, goal: &Disk, location: &str, is_undoing: bool) {
        location.clone_into(&mut self.location);
        let family = |image: Option<&Image>| image.and_then(Image::family);
        let is_same_family = family(self.image.as_ref()) == family(goal.image.as_ref());
        self.image.clone_from(&goal.image);
        let Some(following) = &mut self.following else { return };
        if !is_same_family {
            let (settings, spec_image) = (following.settings, following.spec_image.take());
            *following = Following { settings, spec_image, ..Following::default() };
        }
        let version = goal.version.as_deref().or_else(|| goal.image.as_ref()?.version());
        if is_undoing && following.version.as_deref() != version {
            following.mark_version_bad();
        }
        following.highest = highest_version(following.highest.as_deref().into_iter().chain(version));
        following.version = version.map(str::to_owned);
    }
}

impl Following {
    pub fn mark_version_bad(&mut self) {
        if let Some(version) = &self.version
            && !self.bad_versions.contains(version)
        {
            self.bad_versions.push(version.clone());
        }
        self.bad_versions.drain(..self.bad_versions.len().saturating_sub(MAX_BAD_VERSIONS));
    }

    pub fn mark_version_good(&mut self) {
        self.bad_versions.retain(|version| Some(version) != self.version.as_ref());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_compare_as_numbers() {
        let versions = ["1.9.0", "1.10.0", "1.10.1776726423000", "0.99.99"];
        assert_eq!(super::highest_version(versions.into_iter()).as_deref(), Some("1.10.1776726423000"));
    }
}
