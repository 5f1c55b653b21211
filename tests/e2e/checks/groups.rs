//! Checks and load balancer health on a group of plain VMs.

use rollset_simulator::Intervention;
use serde_json::{Value, json};

use super::{arm_id, check_states};
use crate::common::{Hook, Request, World, image};

const VMS: [&str; 3] = ["db-vmLinux-0", "db-vmLinux-1", "db-vmLinux-2"];

fn with_image(version: &str) -> Request {
    Request::group().with("spec.vm_os_id", image(version)).with("rollout.max_disruption", "replace")
}

fn images(world: &World) -> [String; 3] {
    let truth = world.azure.standalone();
    VMS.map(|name| truth.vm(name).unwrap().image.clone())
}

fn ip_configurations(world: &World, nic: &str) -> Value {
    let mut resources = world.azure.standalone().resources.into_iter();
    resources.find(|it| it.name == nic).unwrap().body["properties"]["ipConfigurations"].take()
}

#[tokio::test]
async fn each_vm_is_checked_before_and_after_it_is_replaced() {
    let (world, hook) = (World::new().await, Hook::passing().await);
    world.given(Request::group()).await;
    let checks = json!([
        { "name": "drain", "when": "before_instance", "webhook": { "url": hook.url } },
        { "name": "verify", "when": "after_instance", "command": { "script": "verify" } },
    ]);
    world.apply(with_image("2.0.0").with("rollout.checks", &checks)).await.exits(0);
    assert_eq!(images(&world), ["2.0.0"; 3].map(image));
    assert_eq!(check_states(&world, "db").await, ["passed"; 2]);

    let (truth, posts) = (world.azure.standalone(), hook.received());
    let told: Vec<_> = posts
        .iter()
        .map(|it| json!([it.json()["instance"]["name"], it.json()["instance"]["private_ip"]]))
        .collect();
    assert_eq!(told, VMS.map(|name| json!([name, truth.vm(name).unwrap().private_address])));
    let ran: Vec<_> =
        world.azure.check_truth().executions.into_iter().map(|it| (it.vm_name, it.image)).collect();
    assert_eq!(ran, VMS.map(|name| (name.to_owned(), image("2.0.0"))));

    world
        .declare(json!({ "kind": "script", "image": image("3.0.0"), "exit_code": 1, "error": "no replica" }));
    world.apply(with_image("3.0.0").with("rollout.checks", &checks)).await.exits(1).prints(&["no replica"]);
    assert_eq!(images(&world), ["3.0.0", "2.0.0", "2.0.0"].map(image));
    assert!(world.azure.check_truth().guests.iter().all(|guest| guest.deleted || guest.commands.is_empty()));
}

#[tokio::test]
async fn a_load_balancer_that_somebody_put_the_nics_behind_judges_the_vms_and_keeps_them() {
    let (world, pool) = (World::new().await, arm_id("Network/loadBalancers/front/backendAddressPools/db"));
    let nics = ["db-nic-0", "db-nic-1", "db-nic-2"];
    world.given(Request::group()).await;
    world.add_probed_pool(&pool);
    for nic in nics {
        let mut configurations = ip_configurations(&world, nic);
        configurations[0]["properties"]["loadBalancerBackendAddressPools"] = json!([{ "id": pool }]);
        let patch = json!({ "properties": { "ipConfigurations": configurations } });
        world.intervene(Intervention::ChangeResource {
            id: arm_id(&format!("Network/networkInterfaces/{nic}")),
            patch,
        });
    }

    // With no health signal, this would hold for approval.
    world.apply(with_image("2.0.0").without("rollout.health")).await.exits(0);
    assert_eq!(images(&world), ["2.0.0"; 3].map(image));
    for nic in nics {
        assert_eq!(
            ip_configurations(&world, nic)[0]["properties"]["loadBalancerBackendAddressPools"][0]["id"],
            pool
        );
    }

    // The canary goes on running, so only the load balancer can tell that it is down.
    let baked = with_image("3.0.0").without("rollout.health").with("rollout.canary_soak", "1h");
    let mut apply = world.feed("apply", baked.with("rollout.health_timeout", "5s")).spawn();
    apply.hear("to stay healthy").await;
    world.declare(json!({ "kind": "admin_state", "pool": pool, "instance": VMS[0], "state": "down" }));
    apply.end().await.exits(1).prints(&["it was healthy, and now", "reports unhealthy"]);
    assert_eq!(images(&world), ["3.0.0", "2.0.0", "2.0.0"].map(image));
}
