//! The `rollout.drain` keys: a webhook that is called before each instance is taken down.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::check::{OnTimeout, ten_minutes};
use super::check_keys::check_url;
use crate::field::resource_type::ALL;
use crate::field::{Field, Format, Kind};

pub const URL: Field = Field::plain("drain.url", Kind::Text(Format::Checked(check_url)))
    .doc("A hook to ask before each instance is taken down.")
    .required(ALL);
pub const TIMEOUT: Field = Field::plain("drain.timeout", Kind::Text(Format::Duration))
    .doc("How long it has to drain one. By default 10m.");
pub const ON_TIMEOUT: Field = Field::plain("drain.on_timeout", Kind::Choice(&["halt", "skip", "proceed"]))
    .doc("What to do about an instance that it has not drained by then. By default `halt`.");

/// The webhook that drains an instance before it is taken down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// The URL that is called for each instance, or only its origin if there is a `sealed_url`.
    pub url: Url,
    /// The whole URL, encrypted, as the store holds it. A hook's path or query is often its key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed_url: Option<String>,
    /// How long the webhook has to drain one instance.
    #[serde(default = "ten_minutes", with = "humantime_serde")]
    pub timeout: Duration,
    /// What happens to an instance that is not drained in time.
    #[serde(default)]
    pub on_timeout: OnTimeout,
}

impl Drain {
    /// Whether `url` has a path or a query.
    pub fn has_more_than_origin(&self) -> bool {
        &self.url[Position::BeforePath..] != "/"
    }
}
