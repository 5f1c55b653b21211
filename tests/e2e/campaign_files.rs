//! Campaigns from a file: a whole patch day, and each way in.

use std::collections::BTreeSet;

use rollset_simulator::{CallKind, Defect, Intervention, Moment, SetTruth, Settings};
use serde_json::{Value, json};

use crate::common::{Request, SUBSCRIPTION, Store, World, assert_mentions, image, items, text, until};
use crate::fleet::{set_states, two_waves};
use crate::notifications::Receivers;

const OTHER_SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000002";
const IMAGES: [&str; 3] = ["web", "api", "vault"];
const WAVES: [&str; 3] = ["dev", "staging", "prod"];
const CAMPAIGN: &str = "campaign/patch";

fn image_of(name: &str, version: &str) -> String {
    image(version).replace("/web/", &format!("/{name}/"))
}

/// Ten sets in each environment. Those of staging lie in both subscriptions.
async fn thirty_sets() -> World {
    let world = World::start(Store::Sqlite, Settings { page_size: 50, ..World::settings() }).await;
    for (number, env) in (0..30).map(|number| (number, WAVES[number / 10])) {
        let (subscription, name) =
            (if number < 15 { SUBSCRIPTION } else { OTHER_SUBSCRIPTION }, IMAGES[number % 3]);
        let id = format!(
            "/subscriptions/{subscription}/resourceGroups/{env}/providers/Microsoft.Compute/virtualMachineScaleSets/{name}{number}"
        );
        world.put_tagged(&id, 2, &image_of(name, "1.0.0"), if number == 19 { "uat" } else { env });
    }
    world.settle().await;
    world
}

fn patch_file(version: &str, receivers: &Receivers) -> String {
    let images = IMAGES.map(|name| image_of(name, version)).join(", ");
    format!(
        "action: campaign
name: patch
images: [{images}]
rollout: {{ health_timeout: 3s }}
waves:
  - {{ name: dev, scopes: [/subscriptions/{SUBSCRIPTION}], tags: {{ env: dev }}, bake: 1s }}
  - name: staging
    scopes: [/subscriptions/{SUBSCRIPTION}, /subscriptions/{OTHER_SUBSCRIPTION}]
    tags: {{ env: [staging, uat] }}
    approval: true
  - {{ name: prod, scopes: [/subscriptions/{OTHER_SUBSCRIPTION}], tags: {{ env: prod }}, max_sets: 5 }}
notify: {}
",
        receivers.keys()
    )
}

impl World {
    fn sets_of(&self, wave: &str) -> Vec<SetTruth> {
        let group = format!("/resourcegroups/{wave}/");
        let sets: Vec<_> =
            self.sets().into_iter().filter(|set| set.id.to_lowercase().contains(&group)).collect();
        assert_eq!(sets.len(), 10);
        sets
    }

    /// The versions that a wave's instances run, all of which serve.
    #[track_caller]
    fn versions_in(&self, wave: &str) -> Vec<String> {
        let instances: Vec<_> = self.sets_of(wave).into_iter().flat_map(|set| set.instances).collect();
        assert!(instances.iter().all(|it| it.serving), "{wave}: {instances:#?}");
        let versions: BTreeSet<_> = instances.into_iter().map(|it| it.exact_version.unwrap()).collect();
        versions.into_iter().collect()
    }

    /// The waves that the writes since the starting point went to, in order.
    fn waves_written(&self) -> Vec<String> {
        let mut waves: Vec<_> =
            self.writes().iter().map(|call| call.path.split('/').nth(4).unwrap().to_lowercase()).collect();
        waves.dedup();
        waves
    }
}

