//! Holds rollset to its ten promises, from the simulator's ground truth and the requests as they were sent.
//!
//! It reads no checkpoint, except to search it for secrets. From the history, as any user can read it, it takes
//! whose turn it is and what each run claims, which is the thing to be checked.

mod build;
mod checks;
mod gates;
mod group;
mod instances;
mod known_good;
mod listing;
mod model;
mod outcome;
mod runs;
mod secrets;
mod stages;
mod surge;
mod verdicts;
mod waves;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::{Commit, Item, Target};
use rollset_simulator::{
    Azure, Call, CallKind, Intervention, Request, SetTruth, StandaloneTruth, Unconfirmed,
};
use serde_json::Value;

pub use self::build::Build;
pub use self::group::is_group;
use self::listing::Listing;
use self::runs::{Turn, Turns};
pub use self::verdicts::assert_few_are_waived;
use self::verdicts::{Check, Verdicts, Waiver};

const STORED: Check = Check(1, "acknowledgement");
const WRITER: Check = Check(5, "writer");
const CONSENT: Check = Check(6, "consent");
const SECRET: Check = Check(7, "text");

/// One invocation of a function.
#[derive(Clone, Default)]
pub struct Invocation {
    number: u64,
    began: Timestamp,
    /// The target whose run it is advancing. An invocation that takes a request in has none.
    pub stepping: Option<Target>,
    /// The run that its last commit was working for.
    turn: Turn,
    /// Whether its last commit recorded the repeat of a reimage.
    recorded_repeat: bool,
    /// Whether it said that the run is adding extra instances.
    adds_extras: bool,
    /// How often it has sent a check's hook each body.
    hook_posts: BTreeMap<String, usize>,
    committed_at: Timestamp,
    /// Its latest listing.
    listing: Listing,
    /// The place of the newest version when it read the gallery.
    newest_seen: Option<usize>,
    /// What its run wants of a group.
    goal: Option<group::Goal>,
}

