//! Holds rollset to its seven promises, from the simulator's ground truth and the requests as they were sent.
//!
//! It takes three things from the checkpoint: which request a step is working for, which calls it has stored
//! the intent to make, and what a run claims when it ends, which is the thing to be checked.

mod build;
mod group;
mod instances;
mod model;
mod outcome;
mod own;
mod secrets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use rollset_engine::{Commit, Item, Target};
use rollset_simulator::{
    Azure, Call, CallKind, InstanceTruth, Intervention, Request, SetTruth, StandaloneTruth, Unconfirmed,
};
use serde_json::Value;

pub use self::build::Build;
pub use self::group::is_group;

/// One invocation of a function.
#[derive(Clone, Default)]
pub struct Invocation {
    number: u64,
    /// The target whose run it is advancing. An invocation that takes a request in has none.
    pub stepping: Option<Target>,
    /// The request that its last commit was working for.
    request_id: String,
    /// Whether its last commit recorded the repeat of a reimage.
    recorded_repeat: bool,
    has_claim: bool,
    committed_at: Timestamp,
    /// Nothing has confirmed which secrets the model holds, since a write to it failed or was lost.
    secrets_unconfirmed: bool,
    listing: Listing,
    /// What its run wants of a group.
    goal: Option<group::Goal>,
}

/// What was so at each page of an invocation's latest listing, which is what it is judged by.
#[derive(Clone, Default)]
struct Listing {
    began: Timestamp,
    pages: Vec<SetTruth>,
    replies: Vec<Arc<(Vec<u8>, OnceLock<Value>)>>,
}

impl Invocation {
    pub fn list(&mut self, is_first_page: bool, reply: &[u8], azure: &mut Azure, now: Timestamp) {
        if is_first_page {
            self.listing = Listing { began: now, ..Listing::default() };
        }
        self.listing
            .pages
            .extend(self.stepping.as_ref().and_then(|target| azure.truth(now, target.as_str())));
        self.listing.replies.push(Arc::new((reply.to_vec(), OnceLock::new())));
    }
}

impl Listing {
    fn throughout(&self, vm: &str, is_so: impl Fn(&InstanceTruth) -> bool) -> bool {
        let on = |page: &SetTruth| page.instances.iter().any(|each| each.vm_id == vm && is_so(each));
        !self.pages.is_empty() && self.pages.iter().all(on)
    }

    fn at_some_point(&self, vm: &str, is_so: impl Fn(&InstanceTruth) -> bool) -> bool {
        self.pages.iter().flat_map(|page| &page.instances).any(|each| each.vm_id == vm && is_so(each))
    }

    /// The instance's entry as Azure gave it, which may be out of date, or missing if the pages shifted.
    fn entry(&self, vm: &str) -> Option<Value> {
        let pages = self
            .replies
            .iter()
            .map(|reply| reply.1.get_or_init(|| serde_json::from_slice(&reply.0).unwrap()));
        let mut entries = pages.flat_map(|page| page["value"].as_array().unwrap());
        entries.find(|entry| entry["properties"]["vmId"] == vm).cloned()
    }
}

/// A write on its way to Azure.
pub struct Dispatch {
    pub target: Target,
    pub named: Vec<String>,
    /// Its worker was frozen between checking its claim and sending.
    pub is_late: bool,
    invocation: Invocation,
}

/// What is remembered of one scale set.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent fact about the set's past")]
struct SetHistory {
    last_to_step: u64,
    /// The requests that have had their turn, in order.
    turns: Vec<String>,
    vms: BTreeMap<String, instances::Record>,
    /// The value of `instances` in each request whose model has been sent.
    capacities: Vec<Value>,
    /// What the model has given before, which is what a rollback may restore.
    earlier_models: Vec<Build>,
    /// The VMs that the hook has emptied.
    drained: BTreeSet<String>,
    /// The place among the published versions of the one that `latest` meant when the present turn began.
    version_at_start: usize,
    foreign_tags: BTreeSet<String>,
    /// Somebody else has changed what the model gives an instance.
    changed_externally: bool,
    was_resized: bool,
    has_had_late_write: bool,
    has_written_this_turn: bool,
    /// Writes to the set that were intended, and whose reply was never stored.
    unconfirmed_writes: usize,
    was_foreign: bool,
    /// Calls were made before this referee began to watch.
    has_unseen_past: bool,
}

pub struct Referee {
    unconfirmed: Unconfirmed,
    /// By request id.
    requests: BTreeMap<String, Value>,
    /// The request id that each message stands for.
    messages: BTreeMap<String, String>,
    stored: BTreeSet<String>,
    acknowledged: BTreeSet<String>,
    sets: BTreeMap<Target, SetHistory>,
    group: group::Record,
    /// What `latest` has meant, oldest first.
    versions: Vec<String>,
    invocations: u64,
    breaches: Vec<String>,
    /// How often each check was made, so that a test can tell that it was.
    pub checks: BTreeMap<&'static str, u32>,
    /// The size of each checkpoint, if a test has asked for that.
    pub checkpoint_sizes: Option<Vec<usize>>,
}

