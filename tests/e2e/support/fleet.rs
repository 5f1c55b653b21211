//! Helpers for the tests of campaigns, images and drift.

use rollset_simulator::{CallKind, EventSchema, EventSource, Moment, Trap, write_event};
use serde_json::{Value, json};

use crate::common::{Handler, Request, SCOPE, World, definition, id, image, items, patiently, text, until};

/// A set of two instances that follows the image.
pub fn follower(name: &str, wave: u32) -> Request {
    Request::web().named(name).with("spec.instances", 2).with("follow_image", json!({ "wave": wave }))
}

/// A campaign that takes the sets tagged `dev` to version 2.0.0, and after an approval those tagged `prod`.
pub fn two_waves() -> Request {
    let wave =
        |name| json!({ "name": name, "scopes": [SCOPE], "tags": { "env": name }, "approval": name == "dev" });
    let waves = ["dev", "prod"].map(wave);
    Request(json!({ "action": "campaign", "name": "patch", "images": [image("2.0.0")], "waves": waves }))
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
    /// Makes the sets of [`two_waves`], each with its wave's name.
    pub async fn given_dev_and_prod(&self) {
        for name in ["dev", "prod"] {
            self.put_tagged(&id(name), 2, &image("1.0.0"), name);
        }
        self.settle().await;
    }

    pub async fn given_all(&self, requests: &[Request]) {
        self.given(json!(requests.iter().map(|request| &request.0).collect::<Vec<_>>())).await;
    }

    /// A world in which the sets `first` and `second` follow the image in that order, and its handler.
    pub async fn with_two_waves(first: impl FnOnce(Request) -> Request) -> (Self, Handler) {
        let world = Self::new().await;
        world.given_all(&[first(follower("first", 0)), follower("second", 1)]).await;
        let handler = world.serve().await;
        (world, handler)
    }

    /// Publishes a version, and tells the handler of it.
    pub async fn announce(&self, handler: &Handler, version: &str) {
        self.publish(version);
        handler.hint(version).await;
    }

    /// The same, holding its campaign as Azure accepts the first canary's reimage.
    pub async fn announce_and_hold(&self, handler: &Handler, version: &str) -> Trap {
        let trap = self.azure.trap(CallKind::Reimage, 0, Moment::AfterEffect);
        self.announce(handler, version).await;
        patiently("the canary's reimage", trap.sprung()).await;
        trap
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