impl Invocation {
    pub fn list(&mut self, is_first_page: bool, reply: &[u8], azure: &mut Azure, now: Timestamp) {
        if is_first_page {
            self.listing = Listing::new(now);
        }
        let truth = self.stepping.as_ref().and_then(|target| azure.truth(now, target.as_str()));
        self.listing.add_page(truth, reply);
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

/// A change to the model that rollset did not make in its turn. Its waiver ends at rollset's next confirmed write and
/// full listing, and from then on covers only the instances of that listing.
#[derive(Clone, Copy)]
struct OpenWaiver {
    waiver: Waiver,
    has_written_since: bool,
}

/// What is remembered of one scale set.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact, and all can hold at once")]
struct SetHistory {
    last_to_step: u64,
    turns: Turns,
    vms: BTreeMap<String, instances::Record>,
    models: known_good::Models,
    /// The last listing that a commit followed.
    listing: Listing,
    /// The value of `instances` in each request whose model may have been sent.
    capacities: Vec<u64>,
    /// The VMs that the hook has emptied.
    drained: BTreeSet<String>,
    answers: checks::Answers,
    /// What the load balancers have reported of late: when, and the addresses that were up.
    probe_reports: Vec<(Timestamp, BTreeSet<String>)>,
    /// Whether Azure has refused to report since.
    is_probe_refused: bool,
    /// The place among the published versions of the one that `latest` meant when the present turn began.
    version_at_start: usize,
    surge: Option<surge::Surge>,
    foreign_tags: BTreeSet<String>,
    open_waiver: Option<OpenWaiver>,
    /// The last invocation that had begun when somebody else last changed the capacity.
    scaled_during: u64,
    /// A write of the whole model may or may not have landed, and none has been confirmed since.
    has_unconfirmed_write: bool,
    /// Somebody else has owned or written the model, so that rollset may know no more of it than its image.
    has_foreign_past: bool,
    /// The model has said `latest`, in a world where Azure does not show which version an instance has.
    hides_versions: bool,
    /// Calls were made before this referee began to watch.
    has_unseen_past: bool,
}

impl SetHistory {
    fn open(&mut self, waiver: Waiver) {
        self.open_waiver = Some(OpenWaiver { waiver, has_written_since: false });
        self.has_foreign_past = true;
        self.models.forget_order();
    }

    fn waiver(&self) -> Option<Waiver> {
        self.open_waiver.map(|open| open.waiver)
    }

    /// rollset goes on to the instances, or succeeds, only when it has confirmed its write and listed them all.
    fn confirm_write(&mut self, set: &SetTruth) {
        if !self.turns.progress.has_written {
            return;
        }
        self.has_unconfirmed_write &= !self.turns.current.request["action"].is_null();
        if let Some(OpenWaiver { waiver, .. }) = self.open_waiver.take_if(|open| open.has_written_since) {
            for instance in &set.instances {
                self.vms.entry(instance.vm_id.clone()).or_default().unknown_model = Some(waiver);
            }
        }
    }
}

pub struct Referee {
    unconfirmed: Unconfirmed,
    /// By request id.
    requests: BTreeMap<String, Value>,
    /// The request that each campaign gives its sets, by the campaign's run id.
    campaigns: BTreeMap<String, Value>,
    waves: waves::Waves,
    /// The request id that each message stands for.
    messages: BTreeMap<String, String>,
    stored: BTreeSet<String>,
    acknowledged: BTreeSet<String>,
    sets: BTreeMap<Target, SetHistory>,
    group: group::Record,
    /// What `latest` has meant, oldest first.
    versions: Vec<String>,
    invocations: u64,
    /// The Run Commands whose PUT a frozen worker has sent late.
    late_commands: BTreeSet<String>,
    pub verdicts: Verdicts,
    /// The size of each checkpoint, if a test has asked for that.
    pub checkpoint_sizes: Option<Vec<usize>>,
}

impl Referee {
    pub fn new(unconfirmed: Unconfirmed) -> Self {
        Self {
            unconfirmed,
            requests: BTreeMap::new(),
            campaigns: BTreeMap::new(),
            waves: waves::Waves::default(),
            messages: BTreeMap::new(),
            stored: BTreeSet::new(),
            acknowledged: BTreeSet::new(),
            sets: BTreeMap::new(),
            group: group::Record::default(),
            versions: vec!["1.0.0".to_owned()],
            invocations: 0,
            late_commands: BTreeSet::new(),
            verdicts: Verdicts::default(),
            checkpoint_sizes: None,
        }
    }

    pub fn breach(&mut self, promise: u8, what: impl std::fmt::Display) {
        self.verdicts.breaches.push(format!("promise {promise}: {what}"));
    }

    /// Counts a last run that has halted, with its reason, where a test would otherwise demand that it succeed.
    pub fn waive_for_unknown_secrets(&mut self) {
        self.judge(outcome::SUCCESS, Some(String::new()), Some(Waiver::UnknownSecrets));
    }

    fn judge(&mut self, check: Check, fault: Option<String>, waiver: Option<Waiver>) {
        self.verdicts.judge(check, fault, waiver);
    }

    /// What the model gives, where `latest` means what it did when the run began.
    fn goal(&self, target: &Target, set: &SetTruth) -> Build {
        Build::of_model(set, &self.versions[self.sets[target].version_at_start])
    }

    fn history(&mut self, target: &Target) -> &mut SetHistory {
        self.sets.entry(target.clone()).or_default()
    }

    pub fn invocation(&mut self, began: Timestamp) -> Invocation {
        self.invocations += 1;
        Invocation { number: self.invocations, began, ..Invocation::default() }
    }

    pub fn versions_listed(&self, invocation: &mut Invocation) {
        invocation.newest_seen = Some(self.versions.len() - 1);
    }

    /// Notes a request, and returns an id for its message.
    pub fn asked(&mut self, request: Value) -> String {
        let message_id = format!("m{}", self.messages.len() + 1);
        let request_id = request["request_id"].as_str().unwrap_or(&message_id).to_owned();
        self.messages.insert(message_id.clone(), request_id.clone());
        self.requests.entry(request_id).or_insert(request);
        message_id
    }

    /// Starts from a store that an earlier world has left. `rows` is its history, the campaign's first.
    pub fn take_over(&mut self, requests: &[Value], rows: &[(Target, &Value)], standalone: &StandaloneTruth) {
        for request in requests {
            self.asked(request.clone());
        }
        for (target, row) in rows {
            self.stored.extend(row["request_id"].as_str().map(str::to_owned));
            self.follow(target, row, None);
            if is_group(target) {
                self.follow_group(target, row, standalone);
            }
            let history = self.history(target);
            (history.has_unseen_past, history.turns.progress.was_interrupted) = (true, true);
        }
        self.group.take_over(standalone);
    }

    pub fn acknowledged(&mut self, message_id: &str) {
        let request_id = self.messages[message_id].clone();
        let is_lost = !self.stored.contains(&request_id);
        self.judge(STORED, is_lost.then(|| format!("{message_id} was acknowledged and is not stored")), None);
        self.acknowledged.insert(request_id);
    }

    pub fn acknowledged_requests(&self) -> BTreeSet<String> {
        self.acknowledged.clone()
    }

    /// Checks that text which has left a worker holds no secret.
    pub fn published(&mut self, place: &str, text: &str) {
        self.judge(
            SECRET,
            secrets::is_in_text(text).then(|| format!("a secret is in {place}: {text}")),
            None,
        );
    }

    pub fn stored(&mut self, item: &Item) {
        let leak =
            secrets::is_in(&item.body).then(|| format!("a secret is in the item {}: {}", item.id, item.body));
        self.judge(SECRET, leak, None);
        self.stored.extend(item.body["record"]["request_id"].as_str().map(str::to_owned));
    }

    pub fn drained(&mut self, invocation: &Invocation, vm: &str) {
        self.history(invocation.stepping.as_ref().unwrap()).drained.insert(vm.to_owned());
    }

    pub fn intervened(&mut self, intervention: &Intervention) {
        let (invocations, target) = (self.invocations, |set: &String| Target::new(set.to_lowercase()));
        match intervention {
            Intervention::PublishImage { version, .. } => self.versions.push(version.clone()),
            Intervention::AddTag { set, name, .. } => {
                self.history(&target(set)).foreign_tags.insert(name.clone());
            }
            Intervention::ChangeModel { set, .. }
            | Intervention::AddExtension { set, .. }
            | Intervention::AddBackendPool { set, .. } => {
                self.history(&target(set)).open(Waiver::ForeignChange);
            }
            Intervention::Autoscale { set, .. } | Intervention::DeleteInstance { set, .. } => {
                self.history(&target(set)).scaled_during = invocations;
            }
            _ => {}
        }
    }

    /// `invocation` is absent for a commit that the test itself has caused.
    pub fn committed(
        &mut self,
        invocation: Option<&mut Invocation>,
        commit: &Commit,
        azure: &mut Azure,
        now: Timestamp,
    ) {
        let (target, body) = (&commit.target, &commit.body);
        self.judge(
            SECRET,
            secrets::is_in(body).then(|| format!("a secret is in a checkpoint: {body}")),
            None,
        );
        commit.items.iter().for_each(|item| self.stored(item));
        if let Some(sizes) = &mut self.checkpoint_sizes {
            sizes.push(body.to_string().len());
        }
        // A campaign, the drift scan or a request can update a set's checkpoint, which is not a step of that set.
        let mut step =
            invocation.filter(|it| it.stepping.as_ref() == Some(target) && target.as_str().starts_with('/'));
        let rows =
            || commit.items.iter().filter(|item| item.id.starts_with("history-")).map(|item| &item.body);
        rows().for_each(|item| self.follow_waves(target, &item["record"], azure, now));
        let is_end = |row: &Value| row["event"] == "ended";
        for row in rows().map(|item| &item["record"]).filter(|row| step.is_none() || !is_end(row)) {
            self.follow(target, row, step.as_ref().and_then(|step| step.newest_seen));
            if is_group(target) && row["event"] == "planned" {
                self.follow_group(target, row, &azure.standalone(now));
            }
        }
        let Some(invocation) = step.as_mut() else { return };
        let history = self.history(target);
        history.last_to_step = invocation.number;
        history.surge.iter_mut().for_each(|surge| surge.committed_by(invocation.number));
        (invocation.turn, invocation.committed_at) = (history.turns.current.clone(), now);
        invocation.recorded_repeat = rows().any(|item| item["record"]["event"] == "reimage_repeated");
        if is_group(target) {
            self.group_stepped(invocation, || azure.standalone(now));
        } else {
            self.listed(invocation, target);
        }
        let surges = rows().map(|item| &item["record"]).filter(|row| row["event"] == "surge");
        let mut added = surges.filter_map(|row| {
            row["detail"].as_str()?.strip_prefix("adding ")?.split(' ').next()?.parse().ok()
        });
        invocation.adds_extras = added.next().map(|count| self.announced_surge(target, count)).is_some();
        for item in rows().filter(|item| is_end(&item["record"])) {
            let claim = &item["notice"]["run"];
            if claim["request_id"] != *invocation.turn.request_id {
                // The run never started.
            } else if is_group(target) {
                self.group_ended(invocation, claim, &azure.standalone(now));
            } else {
                let truth = azure.truth(now, target.as_str());
                self.ended(invocation, claim, truth.as_ref());
                self.judge_leftovers(target, claim, truth.as_ref());
            }
            self.follow(target, &item["record"], None);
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
        let is_overtaken = self.history(&target).last_to_step != invocation.number;
        self.judge(
            WRITER,
            is_overtaken.then(|| format!("a worker sent {kind:?} after another had taken over")),
            None,
        );
        self.judge_wave(&target, &invocation.turn);
        let dispatch = Dispatch { target, named, is_late: false, invocation: invocation.clone() };
        let is_of_surge = self.sets[&dispatch.target].surge.is_some()
            && body.as_object().is_some_and(|it| it.keys().eq(["sku"]))
            && invocation.turn.request["spec"]["instances"] != body["sku"]["capacity"];
        if kind == CallKind::DeleteInstances {
            self.deleting_extras(&dispatch);
        } else if !dispatch.named.is_empty() || is_about_instances(kind) {
            self.named(&dispatch, kind);
        } else if !is_group(&dispatch.target)
            && !is_of_surge
            && !matches!(kind, CallKind::PutRunCommand | CallKind::DeleteRunCommand)
        {
            self.history(&dispatch.target).may_have_written();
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
        if !call.accepted {
            return;
        }
        let (history, id) = (self.history(&dispatch.target), &dispatch.invocation.turn.request_id);
        let is_excused = dispatch.is_late && history.last_to_step != dispatch.invocation.number;
        let is_out_of_turn = history.turns.current.request_id != *id && is_about_instances(call.kind);
        if is_excused && !is_about_instances(call.kind) && call.kind != CallKind::DeleteInstances {
            history.open(Waiver::LateCall);
        }
        let fault =
            (is_excused || is_out_of_turn).then(|| format!("a {:?} for {id} landed out of turn", call.kind));
        self.judge(WRITER, fault, Waiver::LateCall.when(is_excused));
        match (before, after) {
            (Some(before), Some(after)) if is_about_instances(call.kind) => {
                self.moved_instances(dispatch, call, before, after, is_excused);
            }
            (Some(before), Some(after)) if call.kind == CallKind::DeleteInstances => {
                self.deleted_extras(&dispatch.target, before, after);
            }
            (Some(before), Some(after)) if dispatch.invocation.adds_extras => {
                self.added_extras(dispatch, before, after, is_excused);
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

fn is_flexible(set: &SetTruth) -> bool {
    set.model["properties"]["orchestrationMode"] == "Flexible"
}

fn is_owned(set: &SetTruth) -> bool {
    set.model["tags"].get(rollset_spec::OWNER_TAG).is_some()
}

/// Whether the set is in the pool that the tests' load balancer or gateway probes.
fn is_probed(set: &SetTruth) -> bool {
    let nics =
        &set.model["properties"]["virtualMachineProfile"]["networkProfile"]["networkInterfaceConfigurations"];
    let pools = ["loadBalancerBackendAddressPools", "applicationGatewayBackendAddressPools"]
        .map(|key| &nics[0]["properties"]["ipConfigurations"][0]["properties"][key]);
    let mut ids =
        pools.into_iter().filter_map(Value::as_array).flatten().filter_map(|pool| pool["id"].as_str());
    ids.any(|id| id.to_lowercase().ends_with("/front/backendaddresspools/web"))
}

fn reports_health(set: &SetTruth) -> bool {
    let extensions =
        set.model["properties"]["virtualMachineProfile"]["extensionProfile"]["extensions"].as_array();
    let mut types =
        extensions.into_iter().flatten().filter_map(|extension| extension["properties"]["type"].as_str());
    types.any(|name| name.starts_with("ApplicationHealth"))
        || set.model["properties"]["virtualMachineProfile"]["networkProfile"]["healthProbe"].is_object()
        || is_probed(set)
}
