//! What the tests of campaigns and drift share.

use rollset_simulator::{CallKind, EventSchema, EventSource, Intervention, Replica, write_event};
use serde_json::{Value, json};

use crate::common::{Handler, Request, World, id, image, items, text, until};

/// The gallery definition, by which its campaigns go.
pub fn definition() -> String {
    image("").trim_end_matches("/versions/").to_owned()
}

/// A set of two instances that follows the image.
pub fn follower(name: &str, wave: u32) -> Request {
    Request::web().named(name).with("spec.instances", 2).with("follow_image", json!({ "wave": wave }))
}

pub fn event(resource: &str) -> Value {
    write_event(resource, EventSchema::EventGrid, EventSource::ResourceWrite, jiff::Timestamp::now())
}

impl Handler {
    pub async fn hint(&self, version: &str) {
        self.invoke("image_published", json!({ "Data": { "event": event(&image(version)) } })).await;
    }

    pub async fn tick(&self) {
        self.invoke("drift_check", json!({ "Data": { "timer": { "IsPastDue": false } } })).await;
    }
}

impl World {
    pub async fn given_all(&self, requests: &[Request]) {
        self.given(json!(requests.iter().map(|request| &request.0).collect::<Vec<_>>())).await;
    }

    pub fn publish(&self, version: &str) {
        self.publish_to(version, vec![Replica::ready("westeurope"), Replica::ready("eastus")]);
    }

    pub fn publish_to(&self, version: &str, regions: Vec<Replica>) {
        let version = version.to_owned();
        self.intervene(Intervention::PublishVersion {
            image: definition(),
            version,
            exclude_from_latest: false,
            regions,
        });
    }

    /// Sends an event about `version`, and waits until the gallery has been read and nothing has come of it.
    pub async fn hint_in_vain(&self, handler: &Handler, version: &str) {
        let before = self.history("started").await.len();
        self.forget_calls();
        handler.hint(version).await;
        until("the gallery to be read", async || {
            self.calls().iter().any(|call| call.kind == CallKind::ListImageVersions)
        })
        .await;
        // This makes the step itself, if the handler has yet to commit it.
        self.run(&["wait", &definition()]).await;
        assert_eq!((self.history("started").await.len(), self.writes()), (before, vec![]));
    }

    /// Waits until the campaign for `version` is as `is_so` says.
    pub async fn campaign(&self, version: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        until(&format!("the campaign for {version}"), async || {
            status = self.run(&["status", &definition(), "--json"]).await.json();
            status["image"].as_str().is_some_and(|has| has.eq_ignore_ascii_case(&image(version)))
                && is_so(&status)
        })
        .await;
        status
    }

    /// Waits until that campaign has stopped moving, which must be in `state`.
    pub async fn campaign_ends(&self, version: &str, state: &str) -> Value {
        let status = self.campaign(version, |status| status["run"]["state"] != "running").await;
        assert_eq!(status["run"]["state"], state, "{status:#}");
        status
    }

    /// The image versions that a set's instances run.
    #[track_caller]
    pub fn versions_of(&self, name: &str) -> Vec<String> {
        self.truth(name).instances.into_iter().map(|instance| instance.exact_version.unwrap()).collect()
    }

    /// The version in a set's model.
    #[track_caller]
    pub fn model_version(&self, name: &str) -> String {
        let model = self.truth(name).model;
        let image =
            text(&model["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"]["id"]);
        image.split_once("/versions/").unwrap().1.to_owned()
    }

    /// Has the timer fire until the set has been checked afresh, and returns the findings.
    pub async fn scheduled_check(&self, handler: &Handler, name: &str) -> Value {
        let before = self.status(name).await["drift"].take();
        let mut drift = Value::Null;
        until("the check", async || {
            handler.tick().await;
            drift = self.status(name).await["drift"].take();
            !drift.is_null() && drift["checked_at"] != before["checked_at"]
        })
        .await;
        drift
    }

    /// The rows of one set's history that tell of `event` at the timer's behest.
    pub async fn timed(&self, name: &str, event: &str) -> Vec<Value> {
        let rows = self.run(&["history", &id(name), "--json"]).await.exits(0).json();
        items(&rows).iter().filter(|row| row["source"] == "timer" && row["event"] == event).cloned().collect()
    }
}

/// The state of each set of a campaign, in the order of their waves and names.
pub fn set_states(campaign: &Value) -> Vec<&str> {
    items(&campaign["sets"]).iter().map(|set| text(&set["state"])).collect()
}
