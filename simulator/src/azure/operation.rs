//! Long-running operations, and the two ways of polling them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::CallKind;
use super::error::ArmError;
use super::route::Incoming;
use super::world::{Event, World};
use crate::http::Response;
use crate::random::Random;
use crate::settings::RetryAfter;
use crate::{json, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OperationId(usize);

/// Whose operation it is. Each provider has its own URLs and status bodies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// Scale sets, VMs and availability sets.
    Compute,
    /// Managed disks.
    Disk,
    /// NICs, public IPs and security groups.
    Network,
    /// An Application Gateway's backend health, which is polled by `Location` alone.
    Gateway,
    /// Polled by `Location` alone, which in the end gives the account with this key.
    Storage { account: String },
}

#[derive(Debug)]
pub(crate) struct Operation {
    name: String,
    pub style: Style,
    pub started_by: CallKind,
    started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// The first thing that went wrong. It is reported only once everything has ended.
    pub error: Option<ArmError>,
    /// How many things have yet to finish.
    holds: usize,
    pub url_expired: bool,
    /// What `Location` gives in the end.
    pub result: Option<Value>,
}

#[derive(Debug)]
pub(crate) struct Operations {
    all: Vec<Operation>,
    by_name: BTreeMap<String, OperationId>,
    /// The query values with which ARM signs polling URLs. They make a URL about 3 KB long.
    signature: String,
}

impl Operations {
    pub fn new(random: &mut Random) -> Self {
        let [c, s, h] = [2400, 342, 43].map(|length| random.alphanumeric(length));
        Self { all: Vec::new(), by_name: BTreeMap::new(), signature: format!("&c={c}&s={s}&h={h}") }
    }

    pub fn get(&self, id: OperationId) -> &Operation {
        &self.all[id.0]
    }

    pub fn get_mut(&mut self, id: OperationId) -> &mut Operation {
        &mut self.all[id.0]
    }

    pub fn find(&self, name: &str) -> Option<OperationId> {
        self.by_name.get(name).copied()
    }

    /// Keeps the operation running until a matching [`release`](Self::release).
    pub fn hold(&mut self, id: OperationId) {
        self.get_mut(id).holds += 1;
    }

    pub fn release(&mut self, id: OperationId, now: Timestamp, error: Option<ArmError>) {
        let operation = self.get_mut(id);
        operation.error = operation.error.take().or(error);
        operation.holds -= 1;
        if operation.holds == 0 {
            operation.ended_at = Some(now);
        }
    }
}

impl World {
    pub fn start_operation(&mut self, started_by: CallKind) -> OperationId {
        let id = self.open_operation(started_by, Style::Compute);
        self.schedule(self.duration(|timing| timing.model_write), Event::OperationMayEnd(id));
        id
    }

    /// An operation that runs until the caller [releases](Operations::release) it.
    pub fn open_operation(&mut self, started_by: CallKind, style: Style) -> OperationId {
        let name = self.random.uuid();
        self.open_named_operation(name, started_by, style)
    }

    /// As `open_operation`, but it leaves the generator alone, so later ids and durations stay as they were.
    pub fn open_derived_operation(&mut self, started_by: CallKind, style: Style) -> OperationId {
        let place = self.operations.all.len().to_string();
        let name = Random::derived(self.settings.seed, &[place.as_bytes()]).uuid();
        self.open_named_operation(name, started_by, style)
    }

    fn open_named_operation(&mut self, name: String, started_by: CallKind, style: Style) -> OperationId {
        let id = OperationId(self.operations.all.len());
        self.operations.by_name.insert(name.clone(), id);
        self.operations.all.push(Operation {
            name,
            style,
            started_by,
            started_at: self.now,
            ended_at: None,
            error: None,
            holds: 1,
            url_expired: false,
            result: None,
        });
        id
    }

