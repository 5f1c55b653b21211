//! `instances`, the names by which sets are found, and the flags of `roll` that choose a version or some instances.

use rollset_simulator::Intervention;
use serde_json::{Value, json};

use crate::common::{Request, SCOPE, SUBSCRIPTION, World, id, image, items, text};

const OTHER_SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000002";

fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    items(rows).iter().map(|row| text(&row[key])).collect()
}

#[tokio::test]
async fn each_instance_has_its_version_age_and_health_with_a_server_as_without() {
    let mut world = World::new().await;
    world.given_foreign("web").await;
    let (group, marketplace) = (Request::group().without("spec.vm_os_id"), "UbuntuServer");
    world.given(group.with("spec.nb_instances", 2).with("spec.vm_os_simple", marketplace)).await;
    world.publish("2.0.0");
    world.run(&["roll", "prod/web", "--image", "2.0.0", "--instances", "web_1"]).await.exits(0);
    world.intervene(Intervention::MakeUnhealthy { set: id("web"), instance: "0".to_owned() });
    world.declare(json!({ "kind": "set_power", "set": id("web"), "instance": "2", "power": "deallocated" }));

    let (server, _) = world.serve_api().await;
    for is_remote in [false, true] {
        if is_remote {
            world.set("ROLLSET_SERVER", &server.url);
            world.set("ROLLSET_TOKEN", crate::api::TOKEN);
        }
        let rows = world.run(&["instances", "web", "--json"]).await.exits(0).json();
        assert_eq!(column(&rows, "version"), world.versions());
        assert_eq!(column(&rows, "health"), ["unhealthy", "healthy", "unknown"]);
        assert_eq!(column(&rows, "stage"), ["skipped", "done", "skipped"]);
        let table = world.run(&["instances", "web"]).await.exits(0).stdout;
        let rolled: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
        assert_eq!(
            rolled,
            ["prod/web", "1", "web000001", "-", "web", "2.0.0", "0d", "healthy", "running", "done"]
        );

        let old = world.run(&["instances", "--scope", SCOPE, "--older-than", "30d", "--json"]).await.exits(0);
        let old = old.says(&["the age of 2 instances is not known"]).json();
        assert_eq!(column(&old, "name"), ["web_0", "web_2", "db-vmLinux-0", "db-vmLinux-1"]);
        world.run(&["instances", &id("wbe")]).await.exits(2).says(&["Azure has no scale set"]);
    }
}

#[tokio::test]
async fn the_api_describes_what_commands_use_to_find_a_set_and_its_instances() {
    let world = World::new().await;
    world.given_foreign("web").await;
    let (_server, api) = world.serve_api().await;
    assert_eq!(api.get("find?name=web&resource_group=prod").await.is(200)["items"], json!([id("web")]));
    assert!(
        text(&api.get(&format!("image?target={}", id("web"))).await.is(200)["image"]).ends_with("/1.0.0")
    );
    assert_eq!(items(&api.get(&format!("inventory?scope={SCOPE}")).await.is(200)["items"]).len(), 3);
    api.get("inventory").await.refuses(400, "bad-input", &["`scope`"]);
    api.get("find?name=web").await.refuses(400, "bad-input", &["resource_group"]);
}

