//! A request as it waits in a checkpoint, and the id of its run. These are stored formats, as in `state`.

use std::fmt;

use jiff::Timestamp;
use rollset_spec::{Automation, Image, Rollout, ScaleSetId, Timeouts};
use serde::{Deserialize, Serialize};

use crate::secrets::{Digest, short_hash};
use crate::{ActionKind, Sender};

/// Names a run. It follows from the target and the request id, so every copy of a request names the same run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RunId(String);

impl RunId {
    /// The run that a request with this id makes.
    pub fn of(target: &ScaleSetId, request_id: &str) -> Self {
        Self::within(&target.key(), request_id)
    }

    pub(crate) fn within(key: &str, request_id: &str) -> Self {
        Self(short_hash(&format!("{key}\n{request_id}")))
    }

    pub(crate) fn named(text: &str) -> Self {
        Self(text.to_ascii_lowercase())
    }

    /// Names the model with which this run undoes itself.
    pub(crate) fn undone(&self) -> Self {
        Self(format!("{self}-undone"))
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

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An accepted request, less its model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub run_id: RunId,
    pub request_id: String,
    pub content: Digest,
    pub sender: Sender,
    pub note: Option<String>,
    pub sent: Sent,
    pub job: Job,
}

impl Ticket {
    /// For a request that rollset makes of itself.
    pub fn own(run_id: RunId, request_id: String, sender: Sender, job: Job, now: Timestamp) -> Self {
        Self {
            run_id,
            request_id,
            content: Digest::default(),
            sender,
            note: None,
            sent: Sent { at: now, sequence: None },
            job,
        }
    }

    /// Whether rollset made it. A caller can choose any request id, but its request always has a digest.
    pub fn is_own(&self) -> bool {
        self.content == Digest::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum Job {
    Apply {
        rollout: Rollout,
        adopt: bool,
        timeouts: Timeouts,
        watch: Automation,
        origin: Option<Origin>,
    },
    Roll {
        image: Option<Image>,
        rollout: Rollout,
        watch: Automation,
    },
    /// A campaign's roll, under the set's own rules, and never to a lower version.
    Follow {
        image: Image,
    },
    Repair {
        what: Repair,
    },
    Delete,
    Release,
    Rollback,
}

/// What a follower's spec says, from which the version that it gets is worked out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub image: Image,
    pub location: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Repair {
    /// Write the last applied model again.
    Model,
    /// Bring the model and the instances back to the wanted image.
    Image,
}

impl Job {
    pub fn kind(&self) -> ActionKind {
        match self {
            Self::Apply { .. } | Self::Repair { what: Repair::Model } => ActionKind::Apply,
            Self::Roll { .. } | Self::Follow { .. } | Self::Repair { what: Repair::Image } => {
                ActionKind::Roll
            }
            Self::Rollback => ActionKind::Rollback,
            Self::Delete => ActionKind::Delete,
            Self::Release => ActionKind::Release,
        }
    }

    pub fn timeouts(&self) -> Timeouts {
        match self {
            Self::Apply { timeouts, .. } => *timeouts,
            _ => Timeouts::default(),
        }
    }
}

/// When a request was sent, as nearly as a broker says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// The Functions host cuts this to whole seconds.
    pub at: Timestamp,
    /// The broker's sequence number, which orders messages within a second. Stored as text, because it can
    /// pass the 53 bits that Cosmos DB keeps of a number.
    #[serde(with = "as_text")]
    pub sequence: Option<u64>,
}

impl Sent {
    /// Whether it was certainly sent first.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        match (self.sequence, other.sequence) {
            (Some(ours), Some(theirs)) => (self.at.as_second(), ours) < (other.at.as_second(), theirs),
            _ => self.at.as_second() < other.at.as_second(),
        }
    }
}

mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[expect(clippy::ref_option, reason = "serde fixes the signature")]
    pub fn serialize<S: Serializer>(number: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
        number.map(|number| number.to_string()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
        Option::<String>::deserialize(from)?.map(|text| text.parse().map_err(D::Error::custom)).transpose()
    }
}
