//! Promise 6: what takes consent, and what no request can do without it.

use rollset_compute::{MemberState, RunState};
use rollset_simulator::{Defect, Intervention};
use serde_json::{Value, json};

use super::{assert_stopped, in_both_kinds, with, with_foreign};
use crate::set::{self, Kind, Set, merged};
use crate::world::World;

fn with_disks(set: &Set, luns: &[u64]) -> Set {
    Set {
        arguments: json!({ "data_disk": luns.iter().copied().map(set::data_disk).collect::<Value>() }),
        ..set.clone()
    }
}

/// The model and every instance have these data disks.
#[track_caller]
fn assert_disks(world: &World, set: &Set, luns: &[u64]) {
    let truth = world.truth(set);
    let disks = truth.model["properties"]["virtualMachineProfile"]["storageProfile"]["dataDisks"].as_array();
    assert_eq!(
        disks.into_iter().flatten().map(|disk| disk["lun"].as_u64().unwrap()).collect::<Vec<_>>(),
        luns
    );
    assert!(truth.instances.iter().all(|instance| instance.data_disks == luns), "{:?}", truth.instances);
}

#[test]
fn removing_a_data_disk_or_changing_its_lun_needs_consent() {
    for left in [&[0][..], &[0, 2]] {
        in_both_kinds(2, |set| {
            let world = with(&with_disks(set, &[0, 1]));
            let fewer = with_disks(set, left);
            assert_stopped(&world.run(&fewer.apply()), RunState::Failed, &["LUN 1", "allow_data_loss"]);
            assert_disks(&world, set, &[0, 1]);
            world.succeed(&fewer.with_rollout(json!({ "allow_data_loss": true })).apply());
            assert_disks(&world, set, left);
        });
    }
}

#[test]
fn adoption_keeps_a_data_disk_that_the_spec_does_not_list() {
    in_both_kinds(2, |set| {
        let world = with_foreign(&with_disks(set, &[0, 1]));
        world.succeed(&with_disks(set, &[0]).with_image(1).adopt());
        assert_disks(&world, set, &[0, 1]);
    });
}

#[test]
fn a_rollback_keeps_a_data_disk_that_the_run_added() {
    in_both_kinds(2, |set| {
        let world = with(&with_disks(set, &[0]));
        world.succeed(&with_disks(set, &[0, 1]).with_image(1).apply());
        assert_eq!((world.control(set, "rollback").state, world.on_image(set, 0)), (RunState::RolledBack, 2));
        assert_disks(&world, set, &[0, 1]);
    });
}

#[test]
fn a_halt_puts_back_a_data_disk_that_the_run_was_removing() {
    let set = with_disks(&Set::new(Kind::Uniform, 3), &[0, 1]);
    let world = with(&set);
    world.break_image(1, Defect::Unhealthy);
    world.run(&with_disks(&set, &[0]).with_image(1).with_rollout(json!({ "allow_data_loss": true })).apply());
    world.succeed(&set.roll(Some(2)));
    assert_disks(&world, &set, &[0, 1]);
}

#[test]
fn drift_repair_keeps_a_data_disk_that_somebody_added() {
    in_both_kinds(2, |set| {
        let set = &with_disks(set, &[0]);
        let world = World::default();
        world.succeed(&merged(set.apply(), &json!({ "drift": "repair" })));
        let profile = world.truth(set).model["properties"]["virtualMachineProfile"].take();
        let mut disks = vec![profile["storageProfile"]["dataDisks"][0].clone(); 2];
        disks[1]["lun"] = json!(1);
        let reference = json!({ "id": set::image(7) });
        world.write_profile(
            set,
            &json!({ "storageProfile": { "dataDisks": disks, "imageReference": reference } }),
        );
        world.tick();
        world.settle();
        let profile = world.truth(set).model["properties"]["virtualMachineProfile"].take();
        assert_eq!(profile["storageProfile"]["dataDisks"].as_array().unwrap().len(), 2);
        assert_eq!(world.model_image(set), set::image(0));
    });
}

#[test]
fn raising_instances_never_lowers_the_capacity() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.autoscale(set, 20);
        world.succeed(&Set { instances: 4, ..set.with_rollout(json!({ "max_disruption": "none" })) }.apply());
        assert_eq!(world.serving(set), 20);
    });
}

