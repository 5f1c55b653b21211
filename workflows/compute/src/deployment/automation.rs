//! A set's standing orders: what rollset goes on doing for it between requests, and under which rules.

use std::cmp::Ordering;

use rollset_spec::{Automation, Disruption, DriftPolicy, FollowImage, Image, Live, Rollout};
use serde::{Deserialize, Serialize};

use super::fingerprint::Disk;
use super::state::TargetRecord;
use crate::run::Job;

/// Only the newest few can matter, since a campaign never goes back to an older version.
const MAX_BAD_VERSIONS: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AutomationSettings {
    /// The rules of the request that gave the orders.
    rollout: Rollout,
    pub drift: DriftPolicy,
    /// The image that the last run left in the model, which is what is wanted even of somebody else's set.
    pub image: Option<Image>,
    pub location: String,
    pub following: Option<Following>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Following {
    pub place: FollowImage,
    /// The image as the spec last named it. Like `instances`, it counts only when it is edited.
    pub asked: Option<Image>,
    /// The version that the set was last rolled to.
    pub version: Option<String>,
    /// The highest that it has ever been given. Whoever took it back down meant it.
    pub highest: Option<String>,
    /// Versions that harmed it or were rolled back, which no follower is given unasked.
    #[serde(rename = "spoiled")]
    pub bad_versions: Vec<String>,
}

/// Versions compare as numbers: 1.10.0 is above 1.9.0.
pub(crate) fn compare_versions(a: &str, b: &str) -> Ordering {
    let numbers = |version| str::split(version, '.').map(|part| part.parse::<u64>().ok());
    numbers(a).cmp(numbers(b))
}

pub(crate) fn highest<'a>(versions: impl Iterator<Item = &'a str>) -> Option<String> {
    versions.max_by(|a, b| compare_versions(a, b)).map(str::to_owned)
}

impl AutomationSettings {
    /// For a run that nobody asked for by name. The consent to replace a set was for one request only.
    pub fn rules(&self) -> Rollout {
        Rollout {
            max_disruption: self.rollout.max_disruption.min(Disruption::Reimage),
            ..self.rollout.clone()
        }
    }
}

impl Following {
    fn mark_bad(&mut self) {
        self.bad_versions.extend(self.version.clone().filter(|version| !self.bad_versions.contains(version)));
        self.bad_versions.drain(..self.bad_versions.len().saturating_sub(MAX_BAD_VERSIONS));
    }
}

impl Job {
    /// The orders that it gives. A spec says all that there is to say, and a plain `roll` says nothing.
    pub fn watch(&self) -> Option<Automation> {
        match self {
            Self::Apply { watch, .. } => Some(*watch),
            Self::Roll { watch, .. } => Some(*watch).filter(|watch| *watch != Automation::default()),
            _ => None,
        }
    }
}

impl TargetRecord {
    /// Azure holds the model that `job` was after, or that it went back to.
    pub fn update_automation(&mut self, job: &Job, goal: &Disk, live: &Live, is_undoing: bool) {
        if let Some(watch) = job.watch().filter(|_| !is_undoing) {
            let automation = self.automation.get_or_insert_default();
            let earlier = automation.following.take();
            let (kept_drift, kept_place, asked) = match job {
                Job::Apply { origin, .. } => (None, None, origin.as_ref().map(|origin| origin.image.clone())),
                _ => (
                    Some(automation.drift),
                    earlier.as_ref().map(|it| it.place),
                    earlier.as_ref().and_then(|it| it.asked.clone()),
                ),
            };
            automation.drift = watch.drift.or(kept_drift).unwrap_or_default();
            automation.following = watch.follow_image.or(kept_place).map(|place| Following {
                place,
                asked,
                ..earlier.unwrap_or_default()
            });
            if let Job::Apply { rollout, .. } | Job::Roll { rollout, .. } = job {
                automation.rollout = rollout.clone();
            }
            self.repairs = None;
        }
        let Some(automation) = &mut self.automation else { return };
        live.location().clone_into(&mut automation.location);
        let family = |image: Option<&Image>| image.and_then(Image::family);
        let is_same_family = family(automation.image.as_ref()) == family(goal.image.as_ref());
        automation.image.clone_from(&goal.image);
        let Some(following) = &mut automation.following else { return };
        if !is_same_family {
            *following =
                Following { place: following.place, asked: following.asked.take(), ..Following::default() };
        }
        let version = goal.version.as_deref().or_else(|| goal.image.as_ref()?.version());
        if is_undoing && following.version.as_deref() != version {
            following.mark_bad();
        }
        following.highest = highest(following.highest.as_deref().into_iter().chain(version));
        following.version = version.map(str::to_owned);
    }

    /// A run has shown the set's present version to be harmful, or to be sound after all.
    pub fn mark_version(&mut self, is_sound: bool) {
        let Some(following) = self.automation.as_mut().and_then(|automation| automation.following.as_mut())
        else {
            return;
        };
        if is_sound {
            following.bad_versions.retain(|version| Some(version) != following.version.as_ref());
        } else {
            following.mark_bad();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_compare_as_numbers() {
        let versions = ["1.9.0", "1.10.0", "1.10.1776726423000", "0.99.99"];
        assert_eq!(super::highest(versions.into_iter()).as_deref(), Some("1.10.1776726423000"));
    }
}
