//! Health from a load balancer or a gateway, for a set with no health extension.

use rollset_simulator::{CallKind, Defect, Intervention};

use super::{arm_id, assert_stopped_at_the_canary};
use crate::common::{Request, World, image};

/// Rolls a release that never passes its probe, and then a good one.
async fn the_probe_decides(owner: &str, argument: &str, call: CallKind) {
    let (world, pool) =
        (World::new().await, arm_id(&format!("Network/{owner}/front/backendAddressPools/web")));
    world.add_probed_pool(&pool);
    let pools = format!("spec.network_interface.0.ip_configuration.0.{argument}");
    world.given(Request::web().without("spec.extension").with(&pools, [pool])).await;

    world.intervene(Intervention::BreakImage { image: image("2.0.0"), defect: Defect::Unhealthy });
    let bad = ["roll", "web", "--image", &image("2.0.0"), "--health-timeout", "3s", "--yes", "--json"];
    world.run(&bad).await.exits(1).prints(&["reports unhealthy"]);
    assert_stopped_at_the_canary(&world);

    // With no health signal, this would hold for approval.
    world.run(&["roll", "web", "--image", &image("3.0.0"), "--yes"]).await.exits(0);
    assert_eq!(world.versions(), ["3.0.0"; 3]);
    assert!(world.truth("web").peak_down <= 2 && world.calls().iter().any(|it| it.kind == call));
}

#[tokio::test]
async fn a_load_balancers_probe_stops_a_bad_release_and_passes_a_good_one() {
    the_probe_decides("loadBalancers", "load_balancer_backend_address_pool_ids", CallKind::RuleHealth).await;
}

#[tokio::test]
async fn a_gateways_probe_stops_a_bad_release_and_passes_a_good_one() {
    let argument = "application_gateway_backend_address_pool_ids";
    the_probe_decides("applicationGateways", argument, CallKind::BackendHealth).await;
}

#[tokio::test]
async fn demanding_a_load_balancer_of_a_set_that_has_none_changes_nothing() {
    let world = super::with_web().await;
    let roll = ["roll", "web", "--image", &image("2.0.0"), "--health", "load_balancer", "--yes"];
    let ended = world.run(&roll).await.exits(1);
    assert!(ended.to_string().contains("load balanc"), "{ended}");
    assert_eq!(world.writes().len(), 0);
}