#[test]
fn lowering_instances_is_counted_and_needs_consent_where_the_set_has_grown() {
    in_both_kinds(4, |set| {
        let lowered = |instances, rollout| Set { instances, ..set.with_rollout(rollout) }.apply();
        let world = with(set);
        assert_eq!(world.plan(&lowered(3, json!({}))).instances.delete, 1);
        let run = world.run(&lowered(3, json!({ "max_disruption": "update" })));
        assert_stopped(&run, RunState::Failed, &["deletes 1 instance", "max_disruption"]);
        world.succeed(&lowered(3, json!({})));

        world.autoscale(set, 10);
        assert_stopped(
            &world.run(&lowered(2, json!({}))),
            RunState::Failed,
            &["grown to 10", "allow_data_loss"],
        );
        assert_eq!(world.serving(set), 10);
        world.succeed(&lowered(2, json!({ "allow_data_loss": true })));
        assert_eq!(world.ids(set).len(), 2);
    });
}

fn tagged(name: &str, tags: &Value) -> Set {
    Set { name: name.to_owned(), arguments: json!({ "tags": tags }), ..Set::new(Kind::Uniform, 1) }
}

#[test]
fn a_tag_only_narrows_a_scope_to_sets_that_run_the_image() {
    let (web, mut vault) =
        (tagged("web", &json!({ "env": "prd" })), tagged("vault", &json!({ "env": "prd" })));
    vault.arguments["source_image_id"] = json!(set::image(0).replace("/web/", "/vault/"));
    let world = with_foreign(&web);
    world.create_foreign(&vault);
    let roll = json!({ "image": set::image(1), "tags": ["env=prd"] });
    let states: Vec<_> = world.run_campaign(&roll).sets.iter().map(|set| set.state).collect();
    assert_eq!(
        (states, world.touched(&vault).len()),
        (vec![MemberState::Skipped, MemberState::Succeeded], 0)
    );

    world.run_campaign(&merged(roll, &json!({ "change_image": true })));
    assert_eq!(world.on_image(&vault, 1), 1);
}

#[test]
fn a_set_that_another_service_manages_is_left_out_of_a_scope_and_refused_by_id() {
    let mut fabric = tagged("nodes", &json!({}));
    fabric.arguments["extension"] = json!([
        { "name": "sf", "publisher": "Microsoft.Azure.ServiceFabric", "type": "ServiceFabricLinuxNode", "type_handler_version": "1.1" },
        { "name": "health", "publisher": "Microsoft.ManagedServices", "type": "ApplicationHealthLinux", "type_handler_version": "1.0" },
    ]);
    for (set, service) in [
        (tagged("pool", &json!({ "aks-managed-poolName": "system" })), "AKS"),
        (tagged("agents", &json!({ "__AzureDevOpsElasticPool": "build" })), "Azure DevOps"),
        (fabric, "Service Fabric"),
    ] {
        let world = with_foreign(&set);
        let campaign = world.run_campaign(&json!({ "image": set::image(1) }));
        assert!(campaign.sets[0].reason.as_ref().unwrap().contains(service));
        for request in [set.roll(Some(1)), set.with_image(1).adopt()] {
            assert_stopped(&world.run(&request), RunState::Failed, &[service, "allow_managed"]);
        }
        assert!(world.touched(&set).is_empty());
        world.succeed(&merged(set.roll(Some(1)), &json!({ "allow_managed": true })));
    }
}

#[test]
fn enrolling_a_set_reimages_nothing_for_an_extension_that_policy_added() {
    for action in ["configure", "roll"] {
        let set = Set::new(Kind::Uniform, 3);
        let world = with_foreign(&set);
        world.intervene(Intervention::AddExtension { set: set.id(), name: "scanner".to_owned() });
        world.succeed(&merged(set.ask(action), &json!({ "drift": "report", "follow_image": { "wave": 1 } })));
        assert!(world.touched(&set).is_empty());
    }
}

#[test]
fn a_guess_at_why_an_instance_is_stale_is_not_stored_as_a_debt() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.intervene(Intervention::AddExtension { set: set.id(), name: "scanner".to_owned() });
        let run = world.succeed(&set.with_rollout(json!({ "max_disruption": "update" })).roll(None));
        assert_eq!(run.instances.skipped, 3);
        world.succeed(&set.apply());
        assert!(world.touched(set).is_empty());
        world.succeed(&set.roll(None));
        assert_eq!(world.reimages(set), [1; 3]);
    });
}