#[tokio::test]
async fn every_name_that_is_printed_leads_to_its_own_set() {
    let world = World::new().await;
    let other = id("web").replace(SUBSCRIPTION, OTHER_SUBSCRIPTION);
    world.put_tagged(&other, 1, &image("1.0.0"), "dr");
    world.put_tagged(&id("api"), 1, &image("1.0.0"), "prod");
    world.given_foreign("web").await;
    let first_names = async |arguments: &[&str]| -> Vec<String> {
        let table = world.run(arguments).await.exits(0).stdout;
        table.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned()).collect()
    };
    let found = async |name: &[&str]| {
        let rows = world.command(&["instances", "--json"]).args(name).run().await.exits(0).json();
        text(&rows[0]["target"]).to_lowercase()
    };

    let listed = first_names(&["list", "--scope", SCOPE]).await;
    assert_eq!(found(&[&listed[0]]).await, id("api").to_lowercase());
    assert_eq!(found(&["api", "-g", "PROD"]).await, id("api").to_lowercase());
    assert_eq!(found(&["web", "--subscription", OTHER_SUBSCRIPTION]).await, other.to_lowercase());
    world
        .run(&["roll", "prod/web"])
        .await
        .exits(2)
        .says(&["several", &format!("{OTHER_SUBSCRIPTION}/prod/web")]);
    world.run(&["roll", "api"]).await.exits(2).says(&["add `-g GROUP`"]);
    world.run(&["roll", "prod/api", "-g", "dev"]).await.exits(2).says(&["give one of them"]);
    world
        .run(&["roll", &id("api"), "--subscription", OTHER_SUBSCRIPTION])
        .await
        .exits(2)
        .says(&["give one of them"]);
    assert_eq!(world.writes(), []);

    // Once the store has met one of the two, its short name must not be printed for the other.
    world.run(&["configure", &id("web"), "--drift", "report"]).await.exits(0);
    let listed = first_names(&["list", "--scope", OTHER_SUBSCRIPTION]).await;
    assert_eq!(found(&[&listed[0]]).await, other.to_lowercase());
    world.run(&["roll", "--scope", OTHER_SUBSCRIPTION, "--image", &image("2.0.0")]).await.exits(0);
    let names = first_names(&["status"]).await;
    assert_eq!(names.len(), 3);
    for name in names {
        world.run(&["status", &name]).await.exits(0);
    }
    let history = world.run(&["history"]).await.exits(0);
    history.prints(&[&format!("{SUBSCRIPTION}/prod/web"), OTHER_SUBSCRIPTION]);
}

#[tokio::test]
async fn a_campaigns_plan_tells_a_set_that_it_takes_from_a_namesake_that_it_leaves_out() {
    let world = World::new().await;
    world.put_tagged(&id("web"), 1, &image("1.0.0"), "prod");
    world.put_tagged(&id("web").replace(SUBSCRIPTION, OTHER_SUBSCRIPTION), 1, &image("1.0.0"), "dr");
    world.settle().await;
    let scopes = [SUBSCRIPTION, OTHER_SUBSCRIPTION].map(|it| format!("/subscriptions/{it}"));
    let wave = json!({ "name": "prod", "scopes": scopes, "tags": { "env": "prod" } });
    let file = json!({ "action": "campaign", "name": "patch", "images": [image("2.0.0")], "waves": [wave] });
    world.write("patch.json", file);
    let plan = world.run(&["plan", "patch.json"]).await.exits(0);
    // Azure lists a subscription's sets with their groups in upper case.
    plan.prints(&[
        &format!("{SUBSCRIPTION}/PROD/web"),
        &format!("No wave takes: {OTHER_SUBSCRIPTION}/PROD/web"),
    ]);
}

#[tokio::test]
async fn only_the_named_instances_are_rolled_and_a_skip_fails_only_on_request() {
    let world = World::new().await;
    world.given_foreign("web").await;
    let roll =
        |more: &[&str]| world.command(&["roll", "web", "-g", "prod", "--image", "2.0.0"]).args(more).run();
    roll(&["--instances", "1,7"]).await.exits(1).prints(&["there is no instance 7"]);
    roll(&["--instances", ""]).await.exits(2).says(&["name an instance"]);
    assert_eq!(world.writes(), []);
    roll(&["--instances", "0,web000002", "--fail-on-skipped"]).await.exits(0).prints(&["instance 1 skipped"]);
    assert_eq!(world.versions(), ["2.0.0", "1.0.0", "2.0.0"]);

    world.declare(json!({ "kind": "set_power", "set": id("web"), "instance": "1", "power": "deallocated" }));
    roll(&[]).await.exits(0);
    roll(&["--fail-on-skipped"]).await.exits(1).says(&["--fail-on-skipped"]);
    world.declare(json!({ "kind": "set_power", "set": id("web"), "instance": "1", "power": "running" }));
    world.settle().await;
    roll(&["--fail-on-skipped"]).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    world.run(&["roll", "--scope", SCOPE, "--image", "2.0.0"]).await.exits(2).says(&["a bare version"]);
}
