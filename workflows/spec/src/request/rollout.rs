//! The `rollout` keys.
//!
//! To add a key, give [`Rollout`] a field and [`KEYS`] a line of the same name. Its default is the field's, and its
//! checks, its schema and its line in the reference follow. A test keeps the two lists in step.

use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::check::Check;
use super::check_keys;
use super::count::CountOrPercent;
use super::drain::{self, Drain};
use super::rollout_keys::RolloutKeys;
use super::stages::{self, Preset, Stage};
use super::window::{self, Window};
use crate::document::Node;
use crate::field::block::Block;
use crate::field::{Blanks, Field, Format, Kind};
use crate::problem::Place;
use crate::read::spec::Spec;
use crate::read::{Naming, Reader};
use crate::{Disruption, UpgradeMode};

/// How a change reaches a set's instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    /// Whether instances are touched at all.
    pub mode: RolloutMode,
    /// How many instances may be down at once.
    pub max_unavailable: CountOrPercent,
    /// How many extra instances serve while the set's own are rolled.
    pub max_surge: CountOrPercent,
    /// How many instances must go on serving, as for a quorum.
    pub min_serving: usize,
    /// How many instances are rolled first, as canaries.
    pub canary: usize,
    /// How long the canaries must stay healthy.
    #[serde(with = "humantime_serde")]
    pub canary_soak: Duration,
    /// Whether the other instances wait for approval after the canaries.
    pub require_approval: bool,
    /// The stages, in place of the three keys above. [`stages_for`](Self::stages_for) puts all the forms together.
    pub stages: Vec<Stage>,
    /// A name for some stages, in place of `stages`.
    pub preset: Option<Preset>,
    /// What counts as healthy.
    pub health: HealthRule,
    /// How long an instance has to become healthy.
    #[serde(with = "humantime_serde")]
    pub health_timeout: Duration,
    /// How many instances may fail before the run stops.
    pub max_failed: usize,
    /// What the run does when more than `max_failed` instances have failed.
    pub on_failure: OnFailure,
    /// Which instances are reimaged.
    pub reimage: Reimage,
    /// The most that the plan may disrupt.
    pub max_disruption: Disruption,
    /// Whether data disks may be removed, and instances deleted that the spec never asked for.
    pub allow_data_loss: bool,
    /// The only instances to roll, by id, name or host name. With none, all are.
    pub instances: Vec<String>,
    /// What to do about instances that are protected from scale set actions.
    pub protected: Protected,
    /// The webhook that drains each instance before it is taken down.
    pub drain: Option<Drain>,
    /// What must hold before, during and after the change.
    pub checks: Vec<Check>,
    /// The maintenance windows in which work may start. With none, work may start at any time.
    pub window: Vec<Window>,
}

impl Rollout {
    /// A refusal for each key that is set and that `mode` cannot honour. A `roll` learns the mode only from Azure.
    pub fn refusals_in(&self, mode: UpgradeMode) -> Vec<String> {
        let set = Value::Object(RolloutKeys::from(self.clone()).given());
        let pacing = pacing_fields().chain([&MODE]);
        let refused = pacing.filter(|field| mode != UpgradeMode::Manual && field.get(&set).is_some());
        refused.map(|field| format!("rollout.{}: {}", field.path, cannot_be_honoured(mode))).collect()
    }

    /// Why the budget cannot work, once the request's keys and the policy's have been put together.
    pub fn refusal_of_budget(&self) -> Option<&'static str> {
        (self.max_surge == CountOrPercent::NONE && self.max_unavailable == CountOrPercent::NONE).then_some(
            "rollout.max_unavailable: 0 leaves no room to roll any instance; raise it, or give a scale set rollout.max_surge",
        )
    }

    /// The first key whose value is stored only in sealed form.
    pub fn key_to_seal(&self) -> Option<String> {
        let hook = self.drain.as_ref().filter(|hook| hook.has_more_than_origin());
        let check = self.checks.iter().find(|check| check.has_plain_secret());
        hook.map(|_| "rollout.drain.url".to_owned())
            .or(check.map(|it| format!("rollout.checks[{}]", it.name)))
    }

    /// The same rules without what makes a fix wait: the window, the bakes, the approvals and most checks.
    #[must_use]
    pub fn without_delays(self) -> Self {
        let hurried = |stage: &Stage| Stage { bake: Duration::ZERO, approval: false, ..*stage };
        Self {
            canary_soak: Duration::ZERO,
            require_approval: false,
            stages: self.stages.iter().map(hurried).collect(),
            preset: None,
            checks: self.instance_checks(),
            window: Vec::new(),
            ..self
        }
    }
}

