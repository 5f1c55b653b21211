//! A request: how it arrives, what became of it, and the form in which a checkpoint holds it.

use derive_more::Display;
use jiff::Timestamp;
use rollset_spec::{ScaleSetId, TargetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::job::Job;
use crate::secrets::{Digest, short_hash};

/// Names a run. It follows from the target and the request id, so every copy of a request names the same run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, Display)]
pub struct RunId(String);

impl RunId {
    /// The run that a request with this id makes.
    pub fn of(target: &ScaleSetId, request_id: &str) -> Self {
        Self::within(&target.key(), request_id)
    }

    /// The same for a campaign.
    pub fn of_any(target: &TargetId, request_id: &str) -> Self {
        match target {
            TargetId::Set(id) => Self::of(id, request_id),
            TargetId::Campaign(id) => Self::within(&id.key(), request_id),
        }
    }

    pub(crate) fn within(key: &str, request_id: &str) -> Self {
        Self(short_hash(&format!("{key}\n{request_id}")))
    }

    pub(crate) fn named(text: &str) -> Self {
        Self(text.to_ascii_lowercase())
    }

    /// Names a further model of this run. `attempt` counts how often the run has put the model back and resumed.
    pub(crate) fn model(&self, is_undoing: bool, attempt: u32) -> Self {
        let direction = if is_undoing { "-undone" } else { "" };
        Self(if attempt == 0 { format!("{self}{direction}") } else { format!("{self}{direction}-{attempt}") })
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::str::FromStr for RunId {
    type Err = rollset_spec::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        rollset_spec::check_run_id(text).map(|()| Self::named(text))
    }
}

/// The route by which a request came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The command line.
    Cli,
    /// The HTTP API.
    Api,
    /// A message on the `deployments` queue.
    ServiceBus,
    /// An Event Grid event about an image.
    EventGrid,
    /// The scheduled drift check.
    Timer,
}

/// Where a request came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Sender {
    /// The route by which the request came.
    pub source: Source,
    /// Who sent the request, if that is known.
    pub actor: Option<String>,
    /// Whether the actor was authenticated, and not only claimed by the sender.
    pub actor_verified: bool,
}

impl Sender {
    pub(crate) fn anonymous(source: Source) -> Self {
        Self { source, actor: None, actor_verified: false }
    }
}

/// When a request was sent, as exactly as the broker says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// The Functions host cuts this to whole seconds.
    pub at: Timestamp,
    /// The broker's sequence number, which orders messages within a second. It is stored as text, because it
    /// can exceed the 53 bits that Cosmos DB keeps of a number.
    #[serde(with = "serde_with::As::<Option<serde_with::DisplayFromStr>>")]
    pub sequence: Option<u64>,
}

impl Sent {
    /// Whether this request was certainly sent before the other.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        match (self.sequence, other.sequence) {
            (Some(ours), Some(theirs)) => (self.at.as_second(), ours) < (other.at.as_second(), theirs),
            _ => self.at.as_second() < other.at.as_second(),
        }
    }
}

/// What is known of a request apart from its content.
#[derive(Clone, Debug)]
pub struct RequestMeta {
    /// Where the request came from.
    pub sender: Sender,
    /// The request's id if it names none: the message's id, or a fresh one.
    pub default_id: String,
    /// When the message was sent. `None` if the request came directly, so that nothing can have overtaken it.
    pub sent: Option<Sent>,
}

/// What became of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The request is stored, as this run.
    Accepted(RunId),
    /// The request was stored before, as this run.
    Known(RunId),
    /// The request made no run, for this reason, which the history has too.
    Refused(String),
    /// The request is a control that does not apply to the run's state. The history has the reason too.
    Declined(String),
}

/// A request without its model, which is stored beside the checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunRequest<J = Job> {
    pub run_id: RunId,
    pub request_id: String,
    #[serde(rename = "content")]
    pub author: Author,
    pub sender: Sender,
    pub note: Option<String>,
    pub sent: Sent,
    pub job: J,
}

impl<J> RunRequest<J> {
    /// A request that rollset makes itself, for a campaign or a repair.
    pub fn internal(key: &str, request_id: String, sender: Sender, job: J, at: Timestamp) -> Self {
        let (run_id, sent) = (RunId::within(key, &request_id), Sent { at, sequence: None });
        Self { run_id, request_id, author: Author::Rollset, sender, note: None, sent, job }
    }

    /// Whether a campaign made the request.
    pub fn is_of_campaign(&self) -> bool {
        self.author == Author::Rollset && self.request_id.starts_with("campaign-")
    }

    pub fn with_job<K>(self, job: K) -> RunRequest<K> {
        let Self { run_id, request_id, author, sender, note, sent, job: _ } = self;
        RunRequest { run_id, request_id, author, sender, note, sent, job }
    }
}

/// Who made a request. The request id cannot say, since a caller may choose any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Digest", into = "Digest")]
pub(crate) enum Author {
    /// Stored as an empty digest.
    Rollset,
    /// With a digest of all that was asked for, which a repeat of the request id must match.
    Caller(Digest),
}

impl From<Digest> for Author {
    fn from(digest: Digest) -> Self {
        if digest == Digest::default() { Self::Rollset } else { Self::Caller(digest) }
    }
}

impl From<Author> for Digest {
    fn from(author: Author) -> Self {
        match author {
            Author::Rollset => Self::default(),
            Author::Caller(digest) => digest,
        }
    }
}
