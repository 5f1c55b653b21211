//! A request: what to do, and to which scale set.

pub mod automation;
pub mod campaign;
pub mod campaign_keys;
pub mod check;
pub mod check_keys;
pub mod check_secret;
pub mod count;
pub mod drain;
pub mod envelope;
pub mod files;
pub mod notify;
pub mod rollback;
pub mod rollout;
pub mod rollout_keys;
pub mod stages;
pub mod window;

use std::time::Duration;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use self::campaign::CampaignRequest;
use self::notify::Receiver;
use crate::problem::{Place, Position, Problems};
use crate::read::{Origin, Reader};
use crate::{
    Automation, CampaignId, DesiredResources, Image, Inventory, Model, RollbackOptions, RolloutKeys,
    ScaleSetId, Secret, Slot, TargetId, document,
};

/// The most that [`read`] takes: room for some hundreds of ordinary requests.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;

const NO_REQUEST: &str = "holds no request; give a `type` and a `spec`";
const STEERS_CAMPAIGN: &str = "steers a campaign; send that as a message, or use the command of that name";

/// A valid request.
#[derive(Clone, Debug)]
pub struct Request {
    /// The scale set or group that the request is about.
    pub target: ScaleSetId,
    /// The idempotency key, if the author chose one.
    pub request_id: Option<String>,
    /// Free text for the history.
    pub note: Option<String>,
    /// What to do.
    pub action: Action<Secret>,
    /// Warnings about valid but doubtful input. Equality ignores them.
    pub warnings: Vec<String>,
}

/// What a request asks for. A stored format; `S` stands for a secret, as in [`Model`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action<S> {
    /// Make the set match a model, creating it if need be.
    Apply(Box<Apply<S>>),
    /// Bring the instances of any set to an image, or with none to its own model.
    Roll {
        /// The image to put in the model first.
        image: Option<Image>,
        /// The keys that override the set's policy.
        rollout: Box<RolloutKeys>,
        /// What to go on doing for the set.
        #[serde(default, rename = "watch")]
        automation: Automation,
        /// The safeguards that the request sets aside.
        #[serde(default, flatten)]
        waivers: Waivers,
    },
    /// Store a policy for any set, and change nothing in Azure.
    Configure(Box<Configure>),
    /// Delete the set. Reading has checked that `confirm` names it.
    Delete {},
    /// Stop managing the set, and leave it running.
    Release {},
    /// Pause, resume, approve, cancel or roll back a run.
    Control {
        /// The control to apply to the run.
        control: Control,
        /// The run to control. By default, the run that was active when the request was sent.
        run_id: Option<String>,
        /// What a rollback says besides. Any other control has the default.
        #[serde(default, flatten)]
        rollback: RollbackOptions,
        /// The checks that a `resume` passes for the rest of the run.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        overrides: Vec<String>,
    },
}

/// The safeguards that a request sets aside, in so many words. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waivers {
    /// The reason for passing over windows, soaks, approvals and most checks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emergency: Option<String>,
    /// Whether a set that another service manages may be changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_managed: bool,
}

/// The content of a `configure` request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configure {
    /// The `rollout` keys to store.
    pub rollout: RolloutKeys,
    /// The `drift` and `follow_image` settings to store.
    pub automation: Automation,
    /// The receivers to store, in place of any that `configure` has stored before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Receiver>,
    /// The keys to drop from the policy: those of `rollout`, `drift`, `follow_image` and `notify`.
    pub unset: Vec<String>,
    /// Whether a set that another service manages may be repaired or follow an image.
    pub allow_managed: bool,
}

/// An operator's command to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Control {
    /// Start nothing new.
    Pause,
    /// Go on from a pause or a halt.
    Resume,
    /// Go on past a stage or a wave that waits for approval.
    Approve,
    /// Stop for good, leaving the model as it is.
    Cancel,
    /// Go back to the newest model that was seen to work.
    Rollback,
}