    /// Adds the headers that tell the caller where and when to poll. Only a 202 has `Location`.
    pub fn with_polling_headers(
        &self,
        mut response: Response,
        incoming: &Incoming,
        id: OperationId,
        location: &str,
    ) -> Response {
        let (origin, subscription) = (incoming.origin(), &incoming.subscription);
        let api_version = incoming.query("api-version").unwrap_or_default();
        let Operation { name, style, started_at, .. } = self.operations.get(id);
        let url = |monitor: bool| {
            let query = format!("p={name}{}&", if monitor { "&monitor=true" } else { "" });
            let (provider, collection, query) = match style {
                Style::Compute => ("Compute", "operations", query.as_str()),
                Style::Disk => ("Compute", "DiskOperations", query.as_str()),
                Style::Network | Style::Gateway => {
                    ("Network", if monitor { "operationResults" } else { "operations" }, "")
                }
                Style::Storage { .. } => ("Storage", "asyncoperations", "monitor=true&"),
            };
            format!(
                "{origin}/subscriptions/{subscription}/providers/Microsoft.{provider}/locations/{location}\
                 /{collection}/{name}?{query}api-version={api_version}&t={}{}",
                started_at.as_millisecond(),
                self.operations.signature,
            )
        };
        if !matches!(style, Style::Storage { .. } | Style::Gateway) {
            response = response.with_header("azure-asyncoperation", url(false));
        }
        if response.status == 202 {
            response = response.with_header("location", url(true));
        }
        self.ask_to_wait(response, |wait| wait.first)
    }

    /// Answers a poll, and says which operation it was about.
    pub fn poll(&self, incoming: &Incoming, name: &str) -> Result<(Response, &Operation), ArmError> {
        let operation = self.operations.find(name).map(|id| self.operations.get(id));
        let operation =
            operation.filter(|operation| !operation.url_expired).ok_or_else(ArmError::no_entity)?;
        if !incoming.url.as_str().contains(&self.operations.signature) {
            let message = "The signature of the operation's URL is missing or cut short.";
            return Err(ArmError::bad_request(message));
        }
        let by_location =
            incoming.query("monitor").is_some() || incoming.url.path().contains("/operationResults/");
        let response = match (by_location, operation.ended_at, &operation.error) {
            (false, ..) => operation.status(),
            (true, None, _) => Response::empty(202).with_header("location", incoming.url.as_str()),
            (true, Some(_), None) => match &operation.result {
                // Recorded: the result repeats its own URL.
                Some(result) => Response::of(200, result).with_header("location", incoming.url.as_str()),
                None => Response::empty(200),
            },
            (true, Some(_), Some(error)) => error.response(),
        };
        if operation.ended_at.is_some() {
            return Ok((response, operation));
        }
        if operation.result.is_some() {
            // The longer waits between polls were recorded from Compute.
            return Ok((self.ask_to_wait(response, |wait| wait.first), operation));
        }
        let second = self.now.as_second().cast_unsigned();
        let varied = self.settings.variation.map(|variation| variation.wait(self.settings.seed, second));
        Ok((self.ask_to_wait(response, |wait| varied.unwrap_or(wait.polling)), operation))
    }

    fn ask_to_wait(&self, response: Response, which: impl Fn(RetryAfter) -> Duration) -> Response {
        match self.settings.timing.retry_after.map(|wait| self.settings.scaled(which(wait))) {
            Some(wait) => response.with_header("retry-after", time::seconds_rounded_up(wait).to_string()),
            None => response,
        }
    }
}

impl Operation {
    fn status(&self) -> Response {
        let error = self.ended_at.and(self.error.as_ref());
        let status = match (self.ended_at, error) {
            (None, _) => "InProgress",
            (Some(_), None) => "Succeeded",
            (Some(_), Some(error)) if error.is_preemption() => "Canceled",
            (Some(_), Some(_)) => "Failed",
        };
        let mut body = json!({ "status": status });
        if self.style != Style::Network {
            body["name"] = self.name.as_str().into();
            body["startTime"] = time::ticks(self.started_at).into();
            json::fill(&mut body, "/endTime", self.ended_at.map(time::ticks));
        }
        json::fill(&mut body, "/error", error.map(ArmError::json));
        Response::of(200, &body)
    }
}
