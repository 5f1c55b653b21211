//! What a test does in a world: send requests, change Azure externally, and read the results.

use std::collections::BTreeMap;
use std::time::Duration;

use rollset_compute::{
    Azure as _, ChangePreview, DryRun, Event, HistoryRow, RequestMeta, RunId, RunState, RunStatus, Sender,
    Source,
};
use rollset_simulator::{Audience, CallKind, Fault, InstanceTruth, Intervention, Message, Request, SetTruth};
use rollset_spec::{Action, Live, OWNER_TAG, Origin, ScaleSetId, Secret, TargetId};
use serde_json::{Value, json};

use super::process::ENDPOINT;
use super::{TestTarget, World};
use crate::set::Set;

/// A request that has been sent.
#[derive(Clone, Debug)]
pub struct Asked {
    pub target: ScaleSetId,
    pub request_id: String,
}

impl Asked {
    pub fn run(&self) -> RunId {
        RunId::of(&self.target, &self.request_id)
    }
}

#[track_caller]
pub(super) fn read(request: &Value) -> rollset_spec::Request {
    let requests = rollset_spec::read(request.to_string().as_bytes(), Origin::Message);
    requests.unwrap_or_else(|problems| panic!("{problems}\nin {request}")).remove(0)
}

/// A request from the command line.
pub(super) fn by_hand(request_id: &str) -> RequestMeta {
    let sender = Sender { source: Source::Cli, actor: None, actor_verified: false };
    RequestMeta { sender, default_id: request_id.to_owned(), sent: None }
}

impl World {
    /// Puts a valid request on the queue.
    #[track_caller]
    pub fn send(&self, request: &Value) -> Asked {
        let target = read(request).target;
        let message_id = self.send_text(&request.to_string());
        Asked { target, request_id: request["request_id"].as_str().map_or(message_id, str::to_owned) }
    }

    /// Puts anything on the queue, and returns the message's id.
    pub fn send_text(&self, text: &str) -> String {
        let request = serde_json::from_str(text).unwrap_or(Value::Null);
        let id = self.state().referee.asked(request.clone());
        let action = request["action"].as_str().unwrap_or("apply");
        self.shared.trace.note(format!("the operator sends {id}: {action} {}", request["rollout"]));
        self.shared.post("deployments", Message::new(text).with_id(&id));
        id
    }

    /// Sends a request and waits for everything to stop.
    #[track_caller]
    pub fn run(&self, request: &Value) -> RunStatus {
        self.finish(&self.send(request))
    }

    #[track_caller]
    pub fn finish(&self, asked: &Asked) -> RunStatus {
        self.settle();
        self.status(asked)
    }

    pub fn serving(&self, set: &Set) -> usize {
        self.ids_where(set, |instance| instance.serving).len()
    }

    pub fn ids(&self, set: &Set) -> Vec<String> {
        self.ids_where(set, |_| true)
    }

    pub fn ids_where(&self, set: &Set, is_so: impl Fn(&InstanceTruth) -> bool) -> Vec<String> {
        self.truth(set).instances.into_iter().filter(is_so).map(|instance| instance.instance_id).collect()
    }

    /// The run's end, with the fewest instances that served and the most that there were, looking every second.
    #[track_caller]
    pub fn watch(&self, set: &Set, asked: &Asked) -> (RunStatus, usize, usize) {
        let (mut fewest, mut most) = (usize::MAX, 0);
        while self.find(asked).is_none_or(|run| run.is_moving()) {
            (fewest, most) = (fewest.min(self.serving(set)), most.max(self.ids(set).len()));
            self.wait(Duration::from_secs(1));
        }
        (self.status(asked), fewest, most)
    }

    #[track_caller]
    pub fn succeed(&self, request: &Value) -> RunStatus {
        let run = self.run(request);
        assert_eq!(run.state, RunState::Succeeded, "{:?}", run.reason);
        run
    }

    /// Has rollset create the set, and waits until it serves.
    #[track_caller]
    pub fn create(&self, set: &Set) {
        self.succeed(&set.apply());
        self.warm_up(set);
    }

    /// Creates the set as another tool would, with no word to rollset, and waits until it serves.
    pub fn create_foreign(&self, set: &Set) {
        self.put_foreign(set);
        self.warm_up(set);
    }

    pub fn put_foreign(&self, set: &Set) {
        let Action::Apply(apply) = read(&set.apply()).action else { unreachable!() };
        let model = apply.model.map_secrets(|_, secret| match secret {
            Secret::Inline(value) => value.clone(),
            Secret::KeyVault(_) => crate::set::password(set.password).into(),
        });
        let mut body = model.create_body("");
        body["tags"].as_object_mut().unwrap().remove(OWNER_TAG).unwrap();
        let url = format!("{ENDPOINT}{}?api-version=2025-04-01", set.id());
        assert_eq!(self.call_azure(Request::new("PUT", url).with_json(&body)), 201);
    }

