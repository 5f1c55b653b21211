//! Whose turn it is, and under which rules, from the requests as they were sent and the history as users read it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::Target;
use serde_json::{Value, json};

use super::stages::{other_forms, over, share_of, under};
use super::verdicts::Waiver;
use super::{Referee, checks};
use crate::set::merged;

const REQUEST_ONLY: [&str; 4] = ["mode", "reimage", "max_disruption", "allow_data_loss"];

/// What a run is doing with its change.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Forward,
    RollingBack,
    /// It is halting, and takes back its write of the model.
    RestoringModel,
}

/// Each `rollout` that may be in force. There are several where a run that would have changed the policy was cut short.
#[derive(Clone, Default)]
pub struct Rules(Arc<Vec<Value>>);

impl Rules {
    pub fn any(&self, is_so: impl Fn(&Value) -> bool) -> bool {
        self.0.iter().any(is_so)
    }

    pub fn first(&self) -> &Value {
        self.0.first().unwrap_or(&Value::Null)
    }

    pub fn all(&self, is_so: impl Fn(&Value) -> bool) -> bool {
        !self.0.is_empty() && self.0.iter().all(is_so)
    }

    pub fn least<T: Ord + Default>(&self, measure: impl Fn(&Value) -> T) -> T {
        self.0.iter().map(measure).min().unwrap_or_default()
    }

    pub fn greatest(&self, measure: impl Fn(&Value) -> usize) -> usize {
        self.0.iter().map(measure).max().unwrap_or(0)
    }

    pub fn most(&self, key: &str, default: usize) -> usize {
        let count = |rules: &Value| rules[key].as_u64().map_or(default, |count| count.try_into().unwrap());
        self.0.iter().map(count).max().unwrap_or(default)
    }

    /// How many instances must go on serving.
    pub fn quorum(&self) -> usize {
        let quorum = |rules: &Value| rules.get("min_serving").map_or(0, |count| share_of(0, count));
        self.0.iter().map(quorum).min().unwrap_or(0)
    }

    /// How many of `total` instances may be down.
    pub fn budget(&self, total: usize) -> usize {
        let allowed = |rules: &Value| share_of(total, rules.get("max_unavailable").unwrap_or(&json!("20%")));
        self.0.iter().map(allowed).max().unwrap_or(1)
    }
}

/// One run's turn at a target.
#[derive(Clone, Default)]
pub struct Turn {
    pub request_id: String,
    pub request: Arc<Value>,
    pub rules: Rules,
    pub direction: Direction,
}

/// What the run has done to the instances in its present direction.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact, and all can hold at once")]
pub struct TurnProgress {
    /// How many times `approve` has been accepted.
    pub approvals: usize,
    pub was_interrupted: bool,
    /// An earlier run has left a write that may or may not have landed.
    pub inherits_doubt: bool,
    pub has_written: bool,
    /// It has found the set without the owner tag, and is to adopt it.
    pub adopts: bool,
    /// The instances that a call has been sent for.
    pub attempted: BTreeSet<String>,
    /// The instances that a call has reached since the run last halted, and that nobody has stopped since.
    pub started: BTreeSet<String>,
    /// The instances that the run has changed or created.
    pub changed: BTreeSet<String>,
    pub created: BTreeSet<String>,
    /// The instances that some listing has shown out of service, each with what `serving_starts` last was then.
    seen_down: BTreeMap<String, usize>,
    /// How many instances the run has started while they served.
    serving_starts: usize,
    /// The instances that may have been down when they were given their place.
    pub chosen_down: BTreeSet<String>,
    /// Its write has changed the data disks, which makes another model of the same build.
    pub changes_data_disks: bool,
    /// The instances that were seen with another image than the model's, and then with the model's.
    pub moved: BTreeSet<String>,
    pub lacking: BTreeSet<String>,
    /// Those that were down beforehand, on a build that had been seen to serve.
    pub sick: BTreeSet<String>,
    /// Those that were down beforehand, on a version of `latest` that Azure does not show.
    pub maybe_sick: BTreeSet<String>,
    /// In how many listings each has served since.
    pub served: BTreeMap<String, u32>,
    /// When the last call on each instance was decided on.
    pub called_at: BTreeMap<String, Timestamp>,
    /// When the run last started an instance.
    pub last_start: Option<Timestamp>,
    /// When an instance was first seen to serve with the change.
    pub proven_at: Option<Timestamp>,
}

impl TurnProgress {
    pub fn see_down(&mut self, vm: &str) {
        self.seen_down.insert(vm.to_owned(), self.serving_starts);
    }

    /// Notes the first call on an instance, and says whether it may have been down when it was given its place.
    ///
    /// One that has recovered since keeps that place, and goes before any that get theirs later. So no more serving
    /// instances than the budget holds can have been started in between.
    pub fn start(&mut self, vm: &str, is_down: bool, rules: &Rules, total: usize, extras: usize) -> bool {
        let overtakers = self.seen_down.get(vm).map(|starts| self.serving_starts - starts);
        let has_kept_place = rules.any(checks::holds_places)
            && overtakers.is_some_and(|count| count <= rules.budget(total) + extras);
        let was_down = is_down || has_kept_place;
        self.serving_starts += usize::from(!was_down);
        self.chosen_down.extend(was_down.then(|| vm.to_owned()));
        was_down
    }
}

