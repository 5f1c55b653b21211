//! Where a rollback goes, and under which rules.

use std::time::Duration;

use rollset_spec::{Disruption, Image, OnFailure, Protected, Reimage, RollbackTo, Rollout, RolloutMode};

use super::goal::Terms;
use super::known_good::{KnownGood, KnownModel};
use super::last_change::{LastChange, ModelWriter, Restore};
use super::observations::{Observations, Read};
use super::record::TargetRecord;
use crate::ports::exact_image;
use crate::run::RunId;

const NAME_ONE: &str = "name the destination with `--to VERSION`";

impl LastChange {
    /// Records a run's attempt at `model`. `writes` says whether the run itself puts it in the set's model.
    pub fn new(
        by: &RunId,
        model: KnownModel,
        rules: &Rollout,
        set: &TargetRecord,
        is_whole: bool,
        writes: bool,
    ) -> Self {
        let earlier = set.last_change.as_ref();
        let is_same = |earlier: &&Self| earlier.model.as_ref().is_some_and(|other| other.is_same_as(&model));
        let is_ours =
            writes || earlier.filter(is_same).is_some_and(|earlier| earlier.write == ModelWriter::Rollset);
        let mut change = Self {
            by: by.clone(),
            replaced: None,
            is_whole,
            is_partial: false,
            write: if is_ours { ModelWriter::Rollset } else { ModelWriter::Others },
            rollout: rules.clone(),
            model: Some(model),
        };
        // An earlier change that never succeeded is undone with this one, which takes the consent that it had.
        let is_unproven =
            |earlier: &&Self| earlier.model.as_ref().is_none_or(|model| set.known_good.is_trial(model));
        if let Some(earlier) = earlier.filter(is_unproven) {
            change.is_whole |= earlier.is_whole;
            change.rollout.max_disruption = rules.max_disruption.max(earlier.rollout.max_disruption);
            if earlier.rollout.reimage != Reimage::Never {
                change.rollout.reimage = Reimage::WhenNeeded;
            }
        }
        let way_back =
            set.known_good.iter().find(|it| change.model.as_ref().is_some_and(|model| !it.is_same_as(model)));
        change.is_partial = change.is_whole && way_back.is_some_and(|it| it.stored_as.is_none());
        change
    }
}

/// The budget, the health rules and the instances' own checks of the run that is undone, without anything that would make a fix wait.
///
/// Every key is named, so that whoever adds one must decide whether a rollback inherits it.
pub(crate) fn rules_to_undo(undone: &Rollout) -> Rollout {
    Rollout {
        max_unavailable: undone.max_unavailable,
        max_surge: undone.max_surge,
        min_serving: undone.min_serving,
        health: undone.health,
        health_timeout: undone.health_timeout,
        max_failed: undone.max_failed,
        drain: undone.drain.clone(),
        checks: undone.instance_checks(),
        reimage: if undone.reimage == Reimage::Never { Reimage::Never } else { Reimage::WhenNeeded },
        mode: RolloutMode::Rolling,
        canary: 0,
        canary_soak: Duration::ZERO,
        require_approval: false,
        stages: Vec::new(),
        preset: None,
        on_failure: OnFailure::Halt,
        max_disruption: Disruption::Reimage,
        allow_data_loss: false,
        instances: Vec::new(),
        protected: Protected::Skip,
        window: Vec::new(),
    }
}

/// Names a destination for a person.
pub(crate) fn describe_destination(
    image: Option<&Image>,
    version: Option<&str>,
    model: Option<&RunId>,
) -> String {
    let image = image.map(|image| rollset_spec::printable(&exact_image(image, version).to_string()));
    match (image, model) {
        (Some(image), Some(run)) => format!("{image}, with the model of run {run}"),
        (Some(image), None) => image,
        (None, Some(run)) => format!("the model of run {run}"),
        (None, None) => "the earlier model".to_owned(),
    }
}

/// Why a rollback will not go to what format 1 recorded, unless most of the instances that the change has not reached
/// serve with it.
pub(crate) fn lacks_evidence(
    destination: &str,
    serving_with_it: usize,
    serving_with_another: usize,
) -> Option<String> {
    (serving_with_it <= serving_with_another).then(|| {
        format!(
            "the earlier rollset that made the last change did not record what worked. It replaced {destination}, \
             but the instances do not show that this works; {NAME_ONE}"
        )
    })
}

pub(crate) fn never_rolled(image: &Image) -> String {
    let image = rollset_spec::printable(&image.to_string());
    format!(
        "the model now has {image}, which rollset has never rolled, so it cannot tell what to undo; {NAME_ONE}"
    )
}

pub(crate) fn version_unknown() -> String {
    format!("the model that worked says `latest`, and nothing shows which version that meant; {NAME_ONE}")
}