    /// Makes a call that the referee does not judge, and returns its status.
    pub fn call_azure(&self, request: Request) -> u16 {
        let azure = &mut self.state().azure;
        let token = azure.issue_token(self.now(), Audience::Arm);
        azure.handle(self.now(), &request.with_bearer(&token.secret)).into_response().unwrap().status
    }

    fn warm_up(&self, set: &Set) {
        let is_warm = || self.truth(set).instances.iter().all(|instance| instance.serving);
        self.look_every(std::time::Duration::from_secs(30), "the set to serve", is_warm);
        self.state().azure.reset_peak(self.now());
    }

    #[track_caller]
    pub fn status(&self, asked: &Asked) -> RunStatus {
        self.find(asked).expect("the request has made a run")
    }

    pub fn find(&self, asked: &Asked) -> Option<RunStatus> {
        self.find_run(&asked.target, &asked.run())
    }

    fn find_run(&self, target: &ScaleSetId, run: &RunId) -> Option<RunStatus> {
        self.runtime.block_on(self.console.rollset.status_of(target, run)).unwrap().map(|status| status.run)
    }

    /// The run in progress, or else the last.
    pub fn current(&self, set: &impl TestTarget) -> Option<RunStatus> {
        let status = self.runtime.block_on(self.console.rollset.status(&set.id().parse().unwrap()));
        status.unwrap().map(|status| status.run)
    }

    /// Sends a control, waits for everything to stop, and returns the current run.
    #[track_caller]
    pub fn control(&self, set: &impl TestTarget, control: &str) -> RunStatus {
        self.send(&json!({ "action": control, "target": set.id() }));
        self.settle();
        self.current(set).unwrap()
    }

    /// A run that waits for a person is not stuck.
    pub fn release_held_runs(&self, target: &impl TestTarget) {
        self.settle();
        for _ in 0..20 {
            match self.current(target).map(|run| run.state) {
                Some(RunState::Paused) => self.control(target, "resume"),
                Some(RunState::AwaitingApproval) => self.control(target, "approve"),
                _ => return,
            };
        }
    }

    /// Counts of the faults that were injected, the checks that were made, and how runs ended.
    pub fn coverage(&self) -> BTreeMap<String, u32> {
        let mut coverage = self.fired();
        for row in self.history().into_iter().filter(|row| row.event != Event::Accepted) {
            let state = row.state.map(|state| state.to_string()).unwrap_or_default();
            *coverage.entry(format!("{} {state}", row.event)).or_default() += 1;
        }
        coverage.extend(self.state().referee.verdicts.counts());
        coverage
    }

    pub fn history(&self) -> Vec<HistoryRow> {
        self.history_of(None)
    }

    pub fn history_of(&self, target: Option<rollset_spec::TargetId>) -> Vec<HistoryRow> {
        let query =
            rollset_engine::HistoryQuery { target, ..rollset_engine::HistoryQuery::first(usize::MAX) };
        let page = self.runtime.block_on(self.console.rollset.history(&query)).unwrap();
        page.rows.into_iter().map(Result::unwrap).collect()
    }

    #[track_caller]
    pub fn preview(&self, request: &Value) -> DryRun {
        let dry_run =
            self.runtime.block_on(self.console.rollset.preview(read(request), &by_hand("plan"))).unwrap();
        self.state().referee.published("a plan", &serde_json::to_string(&dry_run).unwrap());
        dry_run
    }

    #[track_caller]
    pub fn dry_run(&self, request: &Value) -> Value {
        json!(self.preview(request))
    }

    #[track_caller]
    pub fn plan(&self, request: &Value) -> ChangePreview {
        match self.preview(request) {
            DryRun::Change(preview) => *preview,
            DryRun::Other(other) => panic!("the request has no plan: {other:?}"),
        }
    }

    /// Sends a request that is to make no run, and returns the reason that the history gives.
    #[track_caller]
    pub fn refusal(&self, request: &Value) -> String {
        let asked = self.send(request);
        self.wait(std::time::Duration::from_secs(2));
        let row = self.history().into_iter().find(|row| row.request_id == asked.request_id).unwrap();
        assert_eq!(row.event, Event::Refused);
        row.detail.unwrap()
    }

    /// As `status --json` prints it.
    pub fn status_json(&self, set: &Set) -> Value {
        json!(self.runtime.block_on(self.console.rollset.status(&set.id().parse().unwrap())).unwrap())
    }

