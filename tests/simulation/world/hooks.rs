//! The user's own services: the drain hook, the hooks and pages of checks, and the notification endpoint.
//!
//! A check's hook or page tells the truth about the instances, unless a test has told it otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use rollset_compute::{HookReply, HookRequest, Webhooks};
use rollset_engine::Target;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::chaos::Trouble;
use super::process::Process;
use super::{WorldState, host};
use crate::referee::is_group;

/// How long a notification to a dead endpoint takes to fail.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The same for a check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NotifyEndpoint {
    #[default]
    None,
    Up,
    Down,
}

#[derive(Default)]
pub struct Hooks {
    /// The instances that never empty, or for which a check's hook says "not yet" for ever.
    pub stuck: BTreeSet<String>,
    /// The instances for which a check's hook never answers. An empty id stands for the run as a whole.
    pub silent: BTreeSet<String>,
    /// The instances that ask to go last, and that give way once they are.
    pub leaders: BTreeSet<String>,
    /// How long a check's hook takes over each answer.
    pub latency: Duration,
    pub first_asked: BTreeMap<String, Timestamp>,
    /// Each body that a check's hook has been sent.
    pub posts: Vec<Value>,
    pub endpoint: NotifyEndpoint,
    pub notifications: Vec<Value>,
    /// What every receiver of a `notify` answers, if not 200.
    pub receiver_status: Option<u16>,
    /// The messages that those receivers have taken.
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug)]
pub struct Message {
    /// The last part of the receiver's URL.
    pub receiver: String,
    pub id: String,
    pub body: Value,
}

/// What is so of one instance or VM.
struct Guest {
    /// As a hook is told it.
    vm: String,
    address: String,
    serves: bool,
    is_degraded: bool,
}

impl WorldState {
    fn guests(&mut self, target: &Target, now: Timestamp) -> Vec<Guest> {
        if is_group(target) {
            let guest = |it: rollset_simulator::VmTruth| Guest {
                vm: it.name.to_lowercase(),
                address: it.private_address.unwrap_or_default(),
                serves: it.serving,
                is_degraded: it.degraded,
            };
            return self.azure.standalone(now).vms.into_iter().map(guest).collect();
        }
        let guest = |it: rollset_simulator::InstanceTruth| Guest {
            vm: it.vm_id,
            address: it.private_address,
            serves: it.serving,
            is_degraded: it.degraded,
        };
        let sets = if target.as_str().starts_with("campaign:") {
            self.azure.truths(now)
        } else {
            self.azure.truth(now, target.as_str()).into_iter().collect()
        };
        sets.into_iter().flat_map(|set| set.instances).map(guest).collect()
    }
}

fn reply(status: u16) -> HookReply {
    HookReply { status, body: String::new() }
}

impl Process {
    async fn drain(&self, body: &Value) -> Result<HookReply, String> {
        let [id, vm] = ["id", "vm_id"].map(|key| body["instance"][key].as_str().unwrap());
        {
            let state = &mut *self.state();
            state.hooks.first_asked.entry(id.to_owned()).or_insert(self.shared.now());
            if state.hooks.stuck.contains(id) {
                return Ok(reply(202));
            }
            host::with_invocation(|invocation| state.referee.drained(invocation, vm));
        }
        if self.stepped(format!("drains {id}"), 1).await {
            Err("no reply".to_owned())
        } else {
            Ok(reply(200))
        }
    }