impl Control {
    /// Its value for the request's `action` key.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The content of an `apply` request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Apply<S> {
    /// The desired state of the set.
    pub model: Model<S>,
    /// How the change should reach its instances.
    #[serde(default)]
    pub rollout: RolloutKeys,
    /// Whether a set that rollset did not create may be taken over.
    #[serde(default)]
    pub adopt: bool,
    /// The spec's `timeouts` block.
    #[serde(default)]
    pub timeouts: Timeouts,
    /// What to go on doing for the set.
    #[serde(default, rename = "watch")]
    pub automation: Automation,
    /// Who is told of the set's runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Receiver>,
    /// The safeguards that the request sets aside.
    #[serde(default, flatten)]
    pub waivers: Waivers,
}

/// How long each kind of operation may take, where the spec says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeouts {
    /// The time limit for creating the set.
    #[serde(with = "humantime_serde")]
    pub create: Option<Duration>,
    /// The time limit for updating the set.
    #[serde(with = "humantime_serde")]
    pub update: Option<Duration>,
    /// The time limit for reading the set.
    #[serde(with = "humantime_serde")]
    pub read: Option<Duration>,
    /// The time limit for deleting the set.
    #[serde(with = "humantime_serde")]
    pub delete: Option<Duration>,
}

/// A control for a whole campaign.
#[derive(Clone, Debug, PartialEq)]
pub struct CampaignControl {
    /// The name, image or scope that identifies the campaign.
    pub target: CampaignId,
    /// The control to apply to the campaign.
    pub control: Control,
    /// The campaign's run. By default, the run that was active when the request was sent.
    pub run_id: Option<String>,
    /// The wave that an `approve` is meant for.
    pub wave: Option<String>,
    /// The checks of a wave that a `resume` passes for the rest of the campaign.
    pub overrides: Vec<String>,
    /// The idempotency key, if the author chose one.
    pub request_id: Option<String>,
    /// Free text for the history.
    pub note: Option<String>,
}

/// Any request that a message may hold.
#[derive(Clone, Debug, PartialEq)]
pub enum AnyRequest {
    /// A request for one scale set or group.
    Set(Request),
    /// A campaign to start.
    Campaign(CampaignRequest),
    /// A control for a campaign.
    CampaignControl(CampaignControl),
}

impl AnyRequest {
    /// The scale set, group or campaign that the request is about.
    pub fn target_id(&self) -> TargetId {
        match self {
            Self::Set(request) => (&request.target).into(),
            Self::Campaign(request) => (&request.id).into(),
            Self::CampaignControl(request) => (&request.target).into(),
        }
    }

    /// Its value for the request's `action` key.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Set(request) => request.action.name(),
            Self::Campaign(_) => "campaign",
            Self::CampaignControl(request) => request.control.name(),
        }
    }

    /// The idempotency key, if the author chose one.
    pub fn request_id(&self) -> Option<&str> {
        match self {
            Self::Set(request) => request.request_id.as_deref(),
            Self::Campaign(request) => request.request_id.as_deref(),
            Self::CampaignControl(request) => request.request_id.as_deref(),
        }
    }

    /// The same, to be given one.
    pub fn request_id_mut(&mut self) -> &mut Option<String> {
        let (Self::Set(Request { request_id, .. })
        | Self::Campaign(CampaignRequest { request_id, .. })
        | Self::CampaignControl(CampaignControl { request_id, .. })) = self;
        request_id
    }

    /// The receivers that the request gives.
    pub fn receivers(&self) -> &[Receiver] {
        match self {
            Self::Set(request) => request.action.receivers(),
            Self::Campaign(request) => &request.spec.notify,
            Self::CampaignControl(_) => &[],
        }
    }

    /// The first key whose value is stored only in sealed form.
    pub fn key_to_seal(&self) -> Option<String> {
        match self {
            Self::Set(request) => request.key_to_seal(),
            Self::Campaign(request) => request.spec.key_to_seal(),
            Self::CampaignControl(_) => None,
        }
    }

    /// The request as a JSON message, with its `env` and `file` references resolved.
    pub fn to_message(&self) -> SecretString {
        let message = match self {
            Self::Set(request) => return request.to_message(),
            Self::Campaign(request) => campaign_keys::write(request),
            Self::CampaignControl(CampaignControl {
                target,
                control,
                run_id,
                wave,
                overrides,
                request_id,
                note,
            }) => {
                serde_json::json!({
                    "action": control, "target": target, "run_id": run_id, "wave": wave, "override": overrides,
                    "request_id": request_id, "note": note,
                })
            }
        };
        message.to_string().into()
    }
}