fn cannot_be_honoured(mode: UpgradeMode) -> String {
    format!(
        "cannot be honoured in {mode} mode, where Azure moves the instances; remove it, or use Manual mode"
    )
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            mode: RolloutMode::Rolling,
            max_unavailable: CountOrPercent::Percent(20),
            max_surge: CountOrPercent::NONE,
            min_serving: 0,
            canary: 1,
            canary_soak: Duration::ZERO,
            require_approval: false,
            stages: Vec::new(),
            preset: None,
            max_failed: 0,
            on_failure: OnFailure::Halt,
            protected: Protected::Skip,
            drain: None,
            checks: Vec::new(),
            window: Vec::new(),
            health: HealthRule::Auto,
            health_timeout: Duration::from_mins(10),
            reimage: Reimage::WhenNeeded,
            max_disruption: Disruption::Reimage,
            allow_data_loss: false,
            instances: Vec::new(),
        }
    }
}

const MODE: Field = Field::plain("mode", Kind::Choice(&["rolling", "model_only"]))
    .doc("`model_only` changes the model, touches no instance and reports how many are stale.");

const INSTANCES: Field = Field::plain("instances", Kind::Set(Format::Name))
    .doc("Roll only these instances, by id, name or host name. The model still changes, and the others are skipped and named.")
    .blanks(Blanks::Null);

/// A key, and whether it can be honoured when Azure moves the instances.
pub struct Key {
    pub field: Field,
    pub needs_manual_mode: bool,
}

pub static KEYS: &[Key] = &[
    Key { field: MODE, needs_manual_mode: false },
    pacing(
        "max_unavailable",
        Kind::Text(Format::parsed_as::<CountOrPercent>()),
        "How many instances may be down at once: a count, \
         or a percentage that is rounded down to at least 1. It may be 0 only with `max_surge`.",
    ),
    pacing(
        "max_surge",
        Kind::Text(Format::parsed_as::<CountOrPercent>()),
        "How many extra instances serve while the set's own are rolled: a count, or a percentage that is rounded up. \
         They go first, as the canary, and are deleted at the end.",
    ),
    pacing(
        "min_serving",
        Kind::Int(0, 1000),
        "How many instances must go on serving, as for a quorum. A stopped one does not serve.",
    ),
    Key { field: stages::CANARY, needs_manual_mode: true },
    Key { field: stages::CANARY_SOAK, needs_manual_mode: true },
    Key { field: stages::REQUIRE_APPROVAL, needs_manual_mode: true },
    Key { field: stages::STAGES, needs_manual_mode: true },
    Key { field: stages::PRESET, needs_manual_mode: true },
    any_mode(
        "health",
        Kind::Choice(&["auto", "extension", "load_balancer", "running"]),
        "What counts as healthy. `auto` takes the health extension, the set's probe, or its load balancers and \
         gateways; with none of them and no check, it holds after the canary until `approve`. `running` takes a \
         running instance for a healthy one.",
    ),
    any_mode("health_timeout", Kind::Text(Format::Duration), "How long an instance has to turn healthy."),
    pacing("max_failed", Kind::Int(0, 1000), "How many instances may fail before the run stops."),
    any_mode(
        "on_failure",
        Kind::Choice(&["halt", "rollback"]),
        "What the run does when more than that have failed.",
    ),
    pacing(
        "reimage",
        Kind::Choice(&["when_needed", "always", "never"]),
        "`when_needed` reimages for a new image, custom data, password or keys; \
         `never` only updates, and refuses new custom data, passwords and keys.",
    ),
    any_mode(
        "max_disruption",
        Kind::Choice(&["none", "update", "reimage", "replace"]),
        "The most that the plan may disrupt. `replace` is the consent to delete the set and create it again.",
    ),
    any_mode(
        "allow_data_loss",
        Kind::Bool,
        "The consent to remove a data disk or change its LUN, to roll a model that has lost a pool or a key, \
         and to lower `instances` on a set that has grown.",
    ),
    Key { field: INSTANCES, needs_manual_mode: true },
    pacing(
        "protected",
        Kind::Choice(&["skip", "wait"]),
        "What to do about an instance that is protected from scale set actions.",
    ),
    Key { field: drain::URL, needs_manual_mode: true },
    Key { field: drain::TIMEOUT, needs_manual_mode: true },
    Key { field: drain::ON_TIMEOUT, needs_manual_mode: true },
    Key { field: check_keys::CHECKS, needs_manual_mode: true },
    any_mode("window", Kind::List(window::FIELDS), "When the model may be written and instances started."),
];

