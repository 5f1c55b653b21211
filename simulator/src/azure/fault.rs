//! Injected faults: the ways in which a valid call can fail.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::call::CallKind;
use super::error::ArmError;
use super::route::Incoming;
use crate::http::Response;
use crate::time;

/// Before or after a request takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    /// Nothing has changed.
    BeforeEffect,
    /// Azure has acted, and the caller does not know.
    AfterEffect,
}

/// The two bodies that a 429 can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThrottleShape {
    /// ARM's: the usual `error` object.
    Arm,
    /// Compute's: no `error` wrapper, and `TooManyRequests` only inside `details`.
    Compute,
}

/// Something that goes wrong with a call. Times are in seconds, and are not scaled by the speed.
///
/// Faults about an operation do nothing to a call that starts none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each variant's documentation covers its fields")]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// 429. Until `retry_after` has passed, calls of that kind in that subscription get it again.
    Throttle { shape: ThrottleShape, retry_after: u64 },
    /// 500, 503 or 504.
    ServerError { status: u16, moment: Moment },
    /// Any other refusal, such as 403 `AuthorizationFailed`.
    Refuse { status: u16, code: String },
    /// The connection drops and the request never arrives.
    LoseRequest,
    /// The request takes effect and the connection drops.
    LoseReply,
    /// The connection drops, and the request takes effect after `delay`. It is logged again then.
    LandLate { delay: u64 },
    /// The operation ends `Canceled` with `OperationPreempted`, its change `applied` or not.
    Preempt { applied: bool },
    /// The operation ends `Failed` with `code`, its change `applied` or not.
    FailOperation { code: String, applied: bool },
    /// Each instance that the call names is left as it was, and `Failed` with `code`, as the operation is.
    FailInstances { code: String },
    /// The operation succeeds and changes nothing, as one recorded `manualupgrade` seems to have done.
    NoEffect,
    /// The URL of the operation that the call starts, or polls, gives 404 from now on.
    ExpireOperation,
    /// 409 `OperationNotAllowed`, for want of core quota.
    QuotaExceeded,
    /// The operation fails with `AllocationFailed`. A model is written, but no instance changes.
    AllocationFailed,
    /// The same, but two of the instances that the write adds are made, and the second is left failed.
    AllocationFailedInPart,
    /// A page of a list lacks the item at this place, as one may when the list changes under it.
    OmitItem { place: usize },
    /// Every ARM token issued so far expires, just before the call.
    ExpireTokens,
    /// The reply's polling URLs or `nextLink` point at `origin`, which must be on loopback.
    ForeignLink { origin: String },
    /// The first instance that the call names is deleted just before it, so that it gets 400.
    InactiveInstance,
    /// A call for metrics gets 200, in which the first metric has this `errorCode` and no series.
    FailMetric { code: String },
}

impl Fault {
    /// The name under which it is counted: its `kind` in JSON.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    fn check(&self) -> Result<(), InvalidFault> {
        match self {
            Self::ServerError { status, .. } | Self::Refuse { status, .. }
                if !(400..600).contains(status) =>
            {
                Err(InvalidFault::Status(*status))
            }
            Self::ForeignLink { origin } if !is_loopback(origin) => Err(InvalidFault::Origin(origin.clone())),
            _ => Ok(()),
        }
    }

    /// The error that the caller gets in place of the true answer.
    pub(super) fn error(&self) -> Option<ArmError> {
        Some(match self {
            Self::ServerError { status, .. } => {
                let code = match status {
                    503 => "ServiceUnavailable",
                    504 => "GatewayTimeout",
                    _ => "InternalServerError",
                };
                ArmError::new(*status, code, "The request could not be completed. Please try again later.")
            }
            Self::Refuse { status, code } => ArmError::new(*status, code, "The request was refused."),
            Self::QuotaExceeded => ArmError::not_allowed(
                "Operation could not be completed as it results in exceeding approved Total \
                 Regional Cores quota.",
            ),
            _ => return None,
        })
    }

    /// How much of a write happens when Azure accepts the call.
    pub(super) fn effect(&self) -> Effect {
        match self {
            Self::Preempt { applied } | Self::FailOperation { applied, .. } if !applied => Effect::None,
            Self::NoEffect => Effect::None,
            Self::AllocationFailed => Effect::ModelOnly,
            Self::AllocationFailedInPart => Effect::PartOfScaleOut,
            _ => Effect::Whole,
        }
    }

    /// The error with which the call's operation ends.
    pub(super) fn operation_error(&self) -> Option<ArmError> {
        match self {
            Self::Preempt { .. } => Some(ArmError::preempted()),
            Self::FailOperation { code, .. } => Some(ArmError::new(409, code, "The operation failed.")),
            Self::AllocationFailed | Self::AllocationFailedInPart => Some(allocation_failed()),
            _ => None,
        }
    }
}