/// Reads the requests in YAML or JSON: one, a list, or several documents. The error holds every problem.
pub fn read(bytes: &[u8], origin: Origin<'_>) -> Result<Vec<Request>, Problems> {
    let set = |request| match request {
        AnyRequest::Set(request) => Ok(request),
        AnyRequest::Campaign(_) => {
            Err(document::refuse(Position::START, "is a campaign; give a request for one set"))
        }
        AnyRequest::CampaignControl(_) => Err(document::refuse(Position::START, STEERS_CAMPAIGN)),
    };
    read_all(bytes, origin)?.into_iter().map(set).collect()
}

/// As [`read`], but also accepts campaigns and their controls.
pub fn read_all(bytes: &[u8], origin: Origin<'_>) -> Result<Vec<AnyRequest>, Problems> {
    let documents = document::parse(&document::text_of(bytes, MAX_REQUEST_BYTES)?)?;
    let mut reader = Reader::new(Some(origin));
    let nodes = documents.iter().flat_map(document::Node::items);
    let requests: Vec<AnyRequest> =
        nodes.filter_map(|node| reader.request(node, Place::document(node.position))).collect();
    match reader.problems.count() {
        0 if requests.is_empty() => Err(document::refuse(Position::START, NO_REQUEST)),
        0 => Ok(requests),
        _ => Err(reader.problems),
    }
}

/// Reads a policy for `target`: one mapping with the keys of a `configure` request.
pub fn read_policy(bytes: &[u8], origin: Origin<'_>, target: &ScaleSetId) -> Result<Request, Problems> {
    let documents = document::parse(&document::text_of(bytes, MAX_REQUEST_BYTES)?)?;
    let mut reader = Reader::new(Some(origin));
    let request = match &documents[..] {
        [node] => reader.policy(node, Place::document(node.position), target),
        _ => None,
    };
    match request {
        _ if reader.problems.count() > 0 => Err(reader.problems),
        Some(AnyRequest::Set(request)) => Ok(request),
        _ => Err(document::refuse(
            Position::START,
            "must be one mapping, with keys such as `rollout` and `drift`",
        )),
    }
}

/// Reads the value of `rollout.checks`: a list of checks, or a mapping with the one key `checks`.
pub fn read_checks(bytes: &[u8], origin: Origin<'_>) -> Result<Vec<check::Check>, Problems> {
    use document::{Member, Node, Shape};

    let documents = document::parse(&document::text_of(bytes, MAX_REQUEST_BYTES)?)?;
    let key = check_keys::CHECKS.path;
    let refuse = |position| {
        document::refuse(position, "must be a list of checks, or a mapping with the one key `checks`")
    };
    let [node] = &documents[..] else { return Err(refuse(Position::START)) };
    let position = node.position;
    let member = match &node.shape {
        Shape::List(_) => Member { key: key.into(), position, value: node.clone() },
        Shape::Map(members) => match members.iter().find(|member| *member.key != *key) {
            Some(other) => return Err(refuse(other.position)),
            None => members.first().ok_or_else(|| refuse(position))?.clone(),
        },
        _ => return Err(refuse(position)),
    };
    let mut reader = Reader::new(Some(origin));
    let section = Node { position, shape: Shape::Map([member].into()) };
    let rollout = reader.rollout(Some((&section, &Place::document(position))), None);
    match rollout {
        _ if reader.problems.count() > 0 => Err(reader.problems),
        Some(rollout) if !rollout.checks.is_empty() => Ok(rollout.checks.clone()),
        // Checks merge by name, so an empty list would seem to drop the policy's, and would not.
        _ => Err(document::refuse(position, "holds no check; `configure --unset checks.NAME` drops one")),
    }
}

