//! The keys of a request itself.
//!
//! To add a key, declare it, list it in [`KEYS`] with the actions that take it, and carry it in [`Reader::request`]
//! and [`write`]. Its checks, its schema and its line in the reference follow.

use std::sync::LazyLock;

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::check_keys::check_name;
use super::rollout_keys::REQUEST_ONLY;
use super::{Action, AnyRequest, Apply, CampaignControl, Configure, Control, Request, Waivers};
use super::{automation, campaign_keys, notify};
use crate::CountOrPercent;
use crate::document::Node;
use crate::field::block::Block;
use crate::field::{Blanks, Field, Format, Kind, ResourceType};
use crate::problem::{ParseError, Place};
use crate::read::spec::Spec;
use crate::read::{Draft, Naming, Reader};
use crate::target::check_campaign_name;
use crate::text::{closest, one_of};
use crate::{
    Automation, Image, Live, RollbackOptions, RollbackTo, Rollout, RolloutKeys, ScaleSetId, Secret, TargetId,
    id, json, write,
};

pub const ACTIONS: &[&str] = &[
    "campaign",
    "apply",
    "roll",
    "configure",
    "delete",
    "release",
    "pause",
    "resume",
    "approve",
    "cancel",
    "rollback",
];
/// All but the first two name their set by its id, and the last five are the controls.
const BY_TARGET: &[&str] = ACTIONS.split_at(2).1;
const CONTROLS: &[&str] = ACTIONS.split_at(6).1;
const ROLLING: &[&str] = ACTIONS.split_at(3).0;
const WITH_RULES: &[&str] = ACTIONS.split_at(4).0;
const WITH_POLICY: &[&str] = WITH_RULES.split_at(1).1;
pub const DEFAULT_ACTION: &str = "apply";

const VERSION: Field = Field::plain("version", Kind::Int(1, 1)).doc("The request format's version.");
pub const ACTION: Field =
    Field::plain("action", Kind::Choice(ACTIONS)).doc("What to do. By default `apply`.");
pub const TYPE: Field = Field::plain("type", Kind::Text(Format::Name))
    .doc("Terraform's or Pulumi's name for a scale set's type, or `virtual_machine_group`.");
const SUBSCRIPTION: Field =
    Field::plain("subscription_id", Kind::Text(Format::Checked(id::check_subscription)))
        .doc("The subscription that the set is in.");
pub const SPEC: Field = Field::plain("spec", Kind::Section).doc("The resource's arguments.");
const TARGET: Field = Field::plain("target", Kind::Text(Format::parsed_as::<TargetId>()))
    .doc("The id of a scale set or group. In a control, it may instead be `campaign/NAME`, or the image or scope of a campaign.");
const IMAGE: Field = Field::plain("image", Kind::Text(Format::parsed_as::<Image>()))
    .doc("An image's id, or `publisher:offer:sku:version`. With none, the stale instances are rolled.")
    .blanks(Blanks::Null);
const RUN_ID: Field = Field::plain("run_id", Kind::Text(Format::Checked(check_run_id)))
    .doc("The run to steer. By default, the one that was active when this was sent.")
    .blanks(Blanks::Null);
pub const REQUEST_ID: Field = Field::plain("request_id", Kind::Text(Format::Checked(check_request_id)))
    .doc("An idempotency key of at most 128 characters. By default the message's id.");
pub const NOTE: Field = Field::plain("note", Kind::Text(Format::Checked(check_note)))
    .doc("Up to 1000 characters for the history, such as a ticket.");
const ADOPT: Field =
    Field::plain("adopt", Kind::Bool).doc("Take over the set if it exists and is not rollset's.");
const CONFIRM: Field = Field::plain("confirm", Kind::Text(Format::Name)).doc("The set's name, as consent.");
pub const ROLLOUT: Field = Field::plain("rollout", Kind::Section)
    .doc("How a change reaches the instances. A `rollback` takes only `max_unavailable` and `min_serving`.");
const TO: Field = Field::plain("to", Kind::Text(Format::parsed_as::<RollbackTo>()))
    .doc("Where a set goes back to: a version, an image or a run. By default, the newest known-good model.")
    .blanks(Blanks::Null);
