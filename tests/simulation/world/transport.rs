//! The transport from the ARM client to the simulator. It opens no socket, whatever a URL says.

use std::time::Duration;

use async_trait::async_trait;
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, Body, HttpClient, Method};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rollset_engine::Target;
use rollset_simulator::{CallKind, Reply, Request, ResourceKind, Response};
use serde_json::{Value, json};

use super::chaos::Trouble;
use super::process::{ENDPOINT, Process};
use super::{Shared, WorldState, host};
use crate::referee::{Dispatch, is_group};

/// ARM gives up on a request after a minute.
const LATEST_LANDING_MILLIS: u64 = 59_000;

fn dropped() -> azure_core::Error {
    azure_core::Error::with_message(ErrorKind::Io, "the connection closed before a reply")
}

#[async_trait]
impl HttpClient for Process {
    async fn execute_request(
        &self,
        request: &azure_core::http::Request,
    ) -> azure_core::Result<AsyncRawResponse> {
        if !request.url().as_str().starts_with(&format!("{ENDPOINT}/")) {
            self.state().referee.breach(7, format!("a token went to {:?}", request.url().host_str()));
            return Err(dropped());
        }
        let Body::Bytes(body) = request.body() else { panic!("ARM is sent no streams") };
        let headers = request.headers().iter();
        let plain = Request {
            method: request.method().to_string(),
            url: request.url().to_string(),
            headers: headers
                .map(|(name, value)| (name.as_str().to_owned(), value.as_str().to_owned()))
                .collect(),
            body: body.to_vec(),
        };
        let is_read = request.method() == Method::Get || !CallKind::of(&plain).is_write();
        let response =
            if is_read { self.read(&plain, request.url().path()).await } else { self.write(plain).await };
        let response = response.ok_or_else(dropped)?;
        let mut headers = Headers::new();
        response.headers.into_iter().for_each(|(name, value)| headers.insert(name, value));
        Ok(AsyncRawResponse::from_bytes(response.status.into(), headers, response.body))
    }
}

impl Process {
    async fn read(&self, request: &Request, path: &str) -> Option<Response> {
        // Parsing a polling URL of 3 KB once more would be a good part of the suite's time.
        let kind = if path.contains("/operations/") { CallKind::Poll } else { CallKind::of(request) };
        self.travel(300, 1).await;
        self.inject_azure_fault(kind);
        let now = self.shared.now();
        let state = &mut *self.state();
        let response = state.azure.handle(now, request).into_response();
        let status = response.as_ref().map(|response| response.status);
        self.note(&format!("reads {kind:?}: {status:?}"));
        if let Some(response) = response.as_ref().filter(|response| response.status == 200)
            && matches!(kind, CallKind::ListInstances | CallKind::ListVms)
        {
            let is_first = !request.url.contains("skiptoken");
            host::with_invocation(|invocation| {
                invocation.list(is_first, &response.body, &mut state.azure, now);
                state.referee.add_probe_reports(invocation, now);
            });
        } else if let Some(response) = response.as_ref().filter(|response| response.status == 200)
            && kind == CallKind::GetInstance
            && request.url.contains("expand=instanceView")
            && let Some((set, id)) = path.rsplit_once("/virtualMachines/")
            && let Some(truth) = state.azure.instance_truth(now, set, id)
        {
            host::with_invocation(|invocation| {
                state.referee.read_single(invocation, truth, &response.body);
                state.referee.add_probe_reports(invocation, now);
            });
        } else if matches!(
            kind,
            CallKind::RuleHealth | CallKind::BackendHealth | CallKind::GetLoadBalancer | CallKind::GetGateway
        ) && status == Some(403)
            && let Some(target) = host::with_invocation(|invocation| invocation.stepping.clone()).flatten()
        {
            state.referee.probe_refused(&target);
        } else if kind == CallKind::ListImageVersions && status == Some(200) {
            host::with_invocation(|invocation| state.referee.versions_listed(invocation));
        } else if let Some(response) = response.as_ref().filter(|response| response.status == 200)
            && let Some(target) = host::with_invocation(|invocation| invocation.stepping.clone()).flatten()
        {
            note_answer(state, &target, kind, path, response, now);
        }
        response
    }