impl Request {
    /// What an `apply` would create, with secrets masked: a scale set's ARM body, or a group's bodies by id.
    pub fn render(&self) -> Option<serde_json::Value> {
        let Action::Apply(apply) = &self.action else { return None };
        let id = &self.target;
        let nothing = Inventory::default();
        Some(if id.is_group() {
            DesiredResources::new(id, &apply.model, &nothing, &nothing.storage_of(id)).render()
        } else {
            apply.model.render()
        })
    }

    /// The first key whose value is a secret that the request itself holds, and does not leave to Key Vault.
    fn inline_secret(&self) -> Option<String> {
        let Action::Apply(apply) = &self.action else { return None };
        let mut secrets = apply.model.secrets.iter();
        secrets.find(|(_, secret)| matches!(secret, Secret::Inline(_))).map(|(slot, _)| slot.to_string())
    }

    /// The first key whose value is stored only in sealed form.
    pub fn key_to_seal(&self) -> Option<String> {
        (self.inline_secret().or_else(|| self.action.rollout()?.key_to_seal()))
            .or_else(|| notify::key_to_seal(self.action.receivers()))
    }

    /// The request as a JSON message, with its `env` and `file` references resolved.
    pub fn to_message(&self) -> SecretString {
        envelope::write(self).to_string().into()
    }
}

impl PartialEq for Request {
    fn eq(&self, other: &Self) -> bool {
        let Self { target, request_id, note, action, warnings: _ } = self;
        (target, request_id, note, action) == (&other.target, &other.request_id, &other.note, &other.action)
    }
}

impl<S> Action<S> {
    /// Its value for the request's `action` key.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Apply(_) => "apply",
            Self::Roll { .. } => "roll",
            Self::Configure(_) => "configure",
            Self::Control { control, .. } => control.name(),
            Self::Delete {} => "delete",
            Self::Release {} => "release",
        }
    }

    /// The `rollout` keys that the action gives.
    fn rollout(&self) -> Option<&RolloutKeys> {
        match self {
            Self::Apply(apply) => Some(&apply.rollout),
            Self::Roll { rollout, .. } => Some(rollout),
            Self::Configure(configure) => Some(&configure.rollout),
            Self::Delete {} | Self::Release {} | Self::Control { .. } => None,
        }
    }

    /// The receivers that the action gives.
    pub fn receivers(&self) -> &[Receiver] {
        match self {
            Self::Apply(apply) => &apply.notify,
            Self::Configure(configure) => &configure.notify,
            Self::Roll { .. } | Self::Delete {} | Self::Release {} | Self::Control { .. } => &[],
        }
    }

    /// The same action with something else standing for each secret.
    pub fn try_map_secrets<T, E>(
        self,
        mut map: impl FnMut(&Slot, S) -> Result<T, E>,
    ) -> Result<Action<T>, E> {
        Ok(match self {
            Self::Apply(apply) => {
                let Apply { model, rollout, adopt, timeouts, automation, notify, waivers } = *apply;
                let Model { resource_type, name, body, secrets } = model;
                let secrets =
                    secrets.into_iter().map(|(slot, secret)| map(&slot, secret).map(|new| (slot, new)));
                let model = Model { resource_type, name, body, secrets: secrets.collect::<Result<_, E>>()? };
                Action::Apply(Box::new(Apply {
                    model,
                    rollout,
                    adopt,
                    timeouts,
                    automation,
                    notify,
                    waivers,
                }))
            }
            Self::Roll { image, rollout, automation, waivers } => {
                Action::Roll { image, rollout, automation, waivers }
            }
            Self::Configure(configure) => Action::Configure(configure),
            Self::Control { control, run_id, rollback, overrides } => {
                Action::Control { control, run_id, rollback, overrides }
            }
            Self::Delete {} => Action::Delete {},
            Self::Release {} => Action::Release {},
        })
    }
}
