//! Health from Azure Load Balancer and Application Gateway.

use rollset_compute::RunState;
use rollset_simulator::{Action, CallKind, Defect, Fault, Intervention};
use serde_json::json;

use super::{assert_mentions, assert_stopped, minutes};
use crate::set::{self, Health, Kind, PROVIDERS, Set};
use crate::support::checks;
use crate::world::{Setup, World};

fn behind(set: &Set, setup: Setup) -> World {
    let world = World::new(setup);
    world.add_load_balancers();
    world.create(set);
    world
}

fn with_each_source(instances: usize, test: impl Fn(&World, &Set)) {
    for kind in Kind::BOTH {
        for health in [Health::LoadBalancer, Health::Gateway] {
            println!("{kind:?} {health:?}");
            let set = Set { health, ..Set::new(kind, instances) };
            test(&behind(&set, Setup::default()), &set);
        }
    }
}

fn balanced(instances: usize) -> Set {
    Set { health: Health::LoadBalancer, ..Set::new(Kind::Uniform, instances) }
}

#[test]
fn a_set_behind_a_probe_needs_no_extension_and_no_approval() {
    with_each_source(3, |world, set| {
        assert!(world.plan(&set.roll(Some(1))).plan.notes.is_empty());
        assert!(world.succeed(&set.roll(Some(1))).warnings.is_empty());
        assert_eq!((world.on_image(set, 1), world.serving(set)), (3, 3));
    });
}

#[test]
fn a_canary_that_never_serves_does_not_pass_on_what_its_old_disk_said() {
    with_each_source(3, |world, set| {
        world.break_image(1, Defect::Unhealthy);
        let run = world.run(&set.with_rollout(json!({ "on_failure": "rollback" })).roll(Some(1)));
        assert_stopped(&run, RunState::RolledBack, &["reports unhealthy"]);
        assert_eq!((world.touched(set).len(), world.serving(set)), (1, 3));
    });
}

#[test]
fn an_instance_that_a_halted_run_left_in_flight_keeps_its_place_until_it_has_a_new_reading() {
    for health in [Health::Binary, Health::LoadBalancer, Health::Gateway] {
        let set = &Set { health, ..Set::new(Kind::Uniform, 2) };
        let mut setup = Setup::default();
        setup.azure.unconfirmed.upgrade_swaps_disk = true;
        setup.azure.unconfirmed.health_lingers = Some(minutes(1) / 3);
        let world = behind(set, setup);
        world.send(&set.roll(Some(1)));
        world.until_sent(set, Action::ManualUpgrade, 2);
        world.intervene(Intervention::AddBackendPool { set: set.id(), pool: set::pool("theirs") });
        let next = world.send(&set.roll(None));
        assert_eq!(
            (world.finish(&next).state, world.truth(set).peak_down),
            (RunState::Succeeded, 1),
            "{health:?}"
        );
    }
}

#[test]
fn a_canary_that_dies_in_its_bake_stops_the_run() {
    with_each_source(3, |world, set| {
        world.break_image_later(1, 300.0, 1);
        let run = world.run(&set.with_rollout(json!({ "canary_soak": "10m" })).roll(Some(1)));
        assert_stopped(&run, RunState::Halted, &["it was healthy, and now"]);
        assert_eq!(world.touched(set).len(), 1);
    });
}

#[test]
fn a_load_balancer_that_takes_minutes_to_answer_only_slows_the_run() {
    let (set, mut setup) = (balanced(2), Setup::default());
    setup.azure.checks.health_result = minutes(3);
    let world = behind(&set, setup);
    world.succeed(&set.roll(Some(1)));
    world.break_image(2, Defect::Unhealthy);
    assert_stopped(&world.run(&set.roll(Some(2))), RunState::Halted, &["model is back on"]);
}

#[test]
fn a_load_balancer_that_stops_answering_is_not_taken_for_harm() {
    let set = balanced(3);
    let world = behind(&set, Setup::default());
    let asked = world.send(&set.with_rollout(json!({ "on_failure": "rollback" })).roll(Some(1)));
    world.until("the canary", || !world.touched(&set).is_empty());
    world.arm_fault(CallKind::RuleHealth, 10_000, Fault::LoseRequest);
    assert_stopped(&world.finish(&asked), RunState::Halted, &["reading the load balancers' health"]);
    assert_eq!(world.touched(&set).len(), 1);
    world.state().azure.clear_faults();
    assert_eq!(world.control(&set, "resume").state, RunState::Succeeded);
}

#[test]
fn a_rollback_does_without_a_load_balancer_that_stops_answering() {
    for has_begun in [false, true] {
        let set = balanced(3);
        let world = behind(&set, Setup::default());
        world.succeed(&set.roll(Some(1)));
        let (began, asked) = (world.now(), world.send(&set.ask("rollback")));
        world.until("the first instance", || !has_begun || world.on_image(&set, 0) > 0);
        world.arm_fault(CallKind::RuleHealth, 10_000, Fault::LoseRequest);
        let run = world.finish(&asked);
        assert_eq!((run.state, world.on_image(&set, 0)), (RunState::RolledBack, 3));
        assert_mentions(&run.warnings, "so the run does without it");
        assert!(world.since(began) < minutes(20));
    }
}