impl Referee {
    pub fn new(unconfirmed: Unconfirmed) -> Self {
        Self {
            unconfirmed,
            requests: BTreeMap::new(),
            messages: BTreeMap::new(),
            stored: BTreeSet::new(),
            acknowledged: BTreeSet::new(),
            sets: BTreeMap::new(),
            group: group::Record::default(),
            versions: vec!["1.0.0".to_owned()],
            invocations: 0,
            breaches: Vec::new(),
            checks: BTreeMap::new(),
            checkpoint_sizes: None,
        }
    }

    pub fn breaches(&self) -> &[String] {
        &self.breaches
    }

    pub fn breach(&mut self, promise: u8, what: impl std::fmt::Display) {
        self.breaches.push(format!("promise {promise}: {what}"));
    }

    fn count(&mut self, check: &'static str) {
        *self.checks.entry(check).or_default() += 1;
    }

    fn latest(&self) -> &str {
        self.versions.last().unwrap()
    }

    /// What the model gives, where `latest` means what it did when the run began.
    fn goal(&self, target: &Target, set: &SetTruth) -> Build {
        Build::of_model(set, &self.versions[self.sets[target].version_at_start])
    }

    fn history(&mut self, target: &Target) -> &mut SetHistory {
        self.sets.entry(target.clone()).or_default()
    }

    fn request(&self, id: &str) -> Value {
        self.requests.get(id).cloned().unwrap_or_default()
    }

    /// The requests whose `rollout` may be in force. A rollback keeps that of whichever run it undoes.
    fn rules(&self, dispatch: &Dispatch) -> Vec<Value> {
        let request = self.request(&dispatch.invocation.request_id);
        if request["action"] != "rollback" {
            return vec![request];
        }
        let earlier = self.sets[&dispatch.target].turns.iter().map(|id| self.request(id));
        earlier.filter(|request| request.get("rollout").is_some()).collect()
    }

    pub fn invocation(&mut self) -> Invocation {
        self.invocations += 1;
        Invocation { number: self.invocations, ..Invocation::default() }
    }

    /// Notes a request, and returns an id for its message.
    pub fn asked(&mut self, request: Value) -> String {
        let message_id = format!("m{}", self.messages.len() + 1);
        let request_id = request["request_id"].as_str().unwrap_or(&message_id).to_owned();
        self.messages.insert(message_id.clone(), request_id.clone());
        self.requests.entry(request_id).or_insert(request);
        message_id
    }

    /// Starts from a store that an earlier world has left.
    pub fn take_over(&mut self, target: &Target, requests: &[Value], standalone: &StandaloneTruth) {
        self.group.take_over(requests, standalone);
        for request in requests {
            let id = self.asked(request.clone());
            self.history(target).turns.extend(request.get("spec").map(|_| id));
        }
        // The last may not have had its turn yet.
        self.history(target).turns.pop();
        self.history(target).has_unseen_past = true;
    }

    pub fn acknowledged(&mut self, message_id: &str) {
        let request_id = self.messages[message_id].clone();
        if !self.stored.contains(&request_id) {
            self.breach(1, format!("{message_id} was acknowledged and is not stored"));
        }
        self.acknowledged.insert(request_id);
    }

    pub fn acknowledged_requests(&self) -> BTreeSet<String> {
        self.acknowledged.clone()
    }

    /// Checks that text which has left a worker holds no secret.
    pub fn published(&mut self, place: &str, text: &str) {
        if secrets::is_in_text(text) {
            self.breach(7, format!("a secret is in {place}: {text}"));
        }
    }

    pub fn stored(&mut self, item: &Item) {
        if secrets::is_in(&item.body) {
            self.breach(7, format!("a secret is in the item {}: {}", item.id, item.body));
        }
        self.stored.extend(item.body["record"]["request_id"].as_str().map(str::to_owned));
    }

    pub fn drained(&mut self, invocation: &Invocation, vm: &str) {
        self.history(invocation.stepping.as_ref().unwrap()).drained.insert(vm.to_owned());
    }

    pub fn intervened(&mut self, intervention: &Intervention) {
        match intervention {
            Intervention::PublishImage { version, .. } => self.versions.push(version.clone()),
            Intervention::AddTag { set, name, .. } => {
                self.history(&Target::new(set.to_lowercase())).foreign_tags.insert(name.clone());
            }
            Intervention::ChangeModel { set, patch } if patch.get("sku").is_some() => {
                let history = self.history(&Target::new(set.to_lowercase()));
                (history.changed_externally, history.was_resized) = (true, true);
            }
            Intervention::ChangeModel { set, .. } | Intervention::AddExtension { set, .. } => {
                self.history(&Target::new(set.to_lowercase())).changed_externally = true;
            }
            _ => {}
        }
    }

