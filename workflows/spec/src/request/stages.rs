//! The `rollout.stages` and `rollout.preset` keys, and the stages that any rules come to on a set of a given size.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::check::When;
use super::count::CountOrPercent;
use super::rollout::Rollout;
use crate::field::resource_type::ALL;
use crate::field::{Field, Format, Kind};
use crate::read::{Draft, Reader};

/// Every stage is in the checkpoint, which is rewritten at each step.
const MAX_STAGES: usize = 20;

const INSTANCES: Field = Field::plain("instances", Kind::Text(Format::parsed_as::<CountOrPercent>()))
    .doc("How many instances have the change when it ends: a count, or a percentage that is rounded down to at least 1.")
    .required(ALL);

const FIELDS: &[Field] = &[
    INSTANCES,
    Field::plain("bake", Kind::Text(Format::Duration))
        .doc("How long they must then stay healthy. By default `0s`."),
    Field::plain("approval", Kind::Bool).doc("Hold after the bake until `approve`."),
];

pub const STAGES: Field = Field::plain("stages", Kind::List(FIELDS))
    .doc("The steps in which the change spreads, in place of `canary`. A last one of 100% is implied.")
    .ordered(ALL);
pub const PRESET: Field = Field::plain("preset", Kind::Choice(&["careful"])).doc(
    "Short for some stages. `careful` is one instance, then about a tenth, each with a bake of 70 minutes.",
);
pub const CANARY: Field =
    Field::plain("canary", Kind::Int(0, 1000)).doc("How many instances go first, on their own; 0 for none.");
pub const CANARY_SOAK: Field =
    Field::plain("canary_soak", Kind::Text(Format::Duration)).doc("How long the canary must stay healthy.");
pub const REQUIRE_APPROVAL: Field =
    Field::plain("require_approval", Kind::Bool).doc("Hold after the canary until `approve`.");

/// One stage, as a request gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    /// How many instances have the change when the stage ends.
    pub instances: CountOrPercent,
    /// How long they must then stay healthy.
    #[serde(default, with = "humantime_serde")]
    pub bake: Duration,
    /// Whether the run then waits for approval.
    #[serde(default)]
    pub approval: bool,
}

/// A name for some stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    /// One instance, and then about a tenth of a large set, each with a long bake.
    Careful,
}

/// One stage on a set of a known size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizedStage {
    /// How many instances have the change when the stage ends. `None` is all, however many there come to be.
    pub limit: Option<usize>,
    /// How long they must then stay healthy.
    pub bake: Duration,
    /// Whether the run then waits for approval.
    pub approval: bool,
}

impl SizedStage {
    const fn new(limit: usize, bake: Duration) -> Self {
        Self { limit: Some(limit), bake, approval: false }
    }
}

impl Preset {
    /// The number of stages does not depend on `total`, since a run remembers its stage by number.
    fn stages(self, total: usize) -> [SizedStage; 2] {
        // Ten minutes to warm up, and an hour to show harm.
        const BAKE: Duration = Duration::from_mins(70);
        match self {
            Self::Careful if total < 12 => [SizedStage::new(1, BAKE), SizedStage::new(1, Duration::ZERO)],
            // One instance shows only gross harm, and three can be in three zones.
            Self::Careful => [SizedStage::new(1, BAKE), SizedStage::new((total / 10).max(3), BAKE)],
        }
    }
}

impl Rollout {
    /// The stages on a set of `total` instances. The first is the canary's, and has no instance if there is none.
    pub fn stages_for(&self, total: usize) -> Vec<SizedStage> {
        let sized = |&Stage { instances, bake, approval }: &Stage| SizedStage {
            limit: (instances != CountOrPercent::ALL).then(|| instances.of(total)),
            bake,
            approval,
        };
        let mut stages: Vec<_> = match self.preset {
            Some(preset) => preset.stages(total).into(),
            None => self.stages.iter().map(sized).collect(),
        };
        if stages.first().is_none_or(|first| first.limit.is_none()) {
            let canaries = if stages.is_empty() { self.canary } else { 0 };
            stages.insert(0, SizedStage::new(canaries, Duration::ZERO));
        }
        // The last stage is implied, unless something is to be asked after it.
        let is_judged =
            self.checks.iter().any(|check| check.when == When::AfterStage || check.compare.is_some());
        if is_judged && stages.last().is_some_and(|last| last.limit.is_some()) {
            stages.push(SizedStage { limit: None, bake: Duration::ZERO, approval: false });
        }
        // These may come from a request, and the stages from the policy.
        stages[0].bake = stages[0].bake.max(self.canary_soak);
        stages[0].approval |= self.require_approval;
        // However many instances a request asks for, no stage passes a later approval, or leaves nothing to approve.
        let mut most = usize::MAX;
        for stage in stages.iter_mut().rev() {
            let Some(limit) = &mut stage.limit else { continue };
            if stage.approval {
                most = most.min(*limit).min(total.saturating_sub(1).max(1));
            }
            *limit = most.min(*limit);
        }
        stages
    }