const OVERRIDE: Field = Field::plain("override", Kind::Set(Format::Checked(check_name)))
    .doc("The checks to pass for the rest of the run. `note` must say why.");
const WAVE: Field = Field::plain("wave", Kind::Text(Format::Checked(check_campaign_name)))
    .doc("The wave of a campaign that is meant. If another waits for approval, nothing is approved.")
    .blanks(Blanks::Null);
const UNSET: Field = Field::plain("unset", Kind::Set(Format::Checked(check_policy_key)))
    .doc("The keys to drop from the set's policy, such as `[window, checks.smoke]`.");
pub const EMERGENCY: Field = Field::plain("emergency", Kind::Text(Format::Checked(check_note))).doc(
    "The reason for passing over windows, soaks, approvals and most checks. It is recorded and notified.",
);
const ALLOW_MANAGED: Field = Field::plain("allow_managed", Kind::Bool)
    .doc("The consent to change a set that AKS, Service Fabric or Azure DevOps manages.");

/// A key, and the actions that go with it.
pub struct Key {
    pub field: Field,
    pub actions: &'static [&'static str],
    /// Whether those actions require the key.
    pub is_required: bool,
}

/// Every key, in the order in which a request is written.
pub static KEYS: &[Key] = &[
    optional(&VERSION, ACTIONS),
    optional(&ACTION, ACTIONS),
    required(&TYPE, &["apply"]),
    required(&SUBSCRIPTION, &["apply"]),
    required(&TARGET, BY_TARGET),
    required(&campaign_keys::NAME, &["campaign"]),
    optional(&IMAGE, &["roll"]),
    required(&campaign_keys::IMAGES, &["campaign"]),
    optional(&RUN_ID, CONTROLS),
    optional(&TO, &["rollback"]),
    optional(&OVERRIDE, &["resume"]),
    optional(&WAVE, &["approve"]),
    required(&CONFIRM, &["delete"]),
    optional(&REQUEST_ID, ACTIONS),
    optional(&NOTE, ACTIONS),
    optional(&ADOPT, &["apply"]),
    optional(&EMERGENCY, ROLLING),
    optional(&ALLOW_MANAGED, WITH_RULES),
    required(&SPEC, &["apply"]),
    required(&campaign_keys::WAVES, &["campaign"]),
    optional(&ROLLOUT, &["campaign", "apply", "roll", "configure", "rollback"]),
    optional(&notify::NOTIFY, &["campaign", "apply", "configure"]),
    optional(&automation::DRIFT, WITH_POLICY),
    optional(&automation::FOLLOW, WITH_RULES),
    optional(&automation::WAVE, WITH_POLICY),
    optional(&automation::WAVE_SOAK, WITH_POLICY),
    optional(&UNSET, &["configure"]),
];

pub static BLOCK: LazyLock<Block> = LazyLock::new(|| Block::of_keys(KEYS.iter().map(|key| &key.field)));

const fn optional(field: &Field, actions: &'static [&'static str]) -> Key {
    Key { field: *field, actions, is_required: false }
}

const fn required(field: &Field, actions: &'static [&'static str]) -> Key {
    Key { field: *field, actions, is_required: true }
}

fn check_request_id(text: &str) -> Result<(), ParseError> {
    let valid = text.chars().count() <= 128 && !text.contains(char::is_control);
    ParseError::unless(valid, "must be one line of at most 128 characters")
}

/// Whether `text` could be a run's id.
pub fn check_run_id(text: &str) -> Result<(), ParseError> {
    let valid = text.len() <= 64 && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    ParseError::unless(valid, "must be a run's id, as `rollset status` shows it")
}

fn check_note(text: &str) -> Result<(), ParseError> {
    ParseError::unless(text.chars().count() <= 1000, "must be at most 1000 characters; link to the rest")
}

fn check_policy_key(text: &str) -> Result<(), ParseError> {
    let is_rollout_key = json!(Rollout::default()).get(text).is_some() && !REQUEST_ONLY.contains(&text);
    let is_check = text.strip_prefix("checks.").is_some_and(|name| check_name(name).is_ok());
    ParseError::unless(
        is_rollout_key || is_check || ["drift", "follow_image", "notify"].contains(&text),
        "must be `drift`, `follow_image`, `notify`, or a key that a policy's `rollout` can have, such as `window` or `checks.NAME`",
    )
}

