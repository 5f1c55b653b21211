//! A campaign in a file: several images, rolled over named waves of sets. These are stored formats.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Waivers;
use super::check::Check;
use super::notify::{self, Receiver};
use crate::{CampaignId, Image, Live, RolloutKeys, ScaleSetId, Scope, json};

/// A valid `campaign` request.
#[derive(Clone, Debug, PartialEq)]
pub struct CampaignRequest {
    /// `campaign/NAME`.
    pub id: CampaignId,
    /// The idempotency key, if the author chose one.
    pub request_id: Option<String>,
    /// Free text for the history.
    pub note: Option<String>,
    /// What to roll, where, and how.
    pub spec: CampaignSpec,
}

/// What a campaign rolls, where, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CampaignSpec {
    /// One for each image definition. One with no version stands for the highest.
    pub images: Vec<Image>,
    /// In the order in which they are rolled.
    pub waves: Vec<Wave>,
    /// The keys that override each set's policy.
    pub rollout: Box<RolloutKeys>,
    /// Who is told of the campaign's changes of state.
    pub notify: Vec<Receiver>,
    /// Whether each new version of an image starts the campaign again.
    pub follow_image: bool,
    /// The safeguards that the campaign sets aside.
    #[serde(flatten)]
    pub waivers: Waivers,
}

/// One wave of a campaign.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wave {
    /// Which sets the wave takes.
    pub selector: Selector,
    /// How they are rolled, and what follows.
    pub rules: WaveRules,
}

/// Which sets a wave takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selector {
    /// The subscriptions and resource groups to look in.
    pub scopes: Vec<Scope>,
    /// A set in those scopes must have each of these tags, with one of its values.
    pub tags: BTreeMap<String, Vec<String>>,
    /// Further sets, whatever their scope and tags.
    pub targets: Vec<ScaleSetId>,
    /// The sets to leave out.
    pub exclude: Vec<ScaleSetId>,
}

/// How a wave's sets are rolled, and what must pass before the next wave.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaveRules {
    /// The wave's name.
    pub name: String,
    /// How long its sets must stay healthy, if the request says.
    #[serde(with = "humantime_serde")]
    pub bake: Option<Duration>,
    /// What must hold through the bake.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// Whether the campaign then waits for approval.
    pub approval: bool,
    /// How many of its sets are rolled at once, at most.
    pub max_sets: Option<NonZeroUsize>,
    /// The keys that override the campaign's, and each set's policy.
    #[serde(skip_serializing_if = "RolloutKeys::is_empty")]
    pub rollout: RolloutKeys,
}

impl Selector {
    /// Whether the wave takes this set, unless an earlier wave has.
    pub fn selects(&self, id: &ScaleSetId, live: &Live) -> bool {
        let has_tag = |(name, values): (&String, &Vec<String>)| {
            json::members(&live.body()["tags"])
                .any(|(key, has)| key.eq_ignore_ascii_case(name) && values.iter().any(|value| has == value))
        };
        let is_found = self.scopes.iter().any(|scope| scope.holds(id)) && self.tags.iter().all(has_tag);
        (is_found || self.targets.contains(id)) && !self.exclude.contains(id)
    }
}

impl CampaignSpec {
    /// The campaign's `rollout`, and then each wave's.
    pub fn rollouts(&self) -> impl Iterator<Item = &RolloutKeys> {
        std::iter::once(&*self.rollout).chain(self.waves.iter().map(|wave| &wave.rules.rollout))
    }

    /// The same, to be changed.
    pub fn rollouts_mut(&mut self) -> impl Iterator<Item = &mut RolloutKeys> {
        std::iter::once(&mut *self.rollout).chain(self.waves.iter_mut().map(|wave| &mut wave.rules.rollout))
    }

    /// The first key whose value is stored only in sealed form.
    pub(super) fn key_to_seal(&self) -> Option<String> {
        let of_wave = |Wave { rules, .. }: &Wave| {
            let check = rules.checks.iter().find(|check| check.has_plain_secret())?;
            Some(format!("waves[{}].checks[{}]", rules.name, check.name))
        };
        (notify::key_to_seal(&self.notify))
            .or_else(|| self.rollouts().find_map(|keys| keys.key_to_seal()))
            .or_else(|| self.waves.iter().find_map(of_wave))
    }
}
