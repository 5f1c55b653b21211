//! API errors, as RFC 9457 problem details.

use axum::Extension;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = ProblemType)]
pub enum Kind {
    #[serde(rename = "urn:rollset:problem:bad-input")]
    BadInput,
    #[serde(rename = "urn:rollset:problem:not-signed-in")]
    NotSignedIn,
    #[serde(rename = "urn:rollset:problem:no-role")]
    NoRole,
    #[serde(rename = "urn:rollset:problem:not-allowed")]
    NotAllowed,
    #[serde(rename = "urn:rollset:problem:wrong-origin")]
    WrongOrigin,
    #[serde(rename = "urn:rollset:problem:unknown")]
    Unknown,
    #[serde(rename = "urn:rollset:problem:no-route")]
    NoRoute,
    #[serde(rename = "urn:rollset:problem:wrong-method")]
    WrongMethod,
    #[serde(rename = "urn:rollset:problem:declined")]
    Declined,
    #[serde(rename = "urn:rollset:problem:too-large")]
    TooLarge,
    #[serde(rename = "urn:rollset:problem:busy")]
    Busy,
    #[serde(rename = "urn:rollset:problem:azure")]
    Azure,
    #[serde(rename = "urn:rollset:problem:unavailable")]
    Unavailable,
    /// A client also reads any kind that a later server has added as this one.
    #[serde(rename = "urn:rollset:problem:failed", other)]
    Failed,
}

impl Kind {
    fn status_and_title(self) -> (StatusCode, &'static str) {
        match self {
            Self::BadInput => (StatusCode::BAD_REQUEST, "The input is not valid"),
            Self::NotSignedIn => (StatusCode::UNAUTHORIZED, "The caller has not signed in"),
            Self::NoRole => (StatusCode::FORBIDDEN, "The caller lacks a role"),
            Self::NotAllowed => (StatusCode::FORBIDDEN, "The allow-lists leave it out"),
            Self::WrongOrigin => (StatusCode::FORBIDDEN, "The call comes from the wrong place"),
            Self::Unknown => (StatusCode::NOT_FOUND, "The store does not know it"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "There is no such route"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "The route does not take this method"),
            Self::Declined => (StatusCode::CONFLICT, "It does not apply as things stand"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "The input is too large"),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "Too much is being asked of Azure"),
            Self::Failed => (StatusCode::INTERNAL_SERVER_ERROR, "rollset failed"),
            Self::Azure => (StatusCode::BAD_GATEWAY, "Azure could not be read"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "The store is unavailable"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: Kind,
    /// The message that the command line would print.
    pub detail: String,
    #[serde(flatten)]
    more: Map<String, Value>,
    /// The reason for the history's `refused` row, if one is still to be written. It quotes no value.
    #[serde(skip)]
    pub audit_reason: Option<String>,
}

impl Problem {
    pub fn new(kind: Kind, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        let audit_reason =
            matches!(kind, Kind::NoRole | Kind::NotAllowed | Kind::TooLarge).then(|| detail.clone());
        Self { kind, detail, more: Map::new(), audit_reason }
    }

    pub fn bad_input(detail: impl Into<String>) -> Self {
        Self::new(Kind::BadInput, detail)
    }

    /// Adds a member of the kind's own.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.more.insert(name.to_owned(), json!(value));
        self
    }

    pub fn audited_as(self, audit_reason: Option<String>) -> Self {
        Self { audit_reason, ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Invalid { .. } | Error::Usage(_) => Kind::BadInput,
            Error::Forbidden(_) => Kind::NotAllowed,
            Error::NotFound(_) => Kind::Unknown,
            Error::Declined(_) => Kind::Declined,
            Error::Azure(_) => Kind::Azure,
            Error::Engine(error) if error.is_transient() => Kind::Unavailable,
            _ => Kind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<rollset_compute::Error> for Problem {
    fn from(error: rollset_compute::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Problem> for Error {
    fn from(Problem { kind, detail, .. }: Problem) -> Self {
        match kind {
            Kind::BadInput | Kind::TooLarge => Self::Usage(detail),
            Kind::NotAllowed => Self::Forbidden(detail),
            Kind::Unknown => Self::NotFound(detail),
            Kind::Declined => Self::Declined(detail),
            _ => Self::Other(detail),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, title) = self.kind.status_and_title();
        let header = match self.kind {
            Kind::NotSignedIn => Some((header::WWW_AUTHENTICATE, "Bearer")),
            Kind::Busy | Kind::Unavailable => Some((header::RETRY_AFTER, "5")),
            Kind::WrongMethod => self.more.get("allow").and_then(Value::as_str).map(|it| (header::ALLOW, it)),
            _ => None,
        };
        let body = json!(self.clone().with("title", title).with("status", status.as_u16())).to_string();
        let media = [(header::CONTENT_TYPE, "application/problem+json")];
        // The extension lets the route's guard audit a problem that a handler or an extractor has returned.
        (status, media, header.map(|header| [header]), Extension(self.clone()), body).into_response()
    }
}