pub(super) fn allocation_failed() -> ArmError {
    let message = "Allocation failed. There is not enough capacity for this VM size in this region.";
    ArmError::new(409, "AllocationFailed", message)
}

fn is_loopback(origin: &str) -> bool {
    url::Url::parse(origin).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        Some(url::Host::Domain(name)) => name == "localhost",
        None => false,
    })
}

/// Why a [`Fault`] cannot be armed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidFault {
    /// The status is not from 400 to 599.
    #[error("{0} is not an error status")]
    Status(u16),
    /// A client with a bug would follow the link, so it may not lead off this machine.
    #[error("{0} is not a loopback origin")]
    Origin(String),
}

/// How much of a write happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Whole,
    PartOfScaleOut,
    ModelOnly,
    None,
}

/// The faults and throttling that calls have met so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FaultReport {
    /// How many calls met each fault, by [`Fault::name`].
    pub fired: BTreeMap<&'static str, u32>,
    /// Calls that came before a `Retry-After` had passed, and were refused again.
    pub early_calls: u32,
    /// Calls refused because a rate-limit bucket was empty.
    pub rate_limited: u32,
    /// The lowest level that any bucket of each policy has reached.
    pub lowest_levels: BTreeMap<&'static str, u32>,
    /// The size of the buckets of those policies that a whole subscription shares.
    pub subscription_capacities: BTreeMap<&'static str, u32>,
}

impl FaultReport {
    /// For each subscription-level policy that was drawn on, the lowest share left in any of its buckets,
    /// from 0 to 1. It is empty under [`RateLimits::Full`](crate::RateLimits::Full).
    pub fn lowest_shares(&self) -> BTreeMap<&'static str, f64> {
        let share = |(name, capacity): (&&'static str, &u32)| {
            Some((*name, f64::from(*self.lowest_levels.get(name)?) / f64::from(*capacity)))
        };
        self.subscription_capacities.iter().filter_map(share).collect()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Faults {
    armed: Vec<(CallKind, u32, Fault)>,
    throttled: BTreeMap<(String, CallKind), (Timestamp, ThrottleShape)>,
    pub report: FaultReport,
}

impl Faults {
    pub fn arm(&mut self, kind: CallKind, times: u32, fault: Fault) -> Result<(), InvalidFault> {
        fault.check()?;
        let kind = match kind {
            CallKind::Get(resource) => resource.get(),
            CallKind::List(resource) => resource.list(),
            kind => kind,
        };
        if times > 0 {
            self.armed.push((kind, times, fault));
        }
        Ok(())
    }

    pub fn disarm(&mut self) {
        self.armed.clear();
    }

    /// The fault that this call meets, if any. Faults on one kind fire in the order of their arming.
    pub fn draw(&mut self, kind: CallKind) -> Option<Fault> {
        let (_, left, fault) = self.armed.iter_mut().find(|(armed_on, ..)| *armed_on == kind)?;
        let fault = fault.clone();
        *left -= 1;
        self.armed.retain(|(_, left, _)| *left > 0);
        *self.report.fired.entry(fault.name()).or_default() += 1;
        Some(fault)
    }

    /// Refuses calls of this kind in this subscription until `until`.
    pub fn throttle(&mut self, incoming: &Incoming, shape: ThrottleShape, until: Timestamp) {
        self.throttled.insert((incoming.subscription.to_lowercase(), incoming.kind), (until, shape));
    }

    /// The 429 for a call that did not wait as it was told to.
    pub fn too_soon(&mut self, now: Timestamp, incoming: &Incoming) -> Option<Response> {
        let key = (incoming.subscription.to_lowercase(), incoming.kind);
        let (until, shape) = self.throttled.get(&key).filter(|(until, _)| now < *until)?;
        self.report.early_calls += 1;
        Some(too_many_requests(*shape, time::between(now, *until)))
    }
}

pub(super) fn too_many_requests(shape: ThrottleShape, wait: Duration) -> Response {
    let message =
        "The server rejected the request because too many requests have been received for this subscription.";
    let response = match shape {
        ThrottleShape::Arm => ArmError::new(429, "SubscriptionRequestsThrottled", message).response(),
        ThrottleShape::Compute => {
            let detail = json!({ "code": "TooManyRequests", "message": "Too many requests." });
            let error = ArmError::new(429, "OperationNotAllowed", message).with_details(vec![detail]);
            Response::of(429, &error.json())
        }
    };
    response.with_header("retry-after", time::seconds_rounded_up(wait).to_string())
}