pub static BLOCK: LazyLock<Block> = LazyLock::new(|| Block::of_keys(KEYS.iter().map(|key| &key.field)));

fn pacing_fields() -> impl Iterator<Item = &'static Field> {
    KEYS.iter().filter(|key| key.needs_manual_mode).map(|key| &key.field)
}

const fn pacing(name: &'static str, kind: Kind, doc: &'static str) -> Key {
    Key { field: Field::plain(name, kind).doc(doc), needs_manual_mode: true }
}

const fn any_mode(name: &'static str, kind: Kind, doc: &'static str) -> Key {
    Key { field: Field::plain(name, kind).doc(doc), needs_manual_mode: false }
}

impl Reader<'_> {
    /// Reads the optional `rollout` section, and checks it against `spec` if the request has one.
    pub fn rollout(&mut self, section: Option<(&Node, &Place)>, spec: Option<&Spec>) -> Option<RolloutKeys> {
        let mut rollout = RolloutKeys::default();
        let mut paced: Vec<Place> = Vec::new();
        let mut asks_to_roll = false;
        if let Some((node, place)) = section {
            let reported = self.problems.count();
            let keys = self.scope(&BLOCK, node, place.clone(), Naming::KEYS)?;
            self.check_stages(&keys);
            let (mut body, _) = keys.to_body(Naming::KEYS.kind);
            self.complete_checks(&keys, &mut body);
            match RolloutKeys::read(body) {
                Ok(given) => rollout = given,
                // An invalid key has been reported already, and the gap that it leaves is not a second problem.
                Err(_) if self.problems.count() > reported => {}
                Err(_) => {
                    self.problems.add(place, "has a value that its key does not take; see docs/arguments.md");
                }
            }
            let model_only = keys.is(&MODE, "model_only").then_some(&MODE);
            let places = pacing_fields().chain(model_only).filter_map(|field| keys.written_at(field));
            paced.extend(places.cloned());
            asks_to_roll = keys.is(&MODE, "rolling");
        }
        let mode = spec.map_or(UpgradeMode::Manual, |spec| spec.model.upgrade_mode());
        if let Some(place) = spec.and_then(|spec| spec.model_only.as_ref()) {
            if asks_to_roll {
                self.problems.add(place, "conflicts with `rollout.mode`; remove it");
            }
            rollout.values.mode = RolloutMode::ModelOnly;
            paced.push(place.clone());
        }
        if mode != UpgradeMode::Manual {
            for place in &paced {
                self.problems.add(place, cannot_be_honoured(mode));
            }
        }
        Some(rollout)
    }
}

/// What counts as healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthRule {
    /// Whatever the set reports. If it reports nothing, a person must approve the canary.
    Auto,
    /// The Application Health extension, which must be there.
    Extension,
    /// The probes of the load balancers and gateways whose pools hold the instances, which must be there.
    LoadBalancer,
    /// Provisioned and running, whatever the application reports.
    Running,
}

/// Whether a rollout touches instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutMode {
    /// Bring every instance onto the new model.
    Rolling,
    /// Change the model and nothing else.
    ModelOnly,
}

/// What a rollout does when too many instances have failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// Stop, and wait for a person.
    Halt,
    /// Undo the change.
    Rollback,
}

/// What a rollout does about an instance that is protected from scale set actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protected {
    /// Skip the instance, and report that.
    Skip,
    /// Wait until the protection is lifted.
    Wait,
}

/// Which instances a rollout reimages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reimage {
    /// Reimage the instances that cannot get the change any other way.
    WhenNeeded,
    /// Reimage every instance.
    Always,
    /// Reimage no instance, and refuse a change that needs a reimage.
    Never,
}