    pub fn committed(
        &mut self,
        invocation: &mut Invocation,
        commit: &Commit,
        azure: &mut Azure,
        now: Timestamp,
    ) {
        if secrets::is_in(&commit.body) {
            self.breach(7, format!("a secret is in a checkpoint: {}", commit.body));
        }
        commit.items.iter().for_each(|item| self.stored(item));
        if let Some(sizes) = &mut self.checkpoint_sizes {
            sizes.push(commit.body.to_string().len());
        }
        // A campaign or the drift scan can update a set's checkpoint, which is not a step of that set.
        if invocation.stepping.as_ref() != Some(&commit.target) {
            return;
        }
        let run = &commit.body["state"]["run"];
        let Some(request_id) = run["ticket"]["request_id"].as_str() else { return };
        let rows = || commit.items.iter().map(|item| &item.body["record"]);
        self.meet_own_run(&commit.target, request_id, &run["ticket"]["job"]);
        request_id.clone_into(&mut invocation.request_id);
        let had_claim = std::mem::replace(&mut invocation.has_claim, !commit.body["claim"].is_null());
        // A reply that is stored late says as little about when the write landed as one that is lost.
        let is_prompt =
            now.duration_since(std::mem::replace(&mut invocation.committed_at, now)).as_secs() < 5;
        invocation.secrets_unconfirmed = commit.body["state"]["set"]["doubts"].get(0).is_some();
        if run["phase"]["phase"] == "writing" {
            self.writing(
                invocation,
                &commit.target,
                had_claim && is_prompt && run["phase"]["watch"]["watch"] == "polling",
            );
        }
        invocation.recorded_repeat = rows().any(|row| row["event"] == "reimage_repeated");

        let newest = self.versions.len() - 1;
        let history = self.history(&commit.target);
        history.last_to_step = invocation.number;
        if history.turns.last() != Some(&invocation.request_id) {
            let is_back = history.turns.contains(&invocation.request_id);
            history.turns.push(invocation.request_id.clone());
            (history.version_at_start, history.has_written_this_turn) = (newest, false);
            if is_back {
                self.breach(5, format!("{request_id} went on after another run had started"));
            }
        }
        self.planned_on(invocation, &commit.target, &run["phase"]["turns"]);
        if is_group(&commit.target) {
            self.group_committed(invocation, &commit.body["state"], || azure.standalone(now));
        }
        let ending = rows().find(|row| row["event"] == "ended" && row["request_id"] == request_id);
        if ending.is_some() && is_group(&commit.target) {
            self.check_what_must_last(&azure.standalone(now));
        }
        if let Some(state @ ("succeeded" | "rolled_back")) = ending.and_then(|row| row["state"].as_str()) {
            if is_group(&commit.target) {
                return self.group_succeeded(invocation, &run["report"]["tally"], &azure.standalone(now));
            }
            let truth = azure.truth(now, commit.target.as_str());
            self.succeeded(invocation, state == "rolled_back", &run["report"]["tally"], truth.as_ref());
        }
    }

    pub fn dispatch(&mut self, invocation: &Invocation, kind: CallKind, request: &Request) -> Dispatch {
        let target = invocation.stepping.clone().expect("only a step writes");
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let ids = body["instanceIds"].as_array().into_iter().flatten();
        let mut named: Vec<_> = ids.map(|id| id.as_str().unwrap().to_owned()).collect();
        if kind == CallKind::ReimageVm {
            named.extend(request.url.rsplit('/').nth(1).map(str::to_owned));
        }
        self.count("writer");
        if self.history(&target).last_to_step != invocation.number {
            self.breach(5, format!("a worker sent {kind:?} after another had taken over"));
        }
        let dispatch = Dispatch { target, named, is_late: false, invocation: invocation.clone() };
        if !dispatch.named.is_empty() || is_about_instances(kind) {
            self.named(&dispatch, kind);
        }
        dispatch
    }

    pub fn landed(
        &mut self,
        dispatch: &Dispatch,
        call: &Call,
        before: Option<&SetTruth>,
        after: Option<&SetTruth>,
    ) {
        let history = self.history(&dispatch.target);
        let is_overtaken = history.last_to_step != dispatch.invocation.number;
        let is_excused = dispatch.is_late && is_overtaken;
        let is_out_of_turn = history.turns.last() != Some(&dispatch.invocation.request_id);
        if !call.accepted {
            return;
        }
        if is_excused {
            history.has_had_late_write |= !is_about_instances(call.kind);
            history.changed_externally |= history.has_had_late_write;
            self.count("late call");
        } else if is_out_of_turn && is_about_instances(call.kind) {
            self.breach(
                5,
                format!(
                    "a {:?} for {} landed in another run's turn",
                    call.kind, dispatch.invocation.request_id
                ),
            );
        }
        match (before, after) {
            (Some(before), Some(after)) if is_about_instances(call.kind) => {
                self.moved_instances(dispatch, call, before, after, is_excused);
            }
            _ if is_excused => {}
            _ => self.wrote_set(dispatch, call, before, after),
        }
    }
}

fn is_about_instances(kind: CallKind) -> bool {
    matches!(kind, CallKind::ManualUpgrade | CallKind::Reimage | CallKind::ReimageAll | CallKind::ReimageVm)
}

fn is_manual(set: &SetTruth) -> bool {
    set.model["properties"]["upgradePolicy"]["mode"].as_str().is_none_or(|mode| mode == "Manual")
}

fn is_owned(set: &SetTruth) -> bool {
    set.model["tags"].get(rollset_spec::OWNER_TAG).is_some()
}