    async fn write(&self, request: Request) -> Option<Response> {
        let kind = CallKind::of(&request);
        let dispatch =
            host::with_invocation(|invocation| self.state().referee.dispatch(invocation, kind, &request));
        let mut dispatch = dispatch.expect("only an invocation writes");
        // The permit has been checked, so this is the one freeze that nothing can fence.
        let frozen = self.travel(300, 5).await;
        dispatch.is_late = frozen > Duration::ZERO;
        if matches!(kind, CallKind::PutSet | CallKind::PatchSet | CallKind::Put(ResourceKind::Vm))
            && self.strikes(Trouble::QuoteSecrets)
        {
            return Some(refusal_quoting(&request));
        }
        if self.strikes(Trouble::LandLate) {
            let (shared, delay) =
                (self.shared.clone(), self.state().chaos.millis(1000..LATEST_LANDING_MILLIS));
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                let (step, _) = land(&shared, &dispatch, &request);
                shared.trace.note(format!("at last {step}"));
            });
            return None;
        }
        self.inject_azure_fault(kind);
        let (step, response) = land(&self.shared, &dispatch, &request);
        let is_lost = self.stepped(step, 8).await;
        response.filter(|_| !is_lost)
    }

    fn inject_azure_fault(&self, kind: CallKind) {
        let state = &mut *self.state();
        if host::is_invocation()
            && let Some(fault) = state.chaos.azure_fault(kind)
        {
            self.note(&format!("meets {fault:?}"));
            state.azure.arm_fault(kind, 1, fault).unwrap();
        }
    }
}

/// Tells the referee of a reply that a check, or an instance's health, could pass on.
fn note_answer(
    state: &mut WorldState,
    target: &Target,
    kind: CallKind,
    path: &str,
    reply: &Response,
    now: Timestamp,
) {
    let body = || serde_json::from_slice::<Value>(&reply.body).unwrap();
    match kind {
        CallKind::GetSet => state.referee.set_read(path, now),
        CallKind::GetMetrics => state.referee.answered(target, "metric", None, now),
        CallKind::QueryPrometheus => state.referee.answered(target, "prometheus", None, now),
        CallKind::ListAlerts if body()["value"] == json!([]) => {
            state.referee.answered(target, "alerts", None, now);
        }
        CallKind::GetRunCommand => {
            let executions = state.azure.check_truth(now).executions.into_iter();
            for run in
                executions.filter(|it| path.ends_with(&format!("/{}", it.command)) && it.exit_code == Some(0))
            {
                let vm = if is_group(target) { &run.vm_name } else { &run.vm_id };
                state.referee.answered(target, "command", Some(vm), run.started);
            }
        }
        CallKind::Poll if path.contains("/operationResults/") && !reply.body.is_empty() => {
            state.referee.probe_reported(target, &body(), now);
        }
        _ => {}
    }
}

/// Hands a write to Azure, with the referee looking before and after.
fn land(shared: &Shared, dispatch: &Dispatch, request: &Request) -> (String, Option<Response>) {
    let (now, state) = (shared.now(), &mut *shared.state());
    if let kind @ (CallKind::PutRunCommand | CallKind::DeleteRunCommand) = CallKind::of(request) {
        let name = request.url.split('?').next().unwrap().rsplit('/').next().unwrap();
        if dispatch.is_late && kind == CallKind::PutRunCommand {
            state.referee.command_sent_late(name);
        }
        let reply = state.azure.handle(now, request).into_response();
        return (format!("sends {kind:?} {name}: {:?}", reply.as_ref().map(|reply| reply.status)), reply);
    } else if is_group(&dispatch.target) {
        let before = state.azure.standalone(now);
        let reply = state.azure.handle(now, request);
        let after = state.azure.standalone(now);
        let call = state.azure.calls().last().unwrap();
        state.referee.landed_in_group(dispatch, call, &before, &after);
        let name = call.path.split('/').nth(8).unwrap_or_default();
        return (format!("sends {:?} {name}: {:?}", call.kind, call.status), reply.into_response());
    }
    let before = state.azure.truth(now, dispatch.target.as_str());
    let reply = state.azure.handle(now, request);
    let after = state.azure.truth(now, dispatch.target.as_str());
    let call = state.azure.calls().last().unwrap();
    state.referee.landed(dispatch, call, before.as_ref(), after.as_ref());
    let step = format!("sends {:?} {:?}: {:?}", call.kind, dispatch.named, call.status);
    (step, Reply::into_response(reply))
}

/// Azure's errors quote what they were sent.
fn refusal_quoting(request: &Request) -> Response {
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let profile = body["properties"].get("virtualMachineProfile").unwrap_or(&body["properties"]);
    let data = profile["osProfile"]["customData"].as_str().unwrap_or_default();
    let extensions = profile["extensionProfile"]["extensions"].as_array().into_iter().flatten();
    let protected: Value = extensions.map(|each| each["properties"]["protectedSettings"].clone()).collect();
    let message = format!(
        "Invalid values: {}, '{data}' ({}), {protected}.",
        profile["osProfile"]["adminPassword"],
        String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap(),
    );
    let error = json!({ "error": { "code": "InvalidParameter", "message": message } });
    Response { status: 400, headers: Vec::new(), body: error.to_string().into_bytes() }
}