    /// The set's row of the fleet, as the API gives it.
    pub fn summary(&self, set: &Set) -> Value {
        let summaries = self.runtime.block_on(self.console.rollset.summaries()).unwrap();
        json!(summaries.into_iter().flatten().find(|summary| summary.name == set.name))
    }

    /// Each instance's stage, as the API gives it.
    pub fn stages(&self, set: &Set) -> Vec<Value> {
        let (rollset, id) = (&self.console.rollset, set.id().parse().unwrap());
        let listing = self.runtime.block_on(rollset.listing(&id)).unwrap();
        let instances = self.runtime.block_on(rollset.instance_list(&id, &listing)).unwrap().items;
        instances.iter().map(|instance| json!(instance.stage)).collect()
    }

    #[track_caller]
    pub fn has_work(&self, request: &Value) -> bool {
        DryRun::Change(Box::new(self.plan(request))).has_work()
    }

    pub fn live(&self, id: &ScaleSetId) -> Live {
        self.runtime.block_on(self.console.arm.scale_set(id)).unwrap().unwrap()
    }

    #[track_caller]
    pub fn truth(&self, set: &Set) -> SetTruth {
        self.find_truth(set).expect("the set exists")
    }

    pub fn find_truth(&self, set: &Set) -> Option<SetTruth> {
        self.state().azure.truth(self.now(), &set.id())
    }

    #[track_caller]
    pub fn intervene(&self, intervention: Intervention) {
        assert!(self.try_to_intervene(intervention));
    }

    /// Says whether Azure allowed it.
    pub fn try_to_intervene(&self, intervention: Intervention) -> bool {
        let mut told = serde_json::to_value(&intervention).unwrap();
        told.as_object_mut().unwrap().remove("set");
        let state = &mut *self.state();
        let (noted, before) = (intervention.clone(), state.azure.standalone(self.now()));
        let is_done = state.azure.intervene(self.now(), intervention).is_ok();
        if is_done {
            self.shared.trace.note(format!("somebody does {told}"));
            state.chaos.count(told["kind"].as_str().unwrap());
            state.referee.intervened(&noted);
            state.referee.intervened_in_group(&noted, &before);
        }
        is_done
    }

    pub fn diagnose(&self, set: &Set, instance: Option<&str>) -> Vec<rollset_compute::Diagnosis> {
        let found = self
            .runtime
            .block_on(self.console.rollset.diagnose(&set.id().parse().unwrap(), instance))
            .unwrap();
        self.state().referee.published("a diagnosis", &format!("{found:?}"));
        found.items
    }

    /// Whether the run has halted because Azure reimages a VM only with its secrets.
    pub fn wants_os_profile(&self, run: &RunStatus) -> bool {
        let is_strict = self.state().azure.settings_mut().unconfirmed.vm_reimage_needs_os_profile;
        is_strict
            && run.state == RunState::Halted
            && run.reason.as_ref().is_some_and(|why| why.contains("'osProfile'"))
    }

    pub fn arm_fault(&self, kind: CallKind, times: u32, fault: Fault) {
        self.state().azure.arm_fault(kind, times, fault).unwrap();
    }

    /// How many calls of this kind have reached Azure.
    pub fn calls(&self, kind: CallKind) -> usize {
        self.state().azure.calls().iter().filter(|call| call.kind == kind).count()
    }

    /// Checks what holds only once everything has stopped.
    #[track_caller]
    pub fn audit(&self) {
        self.settle();
        let (history, mut warnings) = (self.history(), String::new());
        for request_id in self.state().referee.acknowledged_requests() {
            let rows = || history.iter().filter(|row| row.request_id == request_id);
            let runs = rows().filter(|row| row.event == Event::Accepted).count();
            assert!(rows().count() > 0 && runs <= 1, "promise 1: {request_id} has made {runs} runs");
        }
        for row in history.iter().filter(|row| row.event == Event::Accepted) {
            let Some(TargetId::Set(target)) = &row.target else { continue };
            let run = self.find_run(target, row.run_id.as_ref().unwrap());
            let run = run.unwrap_or_else(|| panic!("promise 1: {} has no run", row.request_id));
            let has_reason = run.reason.as_ref().is_some_and(|why| !why.is_empty());
            let needs_none = matches!(run.state, RunState::Succeeded | RunState::RolledBack);
            assert!(
                run.ended_at.is_some() && (has_reason || needs_none),
                "promise 1: {run:?} has no stated end"
            );
            warnings.extend(run.warnings);
        }
        let truth = self.state().azure.check_truth(self.now());
        self.state().referee.audit_commands(&truth, &warnings);
        self.wait(std::time::Duration::ZERO);
    }
}