    async fn judge(&self, target: &Target, request: &HookRequest, body: &Value) -> Result<HookReply, String> {
        let (id, vm) =
            (body["instance"]["id"].as_str().unwrap_or_default(), body["instance"]["vm_id"].as_str());
        let (name, when) = (body["check"].as_str().unwrap(), body["when"].as_str().unwrap());
        self.state().hooks.posts.push(body.clone());
        host::with_invocation(|invocation| self.state().referee.hook_asked(invocation, body));
        if self.state().hooks.silent.contains(id) {
            tokio::time::sleep(CHECK_TIMEOUT).await;
            return Err("timed out".to_owned());
        }
        let latency = self.state().hooks.latency;
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        {
            let (now, state) = (self.shared.now(), &mut *self.state());
            let is_concerned = |it: &Guest| !when.starts_with("before") && vm.is_none_or(|vm| vm == it.vm);
            if state.hooks.stuck.contains(id) {
                return Ok(reply(202));
            } else if state.hooks.leaders.contains(id) && body["is_last"] == false {
                return Ok(reply(409));
            } else if state.guests(target, now).iter().any(|it| it.is_degraded && is_concerned(it)) {
                // As a careless hook would, it quotes what it was sent.
                let headers: Vec<_> =
                    request.headers.iter().map(|(_, value)| value.expose_secret()).collect();
                let body = format!("\u{1b}[31mit serves errors\u{1b}[0m\n{} {}", request.url, headers[0]);
                return Ok(HookReply { status: 422, body });
            }
            state.referee.answered(target, name, vm, now);
        }
        if self.stepped(format!("passes {name} {when} {id}"), 1).await {
            Err("no reply".to_owned())
        } else {
            Ok(reply(200))
        }
    }

    async fn receive(&self, request: &HookRequest, body: &Value) -> Result<HookReply, String> {
        let (latency, status) = {
            let hooks = &self.state().hooks;
            (hooks.latency, hooks.receiver_status)
        };
        tokio::time::sleep(latency).await;
        if let Some(status) = status {
            return Ok(reply(status));
        }
        let (_, id) = request.headers.iter().find(|(name, _)| name == "webhook-id").unwrap();
        let (receiver, id) =
            (request.url.path().rsplit('/').next().unwrap().to_owned(), id.expose_secret().to_owned());
        self.state().hooks.messages.push(Message { receiver, id: id.clone(), body: body.clone() });
        if self.stepped(format!("sends the message {id}"), 1).await {
            Err("no reply".to_owned())
        } else {
            Ok(reply(200))
        }
    }

    /// An instance's own page, whose path is its check's name.
    fn page(&self, target: &Target, request: &HookRequest) -> Result<HookReply, String> {
        let (now, state) = (self.shared.now(), &mut *self.state());
        let guest =
            state.guests(target, now).into_iter().find(|it| request.url.host_str() == Some(&it.address));
        let guest = guest.filter(|it| it.serves).ok_or("connection refused")?;
        if guest.is_degraded {
            return Ok(reply(500));
        }
        state.referee.answered(target, &request.url.path()[1..], Some(&guest.vm), now);
        Ok(HookReply { status: 200, body: "ready".to_owned() })
    }
}

#[async_trait]
impl Webhooks for Process {
    async fn call(&self, request: &HookRequest) -> Result<HookReply, String> {
        self.travel(200, 1).await;
        let target = host::with_invocation(|invocation| invocation.stepping.clone()).flatten().unwrap();
        let Some(body) = &request.body else {
            return if self.strikes(Trouble::HookError) {
                Err("no reply".to_owned())
            } else {
                self.page(&target, request)
            };
        };
        if self.strikes(Trouble::HookError) {
            return Ok(reply(503));
        }
        self.state().referee.published("a hook's request", body);
        let body = &serde_json::from_str(body).unwrap();
        if request.url.path() == "/drain" {
            self.drain(body).await
        } else if request.url.path().starts_with("/notify/") {
            self.receive(request, body).await
        } else {
            self.judge(&target, request, body).await
        }
    }

    fn has_notify_url(&self) -> bool {
        self.state().hooks.endpoint != NotifyEndpoint::None
    }

    async fn notify(&self, status: &Value) -> Result<(), String> {
        self.travel(200, 1).await;
        if self.state().hooks.endpoint == NotifyEndpoint::Down || self.strikes(Trouble::HookError) {
            tokio::time::sleep(TIMEOUT).await;
            return Err("no reply".to_owned());
        }
        self.state().referee.published("a notification", &status.to_string());
        self.state().hooks.notifications.push(status.clone());
        let is_lost = self.stepped(format!("notifies of {}", status["run"]["state"]), 1).await;
        if is_lost { Err("no reply".to_owned()) } else { Ok(()) }
    }
}
