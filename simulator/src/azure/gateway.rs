//! The way to Compute and back: tokens, throttling, faults and the log.

use std::time::Duration;

use jiff::Timestamp;

use super::call::Call;
use super::error::ArmError;
use super::fault::{Fate, Fault, Moment};
use super::operation::PollUrl;
use super::route::{Incoming, Route};
use super::world::Event;
use super::{Azure, Served};
use crate::http::{self, Reply, Request, Response};
use crate::identity::Audience;
use crate::time;

impl Azure {
    /// Answers one request to Azure Resource Manager.
    pub fn handle(&mut self, now: Timestamp, request: &Request) -> Reply {
        self.advance(now);
        let mut call = Call::of(self.world.now, request);
        let response = match Incoming::parse(request) {
            Ok(incoming) => self.admit(&incoming, &mut call),
            Err(error) => Some(self.authenticate(request).err().unwrap_or_else(|| error.response())),
        };
        call.status = response.as_ref().map(|response| response.status);
        self.calls.push(call);
        match response {
            Some(response) => Reply::Response(response.with_header("date", time::http_date(self.world.now))),
            None => Reply::Dropped,
        }
    }

    /// Lets a delayed request take effect. Nobody is waiting for the answer.
    pub(super) fn land(&mut self, request: &Request) {
        if let Ok(incoming) = Incoming::parse(request) {
            let mut call = Call { kind: incoming.kind, ..Call::of(self.world.now, request) };
            self.forward(&incoming, None, &mut call);
            self.calls.push(call);
        }
    }

    fn authenticate(&self, request: &Request) -> Result<(), Response> {
        let token = http::bearer(request.header("authorization"));
        self.tokens.check(self.world.now, Audience::Arm, token).map_err(|denied| {
            ArmError::from(denied)
                .response()
                .with_header("www-authenticate", r#"Bearer error="invalid_token""#)
        })
    }

    /// The response that the caller gets, if any.
    fn admit(&mut self, incoming: &Incoming<'_>, call: &mut Call) -> Option<Response> {
        let (now, kind, subscription) = (self.world.now, incoming.kind, incoming.route.subscription());
        call.kind = kind;
        if let Err(refusal) = self.authenticate(incoming.request) {
            return Some(refusal);
        }
        if incoming.query("api-version").is_none_or(|version| version.is_empty()) {
            let message = "The api-version query parameter (?api-version=) is required for all requests.";
            return Some(ArmError::new(400, "MissingApiVersionParameter", message).response());
        }
        if let Some(refusal) = self.faults.too_soon(now, subscription, kind) {
            return Some(refusal);
        }

        let fault = self.faults.draw(kind);
        call.fault = fault.as_ref().map(Fault::name);
        let Some(fault) = fault else { return Some(self.forward(incoming, None, call)) };
        match &fault {
            Fault::Throttle { shape, retry_after } => {
                return Some(self.faults.throttle(
                    now,
                    subscription,
                    kind,
                    *shape,
                    Duration::from_secs(*retry_after),
                ));
            }
            Fault::ServerError { moment: Moment::BeforeEffect, .. }
            | Fault::Refuse { .. }
            | Fault::QuotaExceeded => {
                return fault.error().map(|error| error.response());
            }
            Fault::LoseRequest => return None,
            Fault::LandLate { delay } => {
                let request = Box::new(incoming.request.clone());
                self.world.schedule(Duration::from_secs(*delay), Event::RequestLands(request));
                return None;
            }
            Fault::ExpireTokens => {
                self.tokens.expire(now, Audience::Arm);
                return self.authenticate(incoming.request).err();
            }
            Fault::ExpireOperation => self.expire_polled_operation(incoming),
            Fault::InactiveInstance => self.delete_first_named(incoming),
            _ => {}
        }
        let response = self.forward(incoming, Some(&fault), call);
        (fault != Fault::LoseReply).then(|| fault.error().map_or(response, |error| error.response()))
    }

    /// Charges the call to its buckets and has Compute answer it.
    fn forward(&mut self, incoming: &Incoming<'_>, fault: Option<&Fault>, call: &mut Call) -> Response {
        let bill = self.bill(incoming);
        if let Some(refusal) = self.buckets.refusal(&bill, &self.world, &mut self.faults.report) {
            return refusal;
        }
        let origin = match fault {
            Some(Fault::ForeignLink { origin }) => origin.trim_end_matches('/').to_owned(),
            _ => incoming.url.origin().ascii_serialization(),
        };
        let fate = Fate::under(fault);
        let served = self.serve(incoming, &origin, &fate);
        call.accepted = served.is_ok();
        let Served { mut response, started, finished, instances } =
            served.unwrap_or_else(|error| error.response().into());
        call.finished = finished;
        if let Some((id, location)) = started {
            let operation = self.world.operations.get_mut(id);
            operation.error = fate.error.or(operation.error.take());
            operation.url_expired |= fault == Some(&Fault::ExpireOperation);
            let api_version = incoming.query("api-version").unwrap_or_default();
            let place = PollUrl {
                subscription: incoming.route.subscription(),
                location: &location,
                api_version: &api_version,
            };
            response = self.world.announce(response, id, &origin, &place);
        }
        self.buckets.charge(&bill, instances, response, &self.world, &mut self.faults.report)
    }

    fn expire_polled_operation(&mut self, incoming: &Incoming<'_>) {
        if let Route::Poll { operation, .. } = &incoming.route
            && let Some(id) = self.world.operations.find(operation)
        {
            self.world.operations.get_mut(id).url_expired = true;
        }
    }

    fn delete_first_named(&mut self, incoming: &Incoming<'_>) {
        if let Route::Set(id, _) = &incoming.route
            && let Some(set) = self.sets.get_mut(&id.key())
            && let Ok(body) = incoming.body()
            && let Some(instance) = body["instanceIds"][0].as_str()
        {
            // If it is gone already, the call gets its 400 all the same.
            set.remove(instance, &mut self.world).ok();
        }
    }
}