pub(super) fn waivers(keys: &Draft) -> Waivers {
    Waivers {
        emergency: keys.text(&EMERGENCY).map(str::to_owned),
        allow_managed: keys.is(&ALLOW_MANAGED, true),
    }
}

impl Reader<'_> {
    /// Reads one request. The result is complete only if reading it added no problem.
    pub fn request(&mut self, document: &Node, place: Place) -> Option<AnyRequest> {
        self.items = 0;
        let keys = self.scope(&BLOCK, document, place, Naming::KEYS)?;
        self.request_of(&keys)
    }

    /// Reads a `configure` that may leave out its action and its target.
    pub fn policy(&mut self, document: &Node, place: Place, target: &ScaleSetId) -> Option<AnyRequest> {
        let mut keys = self.scope(&BLOCK, document, place, Naming::KEYS)?;
        for (field, value) in [(&ACTION, "configure".to_owned()), (&TARGET, target.to_string())] {
            match keys.written_at(field) {
                None => keys.imply(field, value),
                Some(_) if keys.text(field).is_some_and(|given| given.eq_ignore_ascii_case(&value)) => {}
                Some(place) => self.problems.add(place, format!("must be `{value}` here; remove it")),
            }
        }
        self.request_of(&keys)
    }

    fn request_of(&mut self, keys: &Draft) -> Option<AnyRequest> {
        let action = if keys.has(&ACTION) { keys.text(&ACTION)? } else { DEFAULT_ACTION };
        self.check_keys(action, keys);
        let text = |field| keys.text(field).map(str::to_owned);
        let request_id = text(&REQUEST_ID);
        let note = text(&NOTE);
        let run_id = text(&RUN_ID);
        let (target, action) = match (action, action.parse::<Control>()) {
            (_, Ok(control)) => {
                let lacks_reason = note.as_ref().is_none_or(|note| note.trim().is_empty());
                if let Some(place) = keys.written_at(&OVERRIDE).filter(|_| lacks_reason) {
                    self.problems
                        .add(place, "goes on the record with its reason; give a `note` (`--note WHY`)");
                }
                let overrides = keys.texts(&OVERRIDE);
                match keys.text(&TARGET)?.parse().ok()? {
                    TargetId::Set(target) => {
                        if let Some(place) = keys.written_at(&WAVE) {
                            self.problems.add(place, "is for a campaign, and not for one set; remove it");
                        }
                        (
                            target,
                            Action::Control { control, run_id, rollback: self.rollback(keys)?, overrides },
                        )
                    }
                    TargetId::Campaign(target) => {
                        let rule =
                            "is for one set, and not for a campaign; remove it, or name a set in `target`";
                        for place in [&TO, &ROLLOUT].into_iter().filter_map(|field| keys.written_at(field)) {
                            self.problems.add(place, rule);
                        }
                        let request = CampaignControl {
                            target,
                            control,
                            run_id,
                            wave: text(&WAVE),
                            overrides,
                            request_id,
                            note,
                        };
                        return Some(AnyRequest::CampaignControl(request));
                    }
                }
            }
            ("campaign", _) => return self.campaign(keys).map(AnyRequest::Campaign),
            ("delete", _) => (self.confirmed_target(keys)?, Action::Delete {}),
            ("release", _) => (self.target(keys)?, Action::Release {}),
            ("roll", _) => self.roll(keys)?,
            ("configure", _) => self.configure(keys)?,
            _ => self.apply(keys)?,
        };
        if target.is_group() {
            self.refuse_keys_of_scale_sets(keys, &action);
        }
        let warnings = std::mem::take(&mut self.warnings);
        Some(AnyRequest::Set(Request { target, request_id, note, action, warnings }))
    }

    fn refuse_keys_of_scale_sets(&mut self, keys: &Draft, action: &Action<Secret>) {
        if let Some(place) = keys.written_at(&automation::FOLLOW) {
            self.problems
                .add(place, "is for scale sets, since a new image replaces a group's VMs; remove it");
        }
        let Some(rollout) = action.rollout() else { return };
        if let Some(place) = keys.written_at(&ROLLOUT).filter(|_| rollout.max_surge != CountOrPercent::NONE) {
            self.problems.add(
                &place.child("max_surge"),
                "a group cannot surge, since each of its VMs has a name, an address and disks of its own, and nothing \
                 would send traffic to an extra one; remove it, and raise nb_instances first if you need room",
            );
        }
    }

    fn target(&mut self, keys: &Draft) -> Option<ScaleSetId> {
        let target = keys.text(&TARGET)?.parse();
        let place = keys.written_at(&TARGET).unwrap_or(&keys.place);
        target.map_err(|rule: ParseError| self.problems.add(place, rule.to_string())).ok()
    }

    fn check_keys(&mut self, action: &str, keys: &Draft) {
        for Key { field, actions, is_required } in KEYS {
            match (keys.written_at(field), actions.contains(&action)) {
                (Some(place), false) => {
                    let actions = one_of(actions);
                    let cure = "remove it, or change the action";
                    self.problems.add(place, format!("goes with `action` {actions}, not `{action}`; {cure}"));
                }
                (None, true) if *is_required && keys.value(field).is_none() => {
                    let rule = format!("is required to {action}; add it. {}", field.doc);
                    self.problems.add(&keys.place.child(field.path), rule);
                }
                _ => {}
            }
        }
    }

    fn confirmed_target(&mut self, keys: &Draft) -> Option<ScaleSetId> {
        let target = self.target(keys)?;
        if !keys.text(&CONFIRM)?.eq_ignore_ascii_case(target.name()) {
            self.problems
                .add(keys.written_at(&CONFIRM)?, "must be the set's name, the last part of `target`");
        }
        Some(target)
    }

    fn roll(&mut self, keys: &Draft) -> Option<(ScaleSetId, Action<Secret>)> {
        let rollout = Box::new(self.rollout(keys.section(&ROLLOUT), None)?);
        let image = keys.text(&IMAGE).and_then(|image| image.parse().ok());
        let automation = self.automation(keys, None);
        Some((self.target(keys)?, Action::Roll { image, rollout, automation, waivers: waivers(keys) }))
    }

    /// Reads the `rollout` of an action that takes only some of its keys.
    fn some_rollout_keys(
        &mut self,
        keys: &Draft,
        takes: fn(&str) -> bool,
        why_not: &str,
    ) -> Option<RolloutKeys> {
        let rollout = self.rollout(keys.section(&ROLLOUT), None)?;
        for key in rollout.given().keys().filter(|key| !takes(key)) {
            self.problems.add(&keys.written_at(&ROLLOUT)?.child(key), format!("{why_not}; remove it"));
        }
        Some(rollout)
    }

    fn configure(&mut self, keys: &Draft) -> Option<(ScaleSetId, Action<Secret>)> {
        let why_not = "holds for one `apply` or `roll`, and cannot be stored";
        let rollout = self.some_rollout_keys(keys, |key| !REQUEST_ONLY.contains(&key), why_not)?;
        let (automation, unset) = (self.automation(keys, None), keys.texts(&UNSET));
        let (notify, allow_managed) = (self.receivers(keys), waivers(keys).allow_managed);
        let configure = Configure { rollout, automation, notify, unset, allow_managed };
        Some((self.target(keys)?, Action::Configure(Box::new(configure))))
    }

    fn rollback(&mut self, keys: &Draft) -> Option<RollbackOptions> {
        let why_not = "is not for a rollback, which keeps the rules of the run that it undoes";
        let rollout =
            self.some_rollout_keys(keys, |key| ["max_unavailable", "min_serving"].contains(&key), why_not)?;
        let given = rollout.given();
        Some(RollbackOptions {
            to: keys.text(&TO).and_then(|to| to.parse().ok()),
            max_unavailable: given.contains_key("max_unavailable").then_some(rollout.max_unavailable),
            min_serving: given.contains_key("min_serving").then_some(rollout.min_serving),
        })
    }

    fn apply(&mut self, keys: &Draft) -> Option<(ScaleSetId, Action<Secret>)> {
        let naming = self.naming(keys);
        let section = naming.zip(keys.section(&SPEC));
        let spec = section.and_then(|(naming, (node, place))| self.spec(node, place, naming));
        let rollout = self.rollout(keys.section(&ROLLOUT), spec.as_ref());
        let is_group = naming.is_some_and(|naming| naming.kind == ResourceType::Group);
        let set = if is_group { None } else { spec.as_ref().map(|spec| Live::new(spec.model.render())) };
        let automation = self.automation(keys, set.as_ref());
        let notify = self.receivers(keys);
        let Spec { model, resource_group, timeouts, .. } = spec?;
        let identify = if is_group { ScaleSetId::of_group } else { ScaleSetId::new };
        let target = identify(keys.text(&SUBSCRIPTION)?, &resource_group, &model.name).ok()?;
        let (adopt, waivers) = (keys.is(&ADOPT, true), waivers(keys));
        let apply = Apply { model, rollout: rollout?, adopt, timeouts, automation, notify, waivers };
        Some((target, Action::Apply(Box::new(apply))))
    }

    fn naming(&mut self, keys: &Draft) -> Option<Naming> {
        let name = keys.text(&TYPE)?;
        let Some((kind, dialect)) = ResourceType::named(name) else {
            let names = ResourceType::NAMED.map(ResourceType::terraform_name);
            let hint =
                closest(name, names).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            let rule = format!("must be {}, or Pulumi's name for one of them{hint}", one_of(&names));
            self.problems.add(keys.written_at(&TYPE)?, rule);
            return None;
        };
        Some(Naming { kind, dialect: kind.dialect_when_named_in(dialect) })
    }
}

