//! Which of a set's models have been seen to work. A rollback goes to one of these, and never to a guess.

use rollset_spec::{Image, Model};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::ports::{Instance, Unhealthy, exact_image};
use crate::run::RunId;
use crate::secrets::Digest;

/// How many known-good models are kept, and how many rejected ones.
const MAX_REMEMBERED: usize = 10;

/// A model, by what it gives an instance. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownModel {
    pub image: Option<Image>,
    /// For an image that says `latest`: the version that it meant.
    pub version: Option<String>,
    /// A hash of all else that reaches an instance. `None` where rollset knows only the image.
    pub configuration: Option<String>,
    /// The id under which the whole model is stored.
    pub stored_as: Option<RunId>,
    /// What a [`Sighting`] of an instance with this model holds.
    pub fingerprint: Option<String>,
    /// The first run that succeeded on it.
    pub run: Option<RunId>,
}

/// An instance, and what rollset's own records say that it has.
pub(crate) struct Sighting<'a> {
    pub instance: &'a Instance,
    pub fingerprint: Option<&'a str>,
    /// Whether a run has changed the instance, and has not seen it healthy since.
    pub is_unverified: bool,
}

impl KnownModel {
    pub fn of_image(image: Option<Image>, version: Option<String>) -> Self {
        let version = version.filter(|_| image.as_ref().is_some_and(|image| !image.is_pinned()));
        Self { image, version, ..Self::default() }
    }

    pub fn of_model(model: &Model<Digest>, version: Option<String>, fingerprint: Option<String>) -> Self {
        let configuration = Some(model.configuration_fingerprint());
        Self { configuration, fingerprint, ..Self::of_image(model.image(), version) }
    }

    fn of_instance(instance: &Instance) -> Self {
        Self::of_image(instance.image.clone(), instance.exact_version.clone())
    }

    pub fn exact_image(&self) -> Option<Image> {
        Some(exact_image(self.image.as_ref()?, self.version.as_deref()))
    }

    /// What is not known of either model is taken to be the same.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        let is_same_image = self.exact_image() == other.exact_image()
            || (self.image == other.image && agree(&self.version, &other.version));
        is_same_image && agree(&self.configuration, &other.configuration)
    }

    fn is_on(&self, sighting: &Sighting<'_>) -> bool {
        self.is_same_as(&Self::of_instance(sighting.instance))
            && self
                .fingerprint
                .as_deref()
                .map_or(!sighting.is_unverified, |ours| sighting.fingerprint == Some(ours))
    }
}

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KnownGood {
    /// Oldest first.
    models: Vec<KnownModel>,
    /// The models on which a run has begun and none has succeeded since, and those that were rolled back from.
    rejected: Vec<KnownModel>,
    /// The model that the last run wrote or rolled.
    pub current: Option<KnownModel>,
}

impl KnownGood {
    /// Newest first.
    pub fn iter(&self) -> impl Iterator<Item = &KnownModel> {
        self.models.iter().rev()
    }

    /// Whether a run towards `goal` tries something other than what is known to work now.
    pub fn is_trial(&self, goal: &KnownModel) -> bool {
        self.models.last().is_none_or(|newest| !newest.is_same_as(goal))
    }

    /// Whether `goal` has been tried, and has failed or been given up.
    pub fn is_rejected(&self, goal: &KnownModel) -> bool {
        self.rejected.iter().any(|other| other.is_same_as(goal))
    }

    /// Whether a run towards `goal` could roll itself back.
    pub fn has_way_back_from(&self, goal: &KnownModel) -> bool {
        self.is_trial(goal) && !self.models.is_empty()
    }

    /// The newest known-good model before `undone`. There is none if the set has moved on from `undone` since.
    pub fn before(&self, undone: &KnownModel) -> Option<&KnownModel> {
        let is_superseded = self.is_trial(undone) && self.iter().any(|model| model.is_same_as(undone));
        self.iter().find(|model| !model.is_same_as(undone) && !is_superseded)
    }

    /// Whether a run has brought this image to the set, or has found it there.
    pub fn has_seen(&self, image: &Image) -> bool {
        let mut all = self.models.iter().chain(&self.rejected).chain(&self.current);
        all.any(|model| model.image.as_ref() == Some(image) || model.exact_image().as_ref() == Some(image))
    }

    /// Whether the instance is failing on a model that is known to work.
    pub fn is_sick(&self, sighting: &Sighting<'_>) -> bool {
        is_failing(sighting.instance) && self.iter().any(|model| model.is_on(sighting))
    }

