//! What a test does to a whole fleet: publish images, fire the drift timer, and look at campaigns.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use rollset_compute::{CampaignPlan, CampaignStatus, Drift, ScopeRoll};
use rollset_engine::{Commit, Item, Store, Target};
use rollset_simulator::{Intervention, Replica};
use rollset_spec::{Action, AnyRequest, Origin};
use serde_json::{Value, json};

use super::operator::{by_hand, read};
use super::{World, host};
use crate::set::{self, Set};

impl World {
    /// Adds a version to the gallery. Event Grid delivers each of its events this many times.
    pub fn publish(&self, version: u32, regions: Vec<Replica>, deliveries: usize) {
        self.intervene(Intervention::PublishVersion {
            image: set::image_definition(),
            version: format!("1.{version}.0"),
            exclude_from_latest: false,
            regions,
        });
        let events = self.state().azure.take_events();
        for event in events.iter().flat_map(|event| std::iter::repeat_n(event, deliveries)) {
            host::announce(&self.shared, event);
        }
        self.wait(Duration::from_secs(1));
    }

    /// Starts a campaign over the subscription, from a body as the API takes it.
    pub fn start_campaign(&self, body: &Value) {
        let mut each = set::merged(Set::new(set::Kind::Uniform, 0).ask("roll"), body);
        let [tags, change_image] =
            ["tags", "change_image"].map(|key| each.as_object_mut().unwrap().remove(key));
        let tags: Vec<String> = serde_json::from_value(tags.unwrap_or(json!([]))).unwrap();
        let tags = tags.iter().map(|tag| tag.split_once('=').unwrap());
        let Action::Roll { image, rollout, waivers, .. } = read(&each).action else { unreachable!() };
        let roll = ScopeRoll {
            scope: set::SUBSCRIPTION.parse().unwrap(),
            tags: tags.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            image,
            changes_image: change_image.is_some(),
            rollout: *rollout,
            waivers,
            note: None,
        };
        let meta = by_hand(&self.state().referee.asked(each));
        self.runtime.block_on(self.console.rollset.start_campaign(&roll, &meta)).unwrap();
    }

    pub fn run_campaign(&self, body: &Value) -> CampaignStatus {
        self.start_campaign(body);
        self.settle();
        self.campaign().unwrap()
    }

    /// Fires the timer of `drift_check`.
    pub fn tick(&self) {
        host::tick(&self.shared);
        self.wait(Duration::from_secs(1));
    }

    /// Puts this many other sets ahead of `set` in the index, as if they had been applied with its spec.
    pub fn pad_index(&self, set: &Set, others: usize) {
        let common = Target::new("rollset");
        let entries = self.snapshot(set).common_items.into_iter();
        for (id, body) in entries.filter(|(_, body)| body.to_string().contains(&set.id())) {
            let (kind, _hash) = id.rsplit_once('-').unwrap();
            for number in 0..others {
                let item = Item { id: format!("{kind}-{number:016}"), body: renamed(&body, set, number) };
                self.shared.store.insert(&common, &item).now_or_never().unwrap().unwrap();
            }
        }
    }

    /// Gives the sets of [`Self::pad_index`] the drift and image settings that `set` has.
    pub fn copy_automation(&self, set: &Set, others: usize) {
        let checkpoint = self.snapshot(set).checkpoint;
        for number in 0..others {
            let target = Target::new(format!("{}{number}", set.id().to_lowercase()));
            let body = renamed(&checkpoint, set, number);
            let commit = Commit { target, replaces: None, body, due: None, items: Vec::new() };
            self.shared.store.commit(&commit).now_or_never().unwrap().unwrap();
        }
    }

    pub fn campaign(&self) -> Option<CampaignStatus> {
        let id = set::image_definition().parse().unwrap();
        self.runtime.block_on(self.console.rollset.campaign(&id)).unwrap()
    }

    /// The campaign of this name.
    pub fn named(&self, name: &str) -> Option<CampaignStatus> {
        let id = format!("campaign/{name}").parse().unwrap();
        self.runtime.block_on(self.console.rollset.campaign(&id)).unwrap()
    }

    #[track_caller]
    pub fn plan_campaign(&self, file: &Value) -> CampaignPlan {
        let requests = rollset_spec::read_all(file.to_string().as_bytes(), Origin::Message).unwrap();
        let [AnyRequest::Campaign(request)] = &requests[..] else { panic!("{file} is no campaign") };
        let plan =
            self.runtime.block_on(self.console.rollset.plan_campaign(request, &by_hand("plan"))).unwrap();
        self.state().referee.published("a plan", &json!(plan).to_string());
        plan
    }

    /// The `run.state` of each message that a receiver has taken, without repeats.
    pub fn told(&self, receiver: &str) -> Vec<String> {
        let (messages, mut seen) = (self.state().hooks.messages.clone(), BTreeSet::new());
        let new = messages.into_iter().filter(|it| it.receiver == receiver && seen.insert(it.id.clone()));
        new.map(|it| it.body["run"]["state"].as_str().unwrap().to_owned()).collect()
    }

    /// The details of its rows, a line each.
    pub fn campaign_history(&self) -> String {
        let id = set::image_definition().parse().unwrap();
        let rows = self.history_of(Some(id));
        rows.into_iter().filter_map(|row| row.detail).collect::<Vec<_>>().join("\n")
    }

    /// What the last scheduled check found.
    pub fn drift(&self, set: &Set) -> Option<Drift> {
        self.runtime.block_on(self.console.rollset.status(&set.id().parse().unwrap())).unwrap()?.drift
    }
}

fn renamed(document: &Value, set: &Set, number: usize) -> Value {
    serde_json::from_str(&document.to_string().replace(&set.id(), &format!("{}{number}", set.id()))).unwrap()
}