#[derive(Default)]
pub struct Turns {
    pub current: Turn,
    pub progress: TurnProgress,
    /// When the current run started.
    pub began: Timestamp,
    /// The checks that a `resume` has passed for the current run.
    pub overridden: BTreeSet<String>,
    /// Whether the current run has at some point found no instance to ask a check about.
    pub found_none_serving: bool,
    /// Set once it has found that Azure shows as failed every VM of a group that serves.
    pub no_witness: Option<Waiver>,
    /// Whether the current run has yet to end or halt.
    pub is_open: bool,
    /// Whether somebody has cancelled the current run since it started.
    pub is_cancelled: bool,
    /// The requests that have had their turn, in order.
    pub order: Vec<String>,
    /// The rules of each, since a rollback keeps those of whichever it undoes.
    earlier_rules: Vec<Value>,
    /// What the last `apply` stored, and what each since then may have.
    applied: Vec<Value>,
    configured: serde_json::Map<String, Value>,
    /// For each request that has been accepted, the keys that have been configured since.
    configured_since: BTreeMap<String, BTreeSet<String>>,
}

pub fn keys_of(request: &Value) -> Value {
    request.get("rollout").filter(|keys| keys.is_object()).cloned().unwrap_or(json!({}))
}

fn policy_of(request: &Value) -> Value {
    let mut keys = keys_of(request);
    keys.as_object_mut().unwrap().retain(|key, _| !REQUEST_ONLY.contains(&key.as_str()));
    keys
}

impl Turns {
    fn rules_for(&self, request: &Value) -> Vec<Value> {
        let configured = Value::Object(self.configured.clone());
        let policies = match request["action"].as_str() {
            Some("rollback") if !self.earlier_rules.is_empty() => self.earlier_rules.clone(),
            None => vec![configured],
            Some(_) if self.applied.is_empty() => vec![configured],
            Some(_) => self.applied.iter().map(|applied| over(&configured, applied)).collect(),
        };
        let passed = json!({ "window": null, "require_approval": false, "is_emergency": true });
        let rules = policies.into_iter().map(|policy| over(&policy, &keys_of(request)));
        rules
            .map(|rules| if request["emergency"].is_string() { merged(rules, &passed) } else { rules })
            .collect()
    }

    fn start(&mut self, request_id: &str, request: Value) {
        let rules = self.rules_for(&request);
        let is_rollback = request["action"] == "rollback";
        if !is_rollback {
            self.earlier_rules.extend(rules.iter().cloned());
        }
        if request["action"].is_null() {
            if self.applied.is_empty() {
                self.applied.push(json!({}));
            }
            self.applied.push(self.stored_by(request_id, &request));
        }
        self.order.push(request_id.to_owned());
        (self.progress, self.is_open, self.is_cancelled) = (TurnProgress::default(), true, false);
        self.current = Turn {
            request_id: request_id.to_owned(),
            request: Arc::new(request),
            rules: Rules(Arc::new(rules)),
            direction: if is_rollback { Direction::RollingBack } else { Direction::Forward },
        };
    }

    /// What a request stores of its keys.
    fn stored_by(&self, request_id: &str, request: &Value) -> Value {
        let (mut keys, since) = (policy_of(request), self.configured_since.get(request_id));
        let is_open = |key: &str| !since.is_some_and(|since| since.contains(key));
        let newer = self.configured.iter().filter(|(key, _)| *key != "checks" && !is_open(key));
        let newer = Value::Object(newer.map(|(key, value)| (key.clone(), value.clone())).collect());
        keys.as_object_mut().unwrap().retain(|key, _| {
            key == "checks"
                || is_open(key)
                || other_forms(&newer).contains(&key.as_str())
                || newer.get(key).is_some()
        });
        keys = under(&keys, &newer);
        if let Some(checks) = keys.get_mut("checks").and_then(Value::as_array_mut) {
            checks.retain(|check| is_open(&check["name"].to_string()));
        }
        keys
    }

    fn configure(&mut self, request: &Value) {
        let (keys, unset) = (policy_of(request), request["unset"].as_array().cloned().unwrap_or_default());
        for since in self.configured_since.values_mut().filter(|_| request["action"] == "configure") {
            since.extend(keys.as_object().unwrap().keys().cloned());
            since.extend(checks::listed(&keys).iter().map(|check| check["name"].to_string()));
            since.extend(other_forms(&keys).into_iter().map(str::to_owned));
            since.extend(unset.iter().filter_map(Value::as_str).map(str::to_owned));
        }
        let mut configured = Value::Object(std::mem::take(&mut self.configured));
        for stored in self.applied.iter_mut().chain([&mut configured]) {
            stored.as_object_mut().unwrap().retain(|key, _| !unset.contains(&json!(key)));
            if let Some(checks) = stored.get_mut("checks").and_then(Value::as_array_mut) {
                checks.retain(|check| {
                    !unset.contains(&json!(format!("checks.{}", check["name"].as_str().unwrap())))
                });
            }
            *stored = under(stored, &keys);
        }
        self.configured = serde_json::from_value(over(&configured, &keys)).unwrap();
    }

