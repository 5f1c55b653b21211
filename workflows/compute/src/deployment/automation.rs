//! What a set's requests have stored: its `rollout` policy, and its `drift` and `follow_image` settings.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use rollset_spec::{Automation, Configure, DriftPolicy, FollowImage, Image, Receiver, RolloutKeys};
use serde::{Deserialize, Serialize};

use super::fingerprint::Disk;
use crate::run::{Job, RunId, RunRequest, Sent};

/// Only the newest few can matter, since a campaign never goes back to an older version.
const MAX_BAD_VERSIONS: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AutomationSettings {
    /// The keys that the last `apply` gave.
    pub rollout: RolloutKeys,
    #[serde(default)]
    pub configured: Configured,
    pub drift: DriftPolicy,
    /// The image that the last run left in the model. For a set that rollset does not own, this is all that is wanted.
    pub image: Option<Image>,
    pub location: String,
    pub following: Option<Following>,
    /// The receivers that the last `apply` gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Receiver>,
}

/// What `configure` has stored, which no `apply` drops.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Configured {
    pub rollout: RolloutKeys,
    pub automation: Automation,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Receiver>,
    /// When the last `configure` was sent.
    pub sent: Option<Sent>,
    /// For each unfinished run, the keys that have been configured since it was accepted, and that it may not store.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub since: BTreeMap<RunId, BTreeSet<String>>,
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
    /// The settings of a set that nobody has asked rollset to check.
    pub fn unwatched() -> Self {
        Self { drift: DriftPolicy::Off, ..Self::default() }
    }

    pub fn only_configured(self) -> Self {
        Self { configured: self.configured, ..Self::unwatched() }
    }

    pub fn policy(&self) -> RolloutKeys {
        self.rollout.over(&self.configured.rollout).policy()
    }

    /// Stores the keys of a `configure`, in place of any that an `apply` gave.
    pub fn configure(&mut self, Configure { rollout, automation, notify, unset, .. }: &Configure) {
        let is_unset =
            |key: &str| unset.iter().any(|other| other == key || key.split('.').next() == Some(other));
        self.rollout = self.rollout.filter(|key| !is_unset(key)).under(rollout);
        self.configured.rollout = rollout.over(&self.configured.rollout.filter(|key| !is_unset(key)));

        if is_unset("notify") || !notify.is_empty() {
            self.notify.clear();
            self.configured.notify.clone_from(notify);
        }
        let stored = &mut self.configured.automation;
        if is_unset("drift") {
            stored.drift = None;
            self.drift = DriftPolicy::Off;
        }
        if is_unset("follow_image") {
            stored.follow_image = None;
            self.following = None;
        }
        stored.drift = automation.drift.or(stored.drift);
        stored.follow_image = automation.follow_image.or(stored.follow_image);
        self.drift = automation.drift.unwrap_or(self.drift);
        if let Some(settings) = automation.follow_image {
            let spec_image = self.image.clone();
            self.following.get_or_insert(Following { spec_image, ..Following::default() }).settings =
                settings;
        }
    }

    /// Takes the settings that a request gives. An `apply` drops those that an earlier `apply` gave and it omits.
    pub fn take_from(&mut self, RunRequest { run_id, job, .. }: &RunRequest) {
        let (Some(rollout), Some(given)) = (job.rules(), job.automation()) else { return };
        let is_open = |key: &str| !self.configured.since.get(run_id).is_some_and(|keys| keys.contains(key));
        // It is stored as if it had come first, so that stages which were configured since do not drop its approval.
        let newer = self.configured.rollout.filter(|key| !is_open(key));
        let replaced = newer.replaced_keys();
        let rollout = rollout.policy().filter(|key| is_open(key) || replaced.contains(key)).under(&newer);
        let automation = Automation {
            drift: given.drift.filter(|_| is_open("drift")),
            follow_image: given.follow_image.filter(|_| is_open("follow_image")),
        };
        let Job::Apply { followed, notify, .. } = job else {
            return self.configure(&Configure { rollout, automation, ..Configure::default() });
        };
        let (stored, earlier) = (self.configured.automation, self.following.take().unwrap_or_default());
        let spec_image = followed.as_ref().map(|followed| followed.image.clone());
        let settings = automation.follow_image.or(stored.follow_image);
        self.rollout = rollout;
        self.notify.clone_from(notify);
        self.drift = automation.drift.or(stored.drift).unwrap_or_default();
        self.following = settings.map(|settings| Following { settings, spec_image, ..earlier });
    }

    /// Records the image that the model now has. A version that is rolled back from counts as bad.
    pub fn record_image(&mut self, goal: &Disk, location: &str, is_undoing: bool) {
        location.clone_into(&mut self.location);
        let family = |image: Option<&Image>| image.and_then(Image::family);
        let is_same_family = family(self.image.as_ref()) == family(goal.image.as_ref());
        let replaced = std::mem::replace(&mut self.image, goal.image.clone());
        let Some(following) = &mut self.following else { return };
        // A version that the spec named and that has been undone takes effect again when that spec is next applied.
        following
            .spec_image
            .take_if(|named| is_undoing && replaced.as_ref() == Some(named) && replaced != goal.image);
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