#[test]
fn a_run_that_a_check_has_stopped_ends_though_its_instances_turn_healthy_at_different_times() {
    with_each_source(8, |world, set| {
        world.degrade(1);
        let checks = [checks::check("command", "after_instance")];
        let rollout = json!({ "checks": checks, "canary": 0, "max_unavailable": "100%" });
        let run = world.run(&set.with_rollout(rollout).roll(Some(1)));
        assert_stopped(&run, RunState::Halted, &["did not pass the check command"]);
    });
}

fn fail_all_but_one(world: &World, set: &Set) {
    for instance in world.truth(set).instances.into_iter().skip(1) {
        world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance: instance.instance_id });
    }
    world.wait(minutes(2));
}

#[test]
fn a_probe_that_may_be_for_a_leader_alone_frees_no_instance_until_a_person_says_so() {
    let (set, world) = (balanced(5), World::default());
    world.add_load_balancers();
    world.create_foreign(&set);
    fail_all_but_one(&world, &set);
    let run = world.run(&set.roll(Some(1)));
    assert_eq!((run.state, world.touched(&set).len()), (RunState::Halted, 0));
    assert_mentions(&run.warnings, "--health load_balancer");
    world.succeed(&set.with_rollout(json!({ "health": "load_balancer" })).roll(Some(1)));
}

#[test]
fn an_instance_that_one_probe_fails_and_another_passes_is_not_taken_beyond_the_budget() {
    let (set, world) = (balanced(4), World::default());
    world.add_load_balancers();
    let (mut request, network) = (set.apply(), format!("{PROVIDERS}/Microsoft.Network"));
    request["spec"]["network_interface"][0]["ip_configuration"][0]["application_gateway_backend_address_pool_ids"] =
        json!([format!("{network}/applicationGateways/front/backendAddressPools/web")]);
    world.succeed(&request);
    let pool = format!("{network}/loadBalancers/front/backendAddressPools/web");
    for instance in world.ids(&set).into_iter().skip(1) {
        world.declare(
            json!({ "kind": "admin_state", "pool": pool, "set": set.id(), "instance": instance, "state": "down" }),
        );
    }
    world.wait(minutes(2));
    let run = world.run(&set.with_rollout(json!({ "canary": 0 })).roll(Some(1)));
    assert_eq!((run.state, world.touched(&set).len()), (RunState::Halted, 0));
    assert_mentions(&run.warnings, "another probe passes them");
}

#[test]
fn a_fix_reaches_the_instances_that_a_proven_probe_fails() {
    let set = balanced(5);
    let world = behind(&set, Setup::default());
    fail_all_but_one(&world, &set);
    world.succeed(&set.roll(Some(1)));
}

#[test]
fn a_role_that_cannot_ask_holds_for_approval_unless_the_source_was_demanded() {
    for kind in [CallKind::GetLoadBalancer, CallKind::RuleHealth] {
        let set = balanced(2);
        let world = behind(&set, Setup::default());
        // Until the creation's last reading is out of date, a run may begin on that.
        world.wait(minutes(10));
        world.arm_fault(kind, 10_000, Fault::Refuse { status: 403, code: "AuthorizationFailed".to_owned() });
        let run = world.run(&set.with_rollout(json!({ "health": "load_balancer" })).roll(Some(1)));
        assert!(run.state != RunState::Succeeded && world.model_image(&set) == set::image(0), "{run:?}");

        let asked = world.send(&set.roll(Some(1)));
        world.until("the hold", || {
            world.find(&asked).is_some_and(|run| run.state == RunState::AwaitingApproval)
        });
        assert_mentions(&world.status(&asked).warnings, "AuthorizationFailed");
    }
}

#[test]
fn a_rule_with_no_probe_is_no_health_signal() {
    let (set, world) = (balanced(2), World::default());
    let id = format!("{PROVIDERS}/Microsoft.Network/loadBalancers/front");
    world.declare(json!({ "kind": "load_balancer", "id": id, "rules": [{ "name": "http", "pool": "web", "probed": false }] }));
    world.create(&set);
    assert_mentions(&world.plan(&set.roll(Some(1))).plan.notes, "nothing reports");
    let plan = world.plan(&set.with_rollout(json!({ "health": "load_balancer" })).roll(Some(1)));
    assert_mentions(&plan.plan.refusals, "no load balancing rule with a probe");
}

#[test]
fn a_campaign_sees_an_earlier_wave_die_by_its_load_balancer() {
    let set = balanced(1);
    let world = behind(&set, Setup::default());
    let later = Set { name: "zed".to_owned(), ..balanced(1) };
    world.create(&later);
    world.break_image_later(1, 420.0, 1);
    for (set, wave) in [(&set, 0), (&later, 1)] {
        let follow = json!({ "follow_image": { "wave": wave, "wave_soak": "20m" } });
        world.succeed(&set::merged(set.ask("configure"), &follow));
    }
    world.publish(1, Vec::new(), 1);
    world.settle();
    assert_eq!((world.campaign().unwrap().run.state, world.on_image(&later, 1)), (RunState::Halted, 0));
}
