//! The keys of a request itself.
//!
//! To add a key, declare it, list it in [`KEYS`] with the actions that take it, and carry it in [`Reader::request`]
//! and [`write`]. Its checks, its schema and its line in the reference follow.

use std::sync::LazyLock;

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Action, AnyRequest, Apply, CampaignControl, Control, Request, automation, rollout};
use crate::document::Node;
use crate::field::block::Block;
use crate::field::{Field, Format, Kind, ResourceType};
use crate::problem::{ParseError, Place};
use crate::read::spec::Spec;
use crate::read::{Draft, Naming, Reader};
use crate::text::{closest, one_of};
use crate::{Automation, Image, Live, ScaleSetId, Secret, TargetId, id, json, write};

pub const ACTIONS: &[&str] =
    &["apply", "roll", "delete", "release", "pause", "resume", "approve", "cancel", "rollback"];
/// All but `apply` name their set by its id, and the last five are the controls.
const BY_TARGET: &[&str] = ACTIONS.split_at(1).1;
const CONTROLS: &[&str] = ACTIONS.split_at(4).1;
const ROLLING: &[&str] = ACTIONS.split_at(2).0;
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
    .doc("The id of a scale set or group. In a control, it may instead be the image or scope of a campaign.");
const IMAGE: Field = Field::plain("image", Kind::Text(Format::parsed_as::<Image>()))
    .doc("An image's id, or `publisher:offer:sku:version`. With none, the stale instances are rolled.");
const RUN_ID: Field = Field::plain("run_id", Kind::Text(Format::Checked(check_run_id)))
    .doc("The run to steer. By default, the one that was active when this was sent.");
const REQUEST_ID: Field = Field::plain("request_id", Kind::Text(Format::Checked(check_request_id)))
    .doc("An idempotency key of at most 128 characters. By default the message's id.");
const NOTE: Field = Field::plain("note", Kind::Text(Format::Checked(check_note)))
    .doc("Up to 1000 characters for the history, such as a ticket.");
const ADOPT: Field =
    Field::plain("adopt", Kind::Bool).doc("Take over the set if it exists and is not rollset's.");
const CONFIRM: Field = Field::plain("confirm", Kind::Text(Format::Name)).doc("The set's name, as consent.");
pub const ROLLOUT: Field =
    Field::plain("rollout", Kind::Section).doc("How the change reaches the instances.");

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
    optional(&IMAGE, &["roll"]),
    optional(&RUN_ID, CONTROLS),
    required(&CONFIRM, &["delete"]),
    optional(&REQUEST_ID, ACTIONS),
    optional(&NOTE, ACTIONS),
    optional(&ADOPT, &["apply"]),
    required(&SPEC, &["apply"]),
    optional(&ROLLOUT, ROLLING),
    optional(&automation::DRIFT, ROLLING),
    optional(&automation::FOLLOW, ROLLING),
    optional(&automation::WAVE, ROLLING),
    optional(&automation::WAVE_SOAK, ROLLING),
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

impl Reader<'_> {
    /// Reads one request. The result is complete only if reading it added no problem.
    pub fn request(&mut self, document: &Node, place: Place) -> Option<AnyRequest> {
        self.items = 0;
        let keys = self.scope(&BLOCK, document, place, Naming::KEYS)?;
        let action = if keys.has(&ACTION) { keys.text(&ACTION)? } else { DEFAULT_ACTION };
        self.check_keys(action, &keys);
        let text = |field| keys.text(field).map(str::to_owned);
        let request_id = text(&REQUEST_ID);
        let note = text(&NOTE);
        let run_id = text(&RUN_ID);
        let (target, action) = match (action, action.parse::<Control>()) {
            (_, Ok(control)) => match keys.text(&TARGET)?.parse().ok()? {
                TargetId::Set(target) => (target, Action::Control { control, run_id }),
                TargetId::Campaign(target) => {
                    let request = CampaignControl { target, control, run_id, request_id, note };
                    return Some(AnyRequest::Campaign(request));
                }
            },
            ("delete", _) => (self.confirmed_target(&keys)?, Action::Delete {}),
            ("release", _) => (self.target(&keys)?, Action::Release {}),
            ("roll", _) => self.roll(&keys)?,
            _ => self.apply(&keys)?,
        };
        if target.is_group()
            && let Some(place) = keys.written_at(&automation::FOLLOW)
        {
            self.problems
                .add(place, "is for scale sets, since a new image replaces a group's VMs; remove it");
        }
        let warnings = std::mem::take(&mut self.warnings);
        Some(AnyRequest::Set(Request { target, request_id, note, action, warnings }))
    }

    fn target(&mut self, keys: &Draft) -> Option<ScaleSetId> {
        let target = keys.text(&TARGET)?.parse();
        let place = keys.written_at(&TARGET)?;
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
                (None, true) if *is_required => {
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
        Some((self.target(keys)?, Action::Roll { image, rollout, automation: self.automation(keys, None) }))
    }

    fn apply(&mut self, keys: &Draft) -> Option<(ScaleSetId, Action<Secret>)> {
        let naming = self.naming(keys);
        let section = naming.zip(keys.section(&SPEC));
        let spec = section.and_then(|(naming, (node, place))| self.spec(node, place, naming));
        let rollout = self.rollout(keys.section(&ROLLOUT), spec.as_ref());
        let is_group = naming.is_some_and(|naming| naming.kind == ResourceType::Group);
        let set = if is_group { None } else { spec.as_ref().map(|spec| Live::new(spec.model.render())) };
        let automation = self.automation(keys, set.as_ref());
        let Spec { model, resource_group, timeouts, .. } = spec?;
        let identify = if is_group { ScaleSetId::of_group } else { ScaleSetId::new };
        let target = identify(keys.text(&SUBSCRIPTION)?, &resource_group, &model.name).ok()?;
        let apply = Apply { model, rollout: rollout?, adopt: keys.is(&ADOPT, true), timeouts, automation };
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
            put(&ROLLOUT, rollout::write(&apply.rollout));
        }
        Action::Roll { image, rollout, .. } => {
            put(&IMAGE, image.as_ref().map(Image::to_string).into());
            put(&ROLLOUT, rollout::write(rollout));
        }
        Action::Delete {} => put(&CONFIRM, target.name().into()),
        Action::Release {} => {}
        Action::Control { run_id, .. } => put(&RUN_ID, run_id.clone().into()),
    }
    let automation = match action {
        Action::Apply(apply) => apply.automation,
        Action::Roll { automation, .. } => *automation,
        _ => Automation::default(),
    };
    put(&automation::DRIFT, json!(automation.drift));
    put(&automation::WAVE, json!(automation.follow_image)["wave"].take());
    put(&automation::WAVE_SOAK, json!(automation.follow_image)["wave_soak"].take());
    if BY_TARGET.contains(&action.name()) {
        put(&TARGET, target.to_string().into());
    }
    json::canonical(message)
}