#[tokio::test]
async fn thirty_sets_go_through_one_file_and_back_though_the_process_is_killed_twice() {
    let (world, receivers) = (thirty_sets().await, Receivers::start().await);
    let apply = ["apply", "patch.yaml"];

    world.intervene(Intervention::BreakImage { image: image_of("api", "1.1.0"), defect: Defect::Unhealthy });
    world.write("patch.yaml", patch_file("1.1.0", &receivers));
    let plan = world.run(&["plan", "patch.yaml"]).await.exits(0);
    plan.prints(&["30 of 30 sets to roll, which erases 60 OS disks", "Wave staging: 10 sets, then approval"]);
    assert_eq!(world.writes(), []);
    world.run(&apply).await.exits(1).prints(&["halted", "wave dev failed on"]);
    world.run(&["rollback", CAMPAIGN]).await.exits(0);
    assert_eq!(world.waves_written(), ["dev"]);
    world.settle().await;
    assert_eq!(world.versions_in("dev"), ["1.0.0"]);

    world.write("patch.yaml", patch_file("1.2.0", &receivers));
    world.command(&apply).killed_in(&world.azure.trap(CallKind::Reimage, 3, Moment::AfterEffect)).await;
    world.run(&apply).await.exits(4).says(&["already here"]).prints(&["awaiting_approval"]);
    assert_eq!(WAVES.map(|wave| world.versions_in(wave)), [["1.2.0"], ["1.2.0"], ["1.0.0"]]);
    assert_eq!(world.waves_written(), ["dev", "staging"]);
    let approve = world.command(&["approve", CAMPAIGN, "--wave", "staging"]);
    approve.killed_in(&world.azure.trap(CallKind::PatchSet, 6, Moment::AfterEffect)).await;
    let done = world.run(&["wait", CAMPAIGN, "--json"]).await.exits(0).json();
    assert_eq!(
        (set_states(&done), world.versions_in("prod")),
        (vec!["succeeded"; 30], vec!["1.2.0".to_owned()])
    );
    assert_eq!(world.waves_written(), WAVES);
    for set in world.sets_of("prod") {
        assert!(set.peak_down == 1 && set.instances.iter().all(|it| it.reimages == 1), "{set:#?}");
    }

    world.forget_calls();
    world.run(&["rollback", CAMPAIGN]).await.exits(0);
    assert_eq!(world.waves_written(), ["prod", "staging", "dev"]);
    assert_eq!(WAVES.map(|wave| world.versions_in(wave)), [["1.0.0"]; 3]);

    let told = receivers.told();
    let states: Vec<_> = told.iter().map(|message| text(&message["run"]["state"])).collect();
    let (bad, good) =
        (["running", "halted", "running", "rolled_back"], ["running", "awaiting_approval", "running"]);
    assert_eq!(states, [&bad[..], &good, &["succeeded", "running", "rolled_back"]].concat());
    assert_mentions(
        text(&told[1]["text"]),
        &["campaign/patch has halted", "wave dev failed on DEV/api", "unhealthy"],
    );
    let run = text(&done["run"]["id"]);
    assert_eq!(told[5]["next"][1], format!("rollset approve '{CAMPAIGN}' --run-id {run} --wave staging"));
}

#[tokio::test]
async fn a_campaign_comes_from_the_queue_as_it_does_from_the_command_line() {
    let world = World::on(Store::Hosted).await;
    world.given_dev_and_prod().await;
    let _host = world.host(1).await;
    world.feed("submit", two_waves()).run().await.exits(0);
    world.drain().await;
    world.run(&["wait", CAMPAIGN]).await.exits(4).prints(&["awaiting_approval"]);
    assert_eq!([world.versions_of("dev"), world.versions_of("prod")], [["2.0.0"; 2], ["1.0.0"; 2]]);

    // An approval must be later than the hold, and Service Bus dates a message to the second.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    world.send("yes", json!({ "action": "approve", "target": CAMPAIGN, "wave": "dev" }));
    world.drain().await;
    world.run(&["wait", CAMPAIGN]).await.exits(0);
    assert_eq!(world.versions_of("prod"), ["2.0.0"; 2]);
}

#[tokio::test]
async fn the_api_plans_starts_and_approves_a_campaign_and_a_command_can_go_through_it() {
    let mut world = World::new().await;
    world.given_dev_and_prod().await;
    let (handler, api) = world.serve_api().await;
    let plan = api.post("plan", two_waves()).await.is(200)["items"][0].take();
    let rows =
        items(&plan["sets"]).iter().map(|it| (it["wave"].clone(), it["from"].clone(), it["to"].clone()));
    let row = |wave| (json!(wave), json!(image("1.0.0")), json!(image("2.0.0")));
    assert_eq!(
        json!(rows.collect::<Vec<_>>()).to_string().to_lowercase(),
        json!([row(0), row(1)]).to_string().to_lowercase()
    );

    api.post("requests", two_waves()).await.is(202);
    let status = async || api.get(&format!("status?target={CAMPAIGN}")).await.is(200);
    until("the hold", async || status().await["waves"][0]["state"] == "awaiting_approval").await;
    let approval = |wave: &str| json!({ "target": CAMPAIGN, "wave": wave });
    assert_mentions(
        &api.post("controls/approve", approval("prod")).await.is(409).to_string(),
        &["is at wave dev"],
    );

    world.set("ROLLSET_SERVER", &handler.url);
    world.set("ROLLSET_TOKEN", crate::api::TOKEN);
    world.feed("apply", two_waves()).run().await.exits(4).says(&["already here"]);
    world.run(&["approve", CAMPAIGN, "--wave", "dev"]).await.exits(0);
    assert_eq!(world.versions_of("prod"), ["2.0.0"; 2]);
    world.check(two_waves()).await.exits(0);
}

#[tokio::test]
async fn a_plan_writes_nothing_to_the_store() {
    let world = World::new().await;
    world.given_dev_and_prod().await;
    let requests: Value = [two_waves(), Request::web(), Request::group()].map(|it| it.0).into();
    world.check(requests).await.exits(3);
    let rows =
        |table| world.database().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0));
    assert_eq!(["checkpoints", "items"].map(rows), [Ok(0), Ok(0)]);
}
