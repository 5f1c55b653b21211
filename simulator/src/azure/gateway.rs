//! ARM's front end, which every call passes on its way to a resource provider: tokens, throttling, faults and the log.

use std::time::Duration;

use jiff::Timestamp;

use super::call::{Call, CallKind};
use super::error::ArmError;
use super::fault::{Fault, Moment, too_many_requests};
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
            Ok(incoming) => self.admit(incoming, &mut call),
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
            self.forward(&incoming, &mut call);
            self.calls.push(call);
        }
    }

    fn authenticate(&self, request: &Request) -> Result<(), Response> {
        let token = http::bearer(request.header("authorization"));
        let Err(denied) = self.tokens.check(self.world.now, Audience::Arm, token) else { return Ok(()) };
        let response = ArmError::from(denied).response();
        Err(response.with_header("www-authenticate", r#"Bearer error="invalid_token""#))
    }

    /// The response that the caller gets, if any.
    fn admit(&mut self, mut incoming: Incoming, call: &mut Call) -> Option<Response> {
        let now = self.world.now;
        call.kind = incoming.kind;
        if incoming.kind == CallKind::GetSerialLog && incoming.request.header("authorization").is_some() {
            self.checks.leaked_tokens += 1;
        }
        if incoming.kind.passes_arm() {
            if let Err(refusal) = self.authenticate(&incoming.request) {
                return Some(refusal);
            }
            if incoming.query("api-version").is_none_or(|version| version.is_empty()) {
                let message = "The api-version query parameter (?api-version=) is required for all requests.";
                return Some(ArmError::new(400, "MissingApiVersionParameter", message).response());
            }
        }
        if let Some(refusal) = self.faults.too_soon(now, &incoming) {
            return Some(refusal);
        }

        incoming.fault = self.faults.draw(incoming.kind);
        let Some(fault) = &incoming.fault else { return Some(self.forward(&incoming, call)) };
        call.fault = Some(fault.name());
        match fault {
            Fault::Throttle { shape, retry_after } => {
                let wait = Duration::from_secs(*retry_after);
                self.faults.throttle(&incoming, *shape, time::after(now, wait));
                return Some(too_many_requests(*shape, wait));
            }
            Fault::ServerError { moment: Moment::BeforeEffect, .. }
            | Fault::Refuse { .. }
            | Fault::QuotaExceeded => return fault.error().map(|error| error.response()),
            Fault::LoseRequest => return None,
            Fault::LandLate { delay } => {
                let request = Box::new(incoming.request.clone());
                self.world.schedule(Duration::from_secs(*delay), Event::RequestLands(request));
                return None;
            }
            Fault::ExpireTokens => {
                self.tokens.expire(now, Audience::Arm);
                return self.authenticate(&incoming.request).err();
            }
            Fault::ExpireOperation => self.expire_polled_operation(&incoming),
            Fault::InactiveInstance => self.delete_first_named(&incoming),
            _ => {}
        }
        let response = self.forward(&incoming, call);
        (*fault != Fault::LoseReply).then(|| fault.error().map_or(response, |error| error.response()))
    }

    /// Charges the call to its buckets and has Compute answer it.
    fn forward(&mut self, incoming: &Incoming, call: &mut Call) -> Response {
        let charges = incoming.kind.passes_arm().then(|| self.charges(incoming));
        if let Some(refusal) = charges.as_ref().and_then(|charges| self.rate_limit(charges)) {
            return refusal;
        }
        let served = self.serve(incoming);
        if incoming.kind.is_write() {
            self.standalone.record_guests(&mut self.world);
        }
        self.follow_guests();
        call.accepted = served.is_ok();
        let Served { mut response, started, finished, instances } =
            served.unwrap_or_else(|error| error.response().into());
        call.finished = finished;
        if let Some((id, location)) = started {
            let operation = self.world.operations.get_mut(id);
            operation.error = incoming.operation_error().or(operation.error.take());
            operation.url_expired |= incoming.fault == Some(Fault::ExpireOperation);
            response = self.world.with_polling_headers(response, incoming, id, &location);
        }
        match charges {
            Some(charges) => self.charge(&charges, instances, response),
            None => response,
        }
    }

    fn expire_polled_operation(&mut self, incoming: &Incoming) {
        if let Route::Poll(operation) = &incoming.route
            && let Some(id) = self.world.operations.find(operation)
        {
            self.world.operations.get_mut(id).url_expired = true;
        }
    }

    fn delete_first_named(&mut self, incoming: &Incoming) {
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