    /// Whether the rules give `stages` or a `preset`, and not only a canary.
    pub fn has_stages(&self) -> bool {
        !self.stages.is_empty() || self.preset.is_some()
    }

    /// Whether some instances go first, on their own.
    pub fn has_canary(&self) -> bool {
        self.stages_for(1)[0].limit != Some(0)
    }

    /// Whether new capacity waits until the change has been tried.
    pub fn holds_growth(&self) -> bool {
        self.has_canary() || self.has_stages()
    }

    /// Whether the rules wait for approval at any point.
    pub fn has_approval(&self) -> bool {
        self.require_approval || self.stages.iter().any(|stage| stage.approval)
    }

    /// Whether no bake, approval or check stands between one stage and the next.
    pub fn has_nothing_between_stages(&self) -> bool {
        let has_bake = !self.canary_soak.is_zero()
            || self.preset.is_some()
            || self.stages.iter().any(|stage| !stage.bake.is_zero());
        !has_bake && !self.has_approval() && self.checks.iter().all(|check| check.when != When::AfterStage)
    }

    /// Whether each approval of `stored` has one here: after a stage of the same size, or else after the canary.
    pub fn keeps_approvals_of(&self, stored: &Self) -> bool {
        let is_kept =
            |old: &Stage| self.stages.iter().any(|new| new.approval && new.instances == old.instances);
        self.require_approval
            || (!stored.require_approval && stored.stages.iter().filter(|old| old.approval).all(is_kept))
    }
}

impl Reader<'_> {
    /// Refuses two forms of the same thing, and stages that do not grow.
    pub(super) fn check_stages(&mut self, keys: &Draft) {
        let stages = keys.items(&STAGES);
        let approval = keys.is(&REQUIRE_APPROVAL, true).then_some(&REQUIRE_APPROVAL);
        let (form, others) = if !stages.is_empty() {
            ("stages", vec![Some(&PRESET), Some(&CANARY), Some(&CANARY_SOAK), approval])
        } else if keys.has(&PRESET) {
            ("preset", vec![Some(&CANARY), Some(&CANARY_SOAK)])
        } else {
            return;
        };
        for place in others.into_iter().flatten().filter_map(|field| keys.written_at(field)) {
            self.problems
                .add(place, format!("cannot be given with `{form}`; remove it, and say it in `stages`"));
        }
        if let Some(extra) = stages.get(MAX_STAGES) {
            return self
                .problems
                .add(&extra.place, format!("a rollout has at most {MAX_STAGES} stages; join some"));
        }
        let mut earlier = Vec::new();
        for stage in stages {
            let size = stage.text(&INSTANCES).and_then(|text| text.parse::<CountOrPercent>().ok());
            let Some((size, place)) = size.zip(stage.written_at(&INSTANCES)) else { continue };
            if size == CountOrPercent::NONE {
                self.problems.add(place, "must be at least 1, or 1%");
            } else if let Some(larger) =
                earlier.iter().find(|other: &&CountOrPercent| other.always_covers(size))
            {
                let rule = format!(
                    "must be more than an earlier stage's {larger}, since each counts from the start"
                );
                self.problems.add(place, rule);
            }
            earlier.push(size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn careful_takes_a_tenth_but_at_least_three_and_at_most_a_quarter() {
        let careful = Rollout { preset: Some(Preset::Careful), ..Rollout::default() };
        for (total, second) in [(0, 1), (11, 1), (12, 3), (39, 3), (40, 4), (1000, 100)] {
            let stages = careful.stages_for(total);
            assert_eq!((stages[0].limit, stages[1].limit), (Some(1), Some(second)), "{total}");
            assert_eq!(stages[1].bake.is_zero(), total < 12);
        }
    }
}
