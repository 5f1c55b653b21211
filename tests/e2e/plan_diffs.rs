//! `plan` reports real changes, and ignores Azure's defaults, casing and ordering.

use rollset_simulator::{CallKind, Intervention, Moment, Noise, Settings};
use serde_json::{Value, json};

use crate::common::{Request, SCOPE, Store, World, id, items, text};

async fn noisy(noise: Noise) -> World {
    World::start(Store::Sqlite, Settings { noise, ..World::settings() }).await
}

/// Neither `plan` nor `apply` finds anything to do.
async fn assert_unchanged(world: &World, request: &Request) {
    world.forget_calls();
    let plan = world.check(request).await.exits(0).json();
    assert_eq!((&plan["kind"], &plan["changes"]), (&json!("unchanged"), &json!([])));
    world.apply(request).await.exits(0);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_plan_shows_old_and_new_with_the_disruption_and_the_instances_touched() {
    let world = World::new().await;
    let plan = async |request: &Request, flags: &[&str]| {
        world.command(&["plan", "-"]).args(flags).stdin(request).run().await
    };
    plan(&Request::web(), &[]).await.exits(0).prints(&["will be created", "+ sku"]);
    plan(&Request::web(), &["--check"]).await.exits(3);
    assert_eq!(world.writes(), []);
    world.given(Request::web()).await;
    plan(&Request::web(), &["--check"]).await.exits(0).prints(&["No changes"]);

    let changed =
        Request::web().image("2.0.0").with("spec.sku", "Standard_D4s_v5").with("spec.tags.team", "blue");
    let shown = plan(&changed, &[]).await.exits(0).prints(&["3 to reimage"]).stdout;
    for parts in [
        ["~ sku", "Standard_D2s_v5", "->", "Standard_D4s_v5", "# update"].as_slice(),
        &["~ source_image_id", "1.0.0", "->", "2.0.0", "# reimage"],
        &["+ tags", "team", "blue"],
    ] {
        assert!(
            shown.lines().any(|line| parts.iter().all(|part| line.contains(part))),
            "{parts:?} in\n{shown}"
        );
    }
    plan(&changed, &["--check"]).await.exits(3);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn autoscaled_capacity_survives_even_when_it_moves_between_read_and_write() {
    let world = World::start(Store::Sqlite, Settings { page_size: 50, ..World::settings() }).await;
    let request = Request::web().with("rollout", json!({ "max_unavailable": "50%", "canary": 0 }));
    world.given(&request).await;
    world.intervene(Intervention::Autoscale { set: id("web"), capacity: 40 });
    world.settle().await;

    let request = request.image("2.0.0");
    let trap = world.azure.trap(CallKind::PatchSet, 0, Moment::BeforeEffect);
    let mut apply = world.feed("apply", &request).spawn();
    apply.reach(&trap).await;
    world.intervene(Intervention::Autoscale { set: id("web"), capacity: 45 });
    trap.release();
    apply.end().await.exits(0);

    assert_eq!(world.versions(), ["2.0.0"; 45]);
    for body in world.writes().into_iter().filter_map(|call| call.body) {
        assert_eq!(body.pointer("/sku/capacity"), None, "{body:#}");
    }
    assert_unchanged(&world, &request).await;

    world.apply(request.clone().with("spec.instances", 4)).await.exits(0);
    assert_eq!(world.truth("web").instances.len(), 45, "raising the count never lowers the capacity");
    let fewer = request.with("spec.instances", 2);
    world.apply(&fewer).await.exits(1).prints(&["deletes 43 instances", "allow_data_loss"]);
    world.feed("apply", &fewer).args(&["--allow-data-loss"]).run().await.exits(0);
    assert_eq!(world.truth("web").instances.len(), 2);
}

#[tokio::test]
async fn letter_case_in_ids_makes_neither_a_change_nor_a_second_target() {
    let world = noisy(Noise { change_case: true, ..Noise::default() }).await;
    world.given(Request::web()).await;
    assert_unchanged(&world, &Request::web()).await;
    let shouted = Request::web().to_string().replace("/prod/", "/PROD/").replace("\"prod\"", "\"PROD\"");
    assert_unchanged(&world, &Request(serde_json::from_str(&shouted).unwrap())).await;

    assert_eq!(items(&world.run(&["status", "--json"]).await.json()).len(), 1);
    let status = world.run(&["status", &id("web").to_uppercase(), "--json"]).await.exits(0).json();
    assert_eq!(status, world.status("web").await);
}

#[tokio::test]
async fn the_order_of_extensions_zones_pools_and_settings_is_no_change() {
    let pool = |name: &str| {
        format!("{SCOPE}/providers/Microsoft.Network/loadBalancers/lb/backendAddressPools/{name}")
    };
    let request = |zones: [&str; 3], pools: [&str; 2], settings: &str| {
        Request::web()
            .with("spec.zones", zones)
            .with(
                "spec.network_interface.0.ip_configuration.0.load_balancer_backend_address_pool_ids",
                pools.map(pool),
            )
            .script("setup", json!({ "settings": settings }))
    };
    let world = noisy(Noise { reorder_lists: true, ..Noise::default() }).await;
    let first = request(["1", "2", "3"], ["a", "b"], r#"{"commandToExecute":"true","timestamp":1}"#);
    world.given(&first).await;
    assert_unchanged(&world, &first).await;

    let mut permuted =
        request(["3", "1", "2"], ["b", "a"], r#"{ "timestamp": 1, "commandToExecute": "true" }"#);
    permuted.0["spec"]["extension"].as_array_mut().unwrap().reverse();
    assert_unchanged(&world, &permuted).await;
}

#[tokio::test]
async fn azures_defaults_and_withheld_secrets_are_no_change() {
    let world = World::new().await;
    let request = Request::web()
        .custom_data("#cloud-config")
        .script("setup", json!({ "protected_settings": { "commandToExecute": "true" } }));
    world.given(&request).await;
    assert_unchanged(&world, &request).await;
    let spelt_out = request.with("spec.priority", "Regular").with("spec.upgrade_mode", "Manual");
    assert_unchanged(&world, &spelt_out).await;
}

#[tokio::test]
async fn what_policy_adds_is_left_alone_and_real_drift_is_named() {
    let world = World::new().await;
    let request = Request::web().with("spec.tags.team", "blue");
    world.given(&request).await;
    world.intervene(Intervention::AddTag { set: id("web"), name: "cost-centre".into(), value: "17".into() });
    world.intervene(Intervention::AddExtension { set: id("web"), name: "antivirus".into() });
    for _ in 0..10 {
        world.check(&request).await.exits(0);
    }
    assert_unchanged(&world, &request).await;

    // Azure replaces tags and extensions whole, so changing our own is when theirs are at risk.
    let request =
        request.with("spec.tags.team", "green").script("setup", json!({ "settings": { "timestamp": 1 } }));
    world.apply(&request).await.exits(0);
    let tags = world.truth("web").model["tags"].take();
    assert_eq!((text(&tags["team"]), text(&tags["cost-centre"])), ("green", "17"));
    for extensions in world.each(|instance| instance.extensions) {
        let mut names: Vec<_> = extensions.iter().map(|extension| text(&extension["name"])).collect();
        names.sort_unstable();
        assert_eq!(names, ["antivirus", "health", "setup"]);
    }

    let patch = json!({ "sku": { "name": "Standard_B1s" } });
    world.intervene(Intervention::ChangeModel { set: id("web"), patch });
    let plan = world.check(&request).await.exits(3).json();
    let [change]: &[Value; 1] = items(&plan["changes"]).try_into().unwrap();
    let facts = ["field", "old", "new"].map(|key| text(&change[key]).trim_matches('"'));
    assert_eq!(facts, ["sku", "Standard_B1s", "Standard_D2s_v5"]);
}