impl Terms<'_> {
    /// Whether the run would go back to what format 1 recorded, and no run is known to have succeeded on that.
    pub fn needs_evidence(self, observed: &Observations) -> Result<bool, Read> {
        let is_open = self.is_undoing && !self.is_planned && self.job.named_destination().is_none();
        Ok(
            match self
                .set
                .last_change
                .as_ref()
                .and_then(|change| change.replaced.as_ref())
                .filter(|_| is_open)
            {
                Some(Restore::Model(run)) => !observed.has_proved_its_model(run)?,
                replaced => replaced.is_some(),
            },
        )
    }
}

impl TargetRecord {
    /// Where a rollback would go, or why it cannot.
    pub fn destination(&self, to: Option<&RollbackTo>) -> Result<Restore, String> {
        let only = |image| Ok(Restore::Image { image, version: None });
        match (to, &self.last_change) {
            (Some(RollbackTo::Image(image)), _) => only(image.clone()),
            (Some(RollbackTo::Version(version)), _) => match self.image().and_then(Image::family) {
                Some(family) => only(family.at(version)),
                None => Err("the set's image has no versions; give `--to` an image's id".to_owned()),
            },
            (Some(RollbackTo::Run(run)), change) => {
                let is_named = |id: &Option<RunId>| id.as_ref().is_some_and(|id| id.as_str() == run);
                let known =
                    self.known_good.iter().find(|model| is_named(&model.run) || is_named(&model.stored_as));
                let replaced = change.as_ref().and_then(|change| change.replaced.clone());
                let replaced = replaced.filter(|it| matches!(it, Restore::Model(id) if id.as_str() == run));
                let none = format!(
                    "rollset has no model of run {run} that is known to work; name a version or an image"
                );
                known.and_then(|model| self.restore(model, true)).or(replaced).ok_or(none)
            }
            (None, Some(LastChange { replaced: Some(replaced), .. })) => Ok(replaced.clone()),
            (None, Some(LastChange { model: Some(undone), is_whole, .. })) => {
                let known = self.known_good.before(undone).and_then(|model| {
                    let is_more_than_image =
                        model.configuration != undone.configuration || !self.unconfirmed_writes.is_empty();
                    self.restore(model, *is_whole || is_more_than_image)
                });
                known.ok_or_else(|| format!("no earlier model of this set is known to work; {NAME_ONE}"))
            }
            (None, _) => Err(format!(
                "no run has made a change to this set's instances that rollset can undo; {NAME_ONE}"
            )),
        }
    }

    fn restore(&self, model: &KnownModel, is_whole: bool) -> Option<Restore> {
        let KnownModel { image, version, stored_as, .. } = model.clone();
        Some(
            match (
                stored_as.filter(|_| (is_whole || self.group.is_some()) && self.applied.is_some()),
                image,
                version,
            ) {
                (Some(model), Some(image), Some(version)) => Restore::ModelAt { model, image, version },
                (Some(model), ..) => Restore::Model(model),
                (None, image, version) => Restore::Image { image: image?, version },
            },
        )
    }

    /// A change may have reached the set, so its model is on trial until a run succeeds on it.
    pub fn begin_change(&mut self, change: &LastChange) {
        if let Some(model) = &change.model {
            self.known_good.reject(model);
        }
        self.watched = None;
        if self.last_change.as_ref().is_none_or(|last| last.by != change.by) {
            self.last_change = Some(change.clone());
        }
    }

    /// What a `release` would leave behind, if the last change has not succeeded.
    pub fn left_by_release(&self) -> Option<String> {
        let change = self.last_change.as_ref()?;
        let is_in_model =
            self.known_good.current.as_ref().is_some_and(|model| self.known_good.is_trial(model));
        let is_on_instances = change.write == ModelWriter::Reverted;
        let place = if is_in_model { "in the model" } else { "on any instance that it reached" };
        (is_in_model || is_on_instances).then(|| {
            format!(
                "the change of run {} has not succeeded. It stays {place}, and can no longer be rolled back",
                change.by
            )
        })
    }

    pub fn forget_changes(&mut self) {
        self.last_change = None;
        self.known_good = KnownGood::default();
        self.owed_capacity = None;
        self.watched = None;
    }

    /// A rollback to `destination` has begun, so what it leaves is no longer known to be good.
    ///
    /// A model that works, and is not the change that is undone, stays so until the rollback has arrived. A destination
    /// that a person has named may turn out to be worse.
    pub fn withdraw(&mut self, destination: &KnownModel) {
        self.watched = None;
        let undone = self.last_change.as_ref().and_then(|change| change.model.clone());
        let current = self.known_good.current.clone().filter(|model| self.known_good.is_trial(model));
        for model in undone.into_iter().chain(current) {
            if !model.is_same_as(destination) {
                self.known_good.reject(&model);
            }
        }
    }
}