    /// Learns from the instances as a run finds them. `applied` is the model that rollset last gave the set.
    pub fn observe(&mut self, applied: Option<&KnownModel>, sightings: &[Sighting<'_>]) {
        self.models.retain(|model| {
            let on_it = || sightings.iter().filter(|it| model.is_on(it)).map(|it| it.instance);
            on_it().any(Instance::is_serving) || !on_it().any(is_failing)
        });
        let serving = sightings
            .iter()
            .filter(|it| it.instance.is_serving() && it.instance.image.is_some() && !it.is_unverified);
        // A reading may linger from the disk before, so one that predates Azure's last work counts only as a last resort.
        let is_fresh = |sighting: &&Sighting<'_>| sighting.instance.has_reading_since_work();
        let has_better = !self.models.is_empty() || serving.clone().any(|it| is_fresh(&it));
        let models = serving.filter(|it| is_fresh(it) || !has_better).map(|sighting| {
            let found = KnownModel::of_instance(sighting.instance);
            match applied.filter(|applied| applied.is_on(sighting)) {
                Some(applied) => KnownModel { version: found.version, ..applied.clone() },
                None => self.iter().find(|model| model.is_same_as(&found)).cloned().unwrap_or(found),
            }
        });
        let models: Vec<_> = models.filter(|model| !self.is_rejected(model)).collect();
        if models.iter().all(|model| self.is_trial(model))
            && let Some(model) = commonest(models)
        {
            self.promote(model);
        }
    }

    /// A run has succeeded on the current model, and these instances serve with it.
    pub fn succeed(&mut self, run: &RunId, serving: &[&Instance]) {
        let Some(current) = self.current.clone() else { return };
        self.rejected.retain(|other| !other.is_same_as(&current));
        // A change that makes no new disk keeps the version, whether or not Azure shows it.
        let earlier =
            self.iter().next().filter(|it| it.image == current.image).and_then(|it| it.version.clone());
        if let Some(version) = commonest(serving.iter().map(|instance| instance.exact_version.clone())) {
            let KnownModel { version, .. } =
                KnownModel::of_image(current.image.clone(), current.version.clone().or(version).or(earlier));
            self.promote(KnownModel { version, run: Some(run.clone()), ..current });
        }
    }

    /// A rollback has arrived at the current model, so a newer one that it has left is no longer known to be good.
    pub fn leave_newest(&mut self) {
        if let Some(left) = self.models.last().cloned()
            && self.current.as_ref().is_some_and(|current| self.is_trial(current))
        {
            self.reject(&left);
        }
    }

    /// `model` is not known to work until a run succeeds on it.
    pub fn reject(&mut self, model: &KnownModel) {
        self.models.retain(|other| !other.is_same_as(model));
        push_newest(&mut self.rejected, model.clone());
    }

    fn promote(&mut self, model: KnownModel) {
        let first_run =
            self.iter().find(|other| other.is_same_as(&model)).and_then(|other| other.run.clone());
        push_newest(&mut self.models, KnownModel { run: first_run.or(model.run.clone()), ..model });
    }
}

/// Whether the instance is out of service for a reason that will not pass by itself.
fn is_failing(instance: &Instance) -> bool {
    let reason = instance.unhealthy_reason().filter(|_| !instance.is_stopped());
    matches!(reason, Some(Unhealthy::ProvisioningFailed | Unhealthy::ProbeFails | Unhealthy::NoAnswer))
}

fn push_newest(models: &mut Vec<KnownModel>, model: KnownModel) {
    models.retain(|other| !other.is_same_as(&model));
    models.push(model);
    models.drain(..models.len().saturating_sub(MAX_REMEMBERED));
}

/// The value that occurs most often. A set has only a few different ones, however many instances it has.
fn commonest<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts: Vec<(T, usize)> = Vec::new();
    for value in values {
        match counts.iter_mut().find(|(other, _)| *other == value) {
            Some((_, count)) => *count += 1,
            None => counts.push((value, 1)),
        }
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ports::{Power, Provisioning};

    fn model(version: u8) -> KnownModel {
        KnownModel::of_image(format!("a:b:c:1.{version}.0").parse().ok(), None)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        /// Every run leaves its canary serving, so that only its outcome tells a good model from a bad one.
        #[test]
        fn the_way_back_is_always_a_model_whose_last_run_succeeded(
            runs in prop::collection::vec((0..5_u8, any::<bool>()), 1..30),
        ) {
            let (mut known, mut good, mut fleet) = (KnownGood::default(), Vec::new(), Vec::new());
            for (version, succeeds) in runs {
                let sighting = |instance| Sighting { instance, fingerprint: None, is_unverified: false };
                known.observe(None, &fleet.iter().map(sighting).collect::<Vec<_>>());
                if known.is_trial(&model(version)) {
                    known.reject(&model(version));
                    good.retain(|other| *other != version);
                }
                known.current = Some(model(version));
                let (provisioning, power) = (Provisioning::Succeeded, Power::Running);
                fleet.push(Instance { image: model(version).image, provisioning, power, ..Instance::absent("0") });
                if succeeds {
                    fleet.drain(..fleet.len() - 1);
                    known.succeed(&RunId::named("run"), &[&fleet[0]]);
                    good.push(version);
                }
                let expected = good.iter().rfind(|other| **other != version).and_then(|version| model(*version).image);
                prop_assert_eq!(known.before(&model(version)).and_then(|model| model.image.clone()), expected);
            }
        }
    }
}
