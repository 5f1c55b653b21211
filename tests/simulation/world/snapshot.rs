//! Stopping a world, and starting another where it left off.

use std::collections::BTreeMap;

use futures::FutureExt;
use jiff::Timestamp;
use rollset_engine::{Commit, Item, Store, Target};
use rollset_simulator::{Audience, Message, Request};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::process::ENDPOINT;
use super::{Setup, World};
use crate::set::Set;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    time: Timestamp,
    pub checkpoint: Value,
    pub items: BTreeMap<String, Value>,
    pub common_items: BTreeMap<String, Value>,
    /// The checkpoints of the campaign and of the drift scan, by target.
    pub others: BTreeMap<String, Other>,
    /// The last wake-up that was sent.
    pub wake_up: Value,
    pub requests: Vec<Value>,
    /// What Azure had taken. Taking it again brings another Azure to the same state.
    writes: Vec<Write>,
    /// The names that Azure made up, which a later simulator may make up differently.
    names: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Other {
    pub checkpoint: Value,
    pub items: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Write {
    time: Timestamp,
    method: String,
    path: String,
    body: Value,
}

/// What requests are about: a scale set, or a group of plain VMs.
pub trait TestTarget {
    fn id(&self) -> String;

    /// The names that Azure has made up for its parts.
    fn names(&self, world: &World) -> Vec<String>;

    /// The world in which it is stored, and in which it is restored.
    fn setup(&self) -> Setup {
        Setup::default()
    }
}

impl TestTarget for Set {
    fn id(&self) -> String {
        Set::id(self)
    }

    fn names(&self, world: &World) -> Vec<String> {
        let truth = world.truth(self);
        let of_instances =
            truth.instances.into_iter().flat_map(|instance| [instance.vm_id, instance.disk_name]);
        of_instances.chain([truth.unique_id]).collect()
    }
}

fn targets(set: &impl TestTarget) -> [Target; 2] {
    [Target::new(set.id().to_lowercase()), Target::new("rollset")]
}

impl World {
    pub fn snapshot(&self, set: &impl TestTarget) -> Snapshot {
        let (store, names) = (&self.shared.store, set.names(self));
        let items_of = |target: &Target| {
            let items = store.items(Some(target), "").now_or_never().unwrap().unwrap();
            items.into_iter().map(|item| (item.id, item.body)).collect()
        };
        let [items, common_items] = targets(set).each_ref().map(items_of);
        let checkpoints = store.checkpoints().now_or_never().unwrap().unwrap().into_iter();
        let others = checkpoints.filter(|(target, _)| !targets(set).contains(target));
        let others = others
            .map(|(target, checkpoint)| (target.to_string(), Other { checkpoint, items: items_of(&target) }));
        let state = self.state();
        let writes = state.azure.calls().iter().filter(|call| call.kind.is_write() && call.accepted);
        let bodies = |queue: &'static str| {
            let messages = state.broker.sent().iter().filter(move |sent| sent.queue == queue);
            messages.map(|sent| serde_json::from_slice(&sent.message.body).unwrap_or_default())
        };
        Snapshot {
            time: self.now(),
            checkpoint: store.load(&targets(set)[0]).now_or_never().unwrap().unwrap().unwrap().body,
            items,
            common_items,
            others: others.collect(),
            wake_up: bodies("steps").next_back().unwrap(),
            requests: bodies("deployments").collect(),
            writes: writes
                .map(|call| Write {
                    time: call.time,
                    method: call.method.clone(),
                    path: call.path.clone(),
                    body: call.body.clone().unwrap_or_default(),
                })
                .collect(),
            names,
        }
    }

    pub fn restore(snapshot: &Snapshot, set: &impl TestTarget) -> Self {
        let world = Self::new(Setup { start: snapshot.time, worker_prefix: "later", ..set.setup() });
        for Write { time, method, path, body } in &snapshot.writes {
            let azure = &mut world.state().azure;
            let request =
                Request::new(method, format!("{ENDPOINT}{path}?api-version=2025-04-01")).with_json(body);
            let request = request.with_bearer(&azure.issue_token(*time, Audience::Arm).secret);
            assert!(azure.handle(*time, &request).into_response().unwrap().status < 300);
        }
        let names = set.names(&world);
        let renamed = |document: &Value| -> Value {
            let pairs = snapshot.names.iter().zip(&names);
            serde_json::from_str(&pairs.fold(document.to_string(), |text, (old, new)| text.replace(old, new)))
                .unwrap()
        };

        let (store, [target, common]) = (&world.shared.store, targets(set));
        let others = snapshot.others.iter();
        let others = others.map(|(target, it)| (Target::new(target), Some(&it.checkpoint), &it.items));
        let own = (target.clone(), Some(&snapshot.checkpoint), &snapshot.items);
        for (target, checkpoint, items) in others.chain([own, (common, None, &snapshot.common_items)]) {
            for (id, body) in items {
                let item = Item { id: id.clone(), body: renamed(body) };
                store.insert(&target, &item).now_or_never().unwrap().unwrap();
            }
            let Some(body) = checkpoint.map(renamed) else { continue };
            let due = body["wake"]["at"].as_str().map(|at| at.parse().unwrap());
            let commit = Commit { target: target.clone(), replaces: None, body, due, items: Vec::new() };
            store.commit(&commit).now_or_never().unwrap().unwrap();
            world.state().due.insert(target, due);
        }
        let standalone = world.state().azure.standalone(snapshot.time);
        let histories = snapshot.others.iter().map(|(target, other)| (Target::new(target), &other.items));
        let rows = histories.chain([(target, &snapshot.items)]).flat_map(|(target, items)| {
            let rows = items.iter().filter(|(id, _)| id.starts_with("history-"));
            rows.map(move |(_, item)| (target.clone(), &item["record"]))
        });
        world.state().referee.take_over(&snapshot.requests, &rows.collect::<Vec<_>>(), &standalone);
        world.shared.post("steps", Message::new(snapshot.wake_up.to_string()));
        world
    }
}