    fn end(&mut self, state: &str) {
        let request = Arc::clone(&self.current.request);
        let stored = self.stored_by(&self.current.request_id, &request);
        self.is_open = false;
        match (state, request["action"].as_str()) {
            ("succeeded", None) => self.applied = vec![stored],
            ("succeeded", Some("delete" | "release")) => {
                (self.applied, self.configured) = Default::default();
                self.configured_since.values_mut().for_each(BTreeSet::clear);
            }
            ("succeeded", Some("roll")) if request.get("drift").or(request.get("follow_image")).is_some() => {
                self.configure(&json!({ "rollout": stored }));
            }
            ("halted", _) => {
                (self.progress.attempted, self.progress.started, self.progress.served) = Default::default();
                if self.current.direction == Direction::RestoringModel {
                    self.current.direction = Direction::Forward;
                }
            }
            _ => {}
        }
    }
}

impl Referee {
    /// Follows one row of a set's, a group's or a campaign's history. `newest_seen` is the version that was
    /// newest when the step that wrote the row read the gallery, if it did.
    pub(super) fn follow(&mut self, target: &Target, row: &Value, newest_seen: Option<usize>) {
        let text = |key: &str| row[key].as_str().unwrap_or_default();
        let (id, event) = (text("request_id"), text("event"));
        if target.as_str().starts_with("campaign:") {
            if event == "started" {
                let image = text("detail").rsplit(' ').next();
                let request = self.requests.get(id).cloned();
                let request = request.unwrap_or_else(|| json!({ "action": "roll", "image": image }));
                self.campaigns.insert(text("run_id").to_owned(), request);
            }
            return;
        }
        let was_approved = self.requests.values().any(|request| request["action"] == "approve");
        let (request, newest) =
            (self.request_for(target, id, text("action")), newest_seen.unwrap_or(self.versions.len() - 1));
        let history = self.history(target);
        let is_current = history.turns.current.request_id == id;
        let turns = &mut history.turns;
        let only_watched = !turns.progress.has_written && turns.progress.attempted.is_empty();
        if only_watched && matches!(event, "restoring_model" | "rolling_back") {
            history.models.proven_has_done_harm();
        }
        match (event, text("action")) {
            ("ended", "configure") if text("state") == "succeeded" => turns.configure(&request.unwrap()),
            ("accepted", "resume") => {
                let names = request.iter().map(|request| &request["override"]);
                let names =
                    names.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
                turns.overridden.extend(names.filter_map(Value::as_str).map(str::to_owned));
                turns.is_open = true;
            }
            ("accepted", "cancel") => turns.is_cancelled = true,
            ("accepted", "approve") => turns.progress.approvals += usize::from(was_approved),
            ("accepted", _) => drop(turns.configured_since.entry(id.to_owned()).or_default()),
            ("started", _) => {
                let is_back = turns.order.iter().any(|earlier| earlier == id);
                let fault = request.is_none().then(|| format!("nobody asked for {id}"));
                turns.no_witness = None;
                turns.start(id, request.unwrap_or_default());
                (turns.began, turns.found_none_serving) = (text("time").parse().unwrap(), false);
                turns.overridden.clear();
                turns.progress.inherits_doubt = history.has_unconfirmed_write;
                history.version_at_start = newest;
                history.models.run_started(history.turns.current.direction);
                self.judge(super::CONSENT, fault, None);
                self.judge(super::WRITER, is_back.then(|| format!("{id} was started twice")), None);
            }
            ("planned", _) if is_current => history.version_at_start = newest,
            ("rolling_back", _) => {
                (turns.current.direction, turns.progress) = (
                    Direction::RollingBack,
                    TurnProgress { adopts: turns.progress.adopts, ..TurnProgress::default() },
                );
                history.version_at_start = newest;
            }
            ("restoring_model", _) => turns.current.direction = Direction::RestoringModel,
            ("ended", _) if is_current => {
                turns.end(text("state"));
                history.models.run_ended(text("state") == "cancelled");
            }
            _ => {}
        }
    }

    /// A run that rollset starts by itself is given the request that a person would have sent for it. Whether it
    /// should have started is judged by `waves` for a file, and by the `campaigns` tests for followers.
    fn request_for(&self, target: &Target, id: &str, action: &str) -> Option<Value> {
        let mut parts = id.split('-');
        self.requests.get(id).cloned().or_else(|| match (parts.next()?, action) {
            ("campaign", "rollback") => Some(json!({ "action": "rollback", "by_campaign": true })),
            ("campaign", _) => {
                let run = parts.next()?;
                self.waves.request_for(run, target).unwrap_or_else(|| self.campaigns.get(run).cloned())
            }
            ("repair", _) => Some(json!({ "action": "repair" })),
            _ => None,
        })
    }
}
