//! One call's query, body and caller.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use axum::body::Bytes;
use axum::extract::Request;
use rollset_compute::{RequestMeta, RunId};
use rollset_spec::{MAX_REQUEST_BYTES, printable};

use super::paging::Paging;
use crate::server::auth::Caller;
use crate::server::headers::single_header;
use crate::wire::{IDEMPOTENCY_KEY, Kind, Problem};

const MAX_KEY_LENGTH: usize = 128;

/// Room for the longest ARM id twice over, escaped.
const MAX_QUERY_LENGTH: usize = 8192;

pub struct Call<'a> {
    pub caller: &'a Caller,
    pub body: Bytes,
    query: BTreeMap<String, String>,
    key: String,
}

fn bad(detail: String) -> Problem {
    Problem::new(Kind::BadInput, detail)
}

impl<'a> Call<'a> {
    /// A parameter that the route does not take is refused, or a misspelt filter would seem to match everything.
    pub async fn read(request: Request, parameters: &[&str], caller: &'a Caller) -> Result<Self, Problem> {
        let (head, body) = request.into_parts();
        let text = head.uri.query().unwrap_or_default();
        if text.len() > MAX_QUERY_LENGTH {
            return Err(Problem::new(
                Kind::TooLarge,
                format!("a query has at most {MAX_QUERY_LENGTH} characters"),
            ));
        }
        let mut query = BTreeMap::new();
        for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
            if !parameters.contains(&&*name) {
                let known = if parameters.is_empty() { "none".to_owned() } else { parameters.join(", ") };
                return Err(bad(format!(
                    "{}: is not a parameter of this route, which takes {known}",
                    printable(&name)
                )));
            } else if query.insert(name.to_string(), value.into_owned()).is_some() {
                return Err(bad(format!("{name}: is given twice")));
            }
        }
        let key = match single_header(&head.headers, IDEMPOTENCY_KEY) {
            None if !head.headers.contains_key(IDEMPOTENCY_KEY) => uuid::Uuid::new_v4().to_string(),
            Some(key) if (1..=MAX_KEY_LENGTH).contains(&key.len()) && !key.contains(char::is_control) => {
                key.to_owned()
            }
            _ => return Err(bad(format!("Idempotency-Key: give one, of 1 to {MAX_KEY_LENGTH} characters"))),
        };
        let too_large = |_| {
            Problem::new(
                Kind::TooLarge,
                format!("a body has at most {MAX_REQUEST_BYTES} bytes, and must arrive whole"),
            )
        };
        let body = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map_err(too_large)?;
        Ok(Self { caller, body, query, key })
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.text(name).map(|text| text.parse().map_err(|rule| bad(format!("{name}: {rule}")))).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.optional(name)?.ok_or_else(|| bad(format!("{name}: is required; add it to the query")))
    }

    pub fn run(&self) -> Result<Option<RunId>, Problem> {
        self.optional("run_id")
    }

    pub fn paging(&self) -> Result<Paging, Problem> {
        Paging::read(self.text("limit"), self.text("after"))
    }

    pub fn meta(&self) -> RequestMeta {
        RequestMeta { sender: self.caller.sender.clone(), default_id: self.key.clone(), sent: None }
    }
}