/// The inverse of [`Reader::request`], secrets included.
pub fn write(request: &Request) -> Value {
    let Request { target, request_id, note, action, warnings: _ } = request;
    let mut message = json::object();
    let mut put = |field: &Field, value: Value| {
        if !json::is_blank(&value) {
            field.set(&mut message, &value);
        }
    };
    put(&ACTION, action.name().into());
    put(&REQUEST_ID, request_id.clone().into());
    put(&NOTE, note.clone().into());
    match action {
        Action::Apply(apply) => {
            let secrets = apply.model.map_secrets(|_, secret| match secret {
                Secret::Inline(value) => value.expose_secret().into(),
                Secret::KeyVault(url) => json!({ "key_vault_secret": url }),
            });
            put(&TYPE, apply.model.resource_type.terraform_name().into());
            put(&SUBSCRIPTION, target.subscription().into());
            put(&ADOPT, apply.adopt.into());
            put(&SPEC, write::spec(&secrets, target.resource_group(), apply.timeouts));
            put(&ROLLOUT, apply.rollout.given().into());
        }
        Action::Roll { image, rollout, .. } => {
            put(&IMAGE, image.as_ref().map(Image::to_string).into());
            put(&ROLLOUT, rollout.given().into());
        }
        Action::Configure(configure) => {
            put(&ROLLOUT, configure.rollout.given().into());
            put(&UNSET, configure.unset.clone().into());
        }
        Action::Delete {} => put(&CONFIRM, target.name().into()),
        Action::Release {} => {}
        Action::Control { run_id, rollback, overrides, .. } => {
            put(&OVERRIDE, overrides.clone().into());
            put(&RUN_ID, run_id.clone().into());
            put(&TO, json!(rollback.to));
            put(&ROLLOUT, json!(RollbackOptions { to: None, ..rollback.clone() }));
        }
    }
    let (automation, emergency, allow_managed) = match action {
        Action::Apply(apply) => {
            (apply.automation, apply.waivers.emergency.clone(), apply.waivers.allow_managed)
        }
        Action::Roll { automation, waivers, .. } => {
            (*automation, waivers.emergency.clone(), waivers.allow_managed)
        }
        Action::Configure(configure) => (configure.automation, None, configure.allow_managed),
        _ => (Automation::default(), None, false),
    };
    put(&EMERGENCY, emergency.into());
    put(&notify::NOTIFY, notify::write(action.receivers()));
    put(&ALLOW_MANAGED, allow_managed.then_some(true).into());
    put(&automation::DRIFT, json!(automation.drift));
    put(&automation::WAVE, json!(automation.follow_image)["wave"].take());
    put(&automation::WAVE_SOAK, json!(automation.follow_image)["wave_soak"].take());
    if BY_TARGET.contains(&action.name()) {
        put(&TARGET, target.to_string().into());
    }
    json::canonical(message)
}
