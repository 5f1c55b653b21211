//! Checks of every kind, at every time. The referee sees to it that nothing goes ahead unasked.

use std::time::Duration;

use rollset_compute::{CheckState, Event, RunState, RunStatus};
use rollset_simulator::{CallKind, Fault, Intervention};
use serde_json::{Value, json};

use super::{assert_mentions, assert_stopped, in_both_kinds, minutes, with};
use crate::set::{self, Health, Kind, Set, merged};
use crate::support::checks::{KINDS, TIMES, alert_rule, check};
use crate::world::{WorkerFault, World};

const BAD: u32 = 2;

fn watched(set: &Set) -> World {
    let world = with(set);
    world.degrade(BAD);
    world.watch_with_alert(&set.id());
    world
}

fn roll(set: &Set, version: u32, checks: impl IntoIterator<Item = Value>, more: &Value) -> Value {
    set.with_rollout(merged(json!({ "checks": Vec::from_iter(checks) }), more)).roll(Some(version))
}

fn roll_with(set: &Set, version: u32, check: Value) -> Value {
    roll(set, version, [check], &json!({}))
}

fn overriding(world: &World, set: &Set, name: &str) -> RunStatus {
    world.send(&merged(set.ask("resume"), &json!({ "override": [name], "note": "it is the fix" })));
    world.settle();
    world.current(set).unwrap()
}

fn scripts_run(world: &World) -> usize {
    world.state().azure.check_truth(world.now()).executions.len()
}

#[test]
fn every_kind_passes_a_good_release_at_every_time() {
    in_both_kinds(3, |set| {
        let world = watched(set);
        for (when, version) in TIMES.into_iter().zip(3..) {
            let run = world.succeed(&roll(set, version, KINDS.map(|kind| check(kind, when)), &json!({})));
            assert!(run.checks.iter().all(|it| it.state == CheckState::Passed), "{when}: {:#?}", run.checks);
            assert_eq!((run.checks.len(), world.on_image(set, version)), (6, 3), "{when}");
        }
        world.audit();
    });
}

#[test]
fn every_kind_stops_a_release_that_serves_errors_and_the_model_is_put_back() {
    in_both_kinds(4, |set| {
        for kind in KINDS {
            for (when, harmed) in [("after_instance", 1), ("after_stage", 1), ("always", 1), ("after_run", 4)]
            {
                let world = watched(set);
                let run = world.run(&roll_with(set, BAD, check(kind, when)));
                assert_stopped(
                    &run,
                    RunState::Halted,
                    &[&format!("check {kind}"), "model is back on", "--override"],
                );
                assert_eq!(
                    (world.on_image(set, BAD), run.checks[0].state),
                    (harmed, CheckState::Failed),
                    "{kind} {when}"
                );
                assert!(!run.reason.unwrap().contains(char::is_control));
                world.audit();
            }
        }
    });
}

#[test]
fn a_failure_follows_the_checks_own_on_failure_and_otherwise_the_rollouts() {
    let set = Set::new(Kind::Uniform, 3);
    for (of_rollout, of_check, state) in [
        ("rollback", None, RunState::RolledBack),
        ("halt", Some("rollback"), RunState::RolledBack),
        ("rollback", Some("halt"), RunState::Halted),
    ] {
        for when in ["after_instance", "after_stage"] {
            let check = merged(check("webhook", when), &json!({ "on_failure": of_check }));
            let run = watched(&set).run(&roll(&set, BAD, [check], &json!({ "on_failure": of_rollout })));
            assert_stopped(&run, state, &["it serves errors"]);
        }
    }
}

#[test]
fn no_data_never_passes_and_is_not_held_against_the_change() {
    in_both_kinds(3, |set| {
        for kind in ["metric", "prometheus"] {
            let world = watched(set);
            world.declare(json!({ "kind": "silence_metrics", "image": set::image(1) }));
            let run =
                world.run(&roll(set, 1, [check(kind, "after_stage")], &json!({ "on_failure": "rollback" })));
            assert_stopped(
                &run,
                RunState::Halted,
                &["no data for instance", "says nothing about the change"],
            );
            assert_eq!((world.on_image(set, 1), world.model_image(set)), (1, set::image(1)));
            assert_eq!(overriding(&world, set, kind).state, RunState::Succeeded);
        }
    });
}

#[test]
fn a_rule_that_is_mistyped_or_disabled_is_no_answer() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    assert_stopped(
        &world.run(&roll_with(&set, 1, check("alerts", "always"))),
        RunState::Halted,
        &["NotFound"],
    );
    world.declare(json!({ "kind": "alert_rule", "id": alert_rule(), "enabled": false }));
    assert_stopped(&world.control(&set, "resume"), RunState::Halted, &["web-5xx is disabled"]);
    assert_eq!(world.model_image(&set), set::image(0));
}

#[test]
fn an_alert_that_fires_beforehand_changes_nothing_until_a_person_says_so() {
    in_both_kinds(2, |set| {
        let firing = || {
            let world = with(set);
            world.declare(json!({ "kind": "alert_rule", "id": alert_rule() }));
            world.declare(json!({ "kind": "fire_alert", "id": alert_rule() }));
            world.wait(minutes(3 * 24 * 60));
            world
        };
        let (world, request) = (firing(), roll_with(set, 1, check("alerts", "always")));
        assert_stopped(&world.run(&request), RunState::Halted, &["--emergency", "resume --override alerts"]);
        assert_eq!((world.model_image(set), world.touched(set).len()), (set::image(0), 0));

        assert_eq!(overriding(&world, set, "alert").state, RunState::Halted);
        let run = overriding(&world, set, "alerts");
        assert_eq!((run.state, run.checks[0].state), (RunState::Succeeded, CheckState::Overridden));
        let rows: Vec<_> =
            world.history().iter().map(|row| format!("{} {:?}", row.summary(), row.note)).collect();
        assert_mentions(&rows, "has no check alert; its checks are alerts");
        assert_mentions(&rows, "overrides alerts for the rest of the run Some(\"it is the fix\")");

        firing().succeed(&merged(request, &json!({ "emergency": "the fix" })));
    });
}

#[test]
fn an_always_check_that_stops_answering_keeps_further_instances_from_starting() {
    let set = Set::new(Kind::Uniform, 5);
    let world = watched(&set);
    let asked = world.send(&roll_with(&set, 1, check("webhook", "always")));
    world.until("the second instance", || world.touched(&set).len() == 2);
    world.state().hooks.silent.insert(String::new());
    world.wait(minutes(8));
    assert_eq!((world.touched(&set).len(), world.on_image(&set, 1)), (2, 2));
    assert_eq!(world.status(&asked).checks[0].state, CheckState::NoAnswer);
    world.state().hooks.silent.clear();
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
}

#[test]
fn a_hook_that_hangs_for_one_instance_holds_up_no_other() {
    let set = Set::new(Kind::Uniform, 6);
    let world = watched(&set);
    world.state().hooks.silent.insert("0".to_owned());
    let check =
        merged(check("webhook", "before_instance"), &json!({ "timeout": "30m", "on_timeout": "skip" }));
    let asked = world.send(&roll(&set, 1, [check], &json!({ "canary": 0, "max_unavailable": 2 })));
    world.wait(minutes(25));
    assert_eq!(world.status(&asked).instances.updated, 5);
    assert_eq!(world.finish(&asked).instances.skipped, 1);
}

#[test]
fn hooks_that_are_slow_to_say_not_yet_hold_up_no_other_instance() {
    let set = Set::new(Kind::Uniform, 6);
    let world = watched(&set);
    world.state().hooks.latency = Duration::from_secs(12);
    world.state().hooks.stuck.extend(["0", "3"].map(str::to_owned));
    let check = merged(check("webhook", "before_instance"), &json!({ "timeout": "1h" }));
    let asked = world.send(&roll(&set, 1, [check], &json!({ "canary": 0, "max_unavailable": 3 })));
    world.wait(minutes(30));
    assert_eq!(world.status(&asked).instances.updated, 4);
}

#[test]
fn an_instance_whose_check_ran_out_of_time_is_not_counted_as_pending() {
    let set = Set::new(Kind::Uniform, 3);
    let world = watched(&set);
    world.state().hooks.silent.insert("0".to_owned());
    let run = world.run(&roll_with(&set, 1, check("webhook", "after_instance")));
    assert_eq!((run.state, run.instances.in_progress, run.instances.pending), (RunState::Halted, 1, 2));
}

#[test]
fn a_leader_that_answers_409_goes_last_and_alone() {
    in_both_kinds(5, |set| {
        let world = watched(set);
        let leader = world.ids(set).into_iter().min().unwrap();
        world.state().hooks.leaders.insert(leader.clone());
        world.succeed(&roll(set, 1, [check("webhook", "before_instance")], &json!({ "max_unavailable": 3 })));
        let calls = world.truth(set).disruptions;
        let first =
            calls.iter().position(|call| call.instances.iter().any(|it| it.instance_id == leader)).unwrap();
        assert!(calls[first..].iter().flat_map(|call| &call.instances).all(|it| it.instance_id == leader));
    });
}

#[test]
fn instances_that_all_ask_to_go_last_do_not_take_turns_for_ever() {
    let set = Set::new(Kind::Uniform, 3);
    let world = watched(&set);
    let ids = world.ids(&set);
    world.state().hooks.leaders.extend(ids);
    world.succeed(&roll_with(&set, 1, check("webhook", "before_instance")));
}

#[test]
fn a_webhook_is_told_the_run_the_images_and_the_instance() {
    let set = Set { zones: vec![2], ..Set::new(Kind::Uniform, 1) };
    let world = watched(&set);
    let run = world.succeed(&roll_with(&set, 1, check("webhook", "after_instance")));
    let it = world.truth(&set).instances.remove(0);
    let instance = json!({
        "id": "0", "vm_id": it.vm_id, "zone": "2", "name": "web_0", "computer_name": it.computer_name,
        "private_ip": it.private_address,
    });
    let expected = json!({
        "target": set.id(), "run_id": run.id, "check": "webhook", "when": "after_instance", "stage": 1,
        "image": { "from": set::image(0), "to": set::image(1) }, "instance": instance,
    });
    // Azure does not keep the case of an id.
    assert_eq!(
        json!(world.state().hooks.posts).to_string().to_lowercase(),
        json!([expected]).to_string().to_lowercase()
    );
}

#[test]
fn no_check_holds_back_an_instance_that_is_down() {
    in_both_kinds(2, |set| {
        let world = watched(set);
        for id in world.ids(set) {
            world.make_unhealthy(set, &id);
            world.state().hooks.stuck.insert(id);
        }
        world.wait(minutes(1));
        world.succeed(&roll(set, 1, KINDS.map(|kind| check(kind, "before_instance")), &json!({})));
        assert_eq!((scripts_run(&world), world.state().hooks.posts.len()), (0, 2));
    });
}

#[test]
fn a_rollback_asks_only_the_instances_checks_and_is_not_stopped_by_one_after() {
    let set = Set::new(Kind::Uniform, 3);
    let world = watched(&set);
    let checks =
        [check("webhook", "before_instance"), check("command", "after_instance"), check("alerts", "always")];
    world.succeed(&roll(&set, 1, checks, &json!({})));
    world.declare(json!({ "kind": "script", "image": set::image(0), "exit_code": 1 }));
    world.declare(json!({ "kind": "fire_alert", "id": alert_rule() }));
    let run = world.run(&set.ask("rollback"));
    assert_eq!(
        (run.state, world.on_image(&set, 0), world.state().hooks.posts.len()),
        (RunState::RolledBack, 3, 6)
    );
    assert_mentions(&run.warnings, "is back, and failed the check command");
}

#[test]
fn an_instance_that_failed_its_check_is_asked_again_by_the_next_run() {
    in_both_kinds(1, |set| {
        let (world, request) = (watched(set), roll_with(set, BAD, check("command", "after_instance")));
        for _ in 0..2 {
            assert_stopped(&world.run(&request), RunState::Halted, &["exit code 7", "it serves errors"]);
        }
    });
}

#[test]
fn a_script_runs_once_whichever_step_its_worker_dies_or_repeats_at() {
    let set = Set::new(Kind::Uniform, 1);
    let steps_of = |fault: Option<(WorkerFault, usize)>| {
        let world = watched(&set);
        let before = world.state().chaos.steps.len();
        world.state().chaos.fault_at_index = fault.map(|(fault, step)| (fault, before + step));
        world.succeed(&roll_with(&set, 1, check("command", "before_instance")));
        assert_eq!(scripts_run(&world), 1, "{fault:?}");
        world.audit();
        world.state().chaos.steps.split_off(before)
    };
    let until_taken_down =
        steps_of(None).iter().position(|step| step.starts_with("sends ManualUpgrade")).unwrap();
    for step in 0..until_taken_down {
        steps_of(Some((WorkerFault::Crash, step)));
        steps_of(Some((WorkerFault::Repeat, step)));
    }
}

#[test]
fn a_lost_request_to_start_a_script_is_repeated_and_a_lost_reply_is_not() {
    for (fault, calls) in [(Fault::LoseRequest, 2), (Fault::LoseReply, 1)] {
        let set = Set::new(Kind::Uniform, 1);
        let world = watched(&set);
        world.arm_fault(CallKind::PutRunCommand, 1, fault);
        world.succeed(&roll_with(&set, 1, check("command", "before_instance")));
        assert_eq!((world.calls(CallKind::PutRunCommand), scripts_run(&world)), (calls, 1));
    }
}

#[test]
fn a_script_is_stopped_and_deleted_when_its_run_is_cancelled_or_runs_out_of_time() {
    for control in [Some("cancel"), None] {
        let set = Set::new(Kind::Uniform, 2);
        let world = watched(&set);
        world.declare(json!({ "kind": "script", "seconds": 7200 }));
        let asked = world.send(&roll_with(&set, 1, check("command", "before_instance")));
        world.until("the script", || scripts_run(&world) == 1);
        if let Some(control) = control {
            world.send(&set.ask(control));
        }
        world.until("the end", || !world.status(&asked).is_moving());
        let guests = world.state().azure.check_truth(world.now()).guests;
        assert!(guests.iter().all(|guest| guest.commands.is_empty()) && world.touched(&set).is_empty());
        let (state, words) =
            control.map_or((RunState::Halted, "no verdict within 10m"), |_| (RunState::Cancelled, ""));
        assert_stopped(&world.status(&asked), state, &[words]);
    }
}

#[test]
fn a_script_that_has_run_out_of_time_is_deleted_before_its_instance_goes_on() {
    let set = Set::new(Kind::Uniform, 1);
    let world = watched(&set);
    world.declare(json!({ "kind": "script", "seconds": 7200 }));
    let script = merged(check("command", "before_instance"), &json!({ "on_timeout": "proceed" }));
    world.send(&roll_with(&set, 1, script));
    world.until("the update", || !world.touched(&set).is_empty());
    assert!(world.state().azure.check_truth(world.now()).guests[0].commands.is_empty());
}

#[test]
fn a_check_that_has_passed_after_the_run_is_not_asked_again_by_resume() {
    let set = Set::new(Kind::Uniform, 1);
    let world = watched(&set);
    world.state().hooks.silent.insert(String::new());
    let checks = [check("command", "after_run"), check("webhook", "after_run")];
    assert_eq!(world.run(&roll(&set, 1, checks, &json!({}))).state, RunState::Halted);
    world.state().hooks.silent.clear();
    assert_eq!((world.control(&set, "resume").state, scripts_run(&world)), (RunState::Succeeded, 1));
}

#[test]
fn a_role_that_cannot_run_commands_halts_the_run_at_once() {
    let set = Set::new(Kind::Uniform, 2);
    let world = watched(&set);
    world.arm_fault(
        CallKind::PutRunCommand,
        1,
        Fault::Refuse { status: 403, code: "AuthorizationFailed".into() },
    );
    let began = world.now();
    let run = world.run(&roll_with(&set, 1, check("command", "before_instance")));
    assert_stopped(&run, RunState::Halted, &["AuthorizationFailed"]);
    assert!(world.since(began) < minutes(3));
}

#[test]
fn a_check_stands_in_for_a_health_signal() {
    let set = Set { health: Health::None, ..Set::new(Kind::Uniform, 3) };
    let world = watched(&set);
    assert!(world.succeed(&roll_with(&set, 1, check("http", "after_instance"))).warnings.is_empty());
    world.succeed(&roll(&set, 3, [check("alerts", "always")], &json!({ "canary_soak": "10m" })));
}

#[test]
fn a_check_that_could_pass_a_dead_canary_does_not_stand_in_for_a_health_signal() {
    let lenient = merged(check("http", "after_instance"), &json!({ "on_timeout": "proceed" }));
    for check in [check("webhook", "before_run"), check("alerts", "always"), lenient] {
        let set = Set { health: Health::None, ..Set::new(Kind::Uniform, 3) };
        assert_eq!(watched(&set).run(&roll_with(&set, 1, check)).state, RunState::AwaitingApproval);
    }
}

#[test]
fn a_run_that_changes_no_instance_asks_no_check_about_the_run() {
    let set = Set::new(Kind::Uniform, 2).with_rollout(json!({ "checks": [check("webhook", "always")] }));
    let world = watched(&set);
    let run =
        world.succeed(&Set { instances: 3, ..set.with_arguments(&json!({ "tags": { "a": "b" } })) }.apply());
    assert!(run.checks.is_empty() && world.state().hooks.posts.is_empty());
}

#[test]
fn a_policys_checks_hold_beside_a_requests_until_they_are_unset() {
    let set = Set::new(Kind::Uniform, 2);
    let world = watched(&set);
    let configure = |keys| world.succeed(&merged(set.ask("configure"), &keys));
    configure(json!({ "rollout": { "checks": [check("http", "after_instance")] } }));
    configure(json!({ "rollout": { "checks": [check("alerts", "always")] } }));
    let names = |version| {
        let run = world.succeed(&roll_with(&set, version, check("webhook", "after_run")));
        run.checks.into_iter().map(|check| check.name).collect::<Vec<_>>()
    };
    assert_eq!(names(1), ["http", "alerts", "webhook"]);
    configure(json!({ "unset": ["checks.http"] }));
    assert_eq!(names(3), ["alerts", "webhook"]);
    assert!(world.history().iter().all(|row| row.event != Event::Started || row.detail.is_none()));
}

#[test]
fn custom_metrics_order_the_instances_and_let_one_opt_out() {
    in_both_kinds(5, |set| {
        let (world, set) = (with(set), set.with_rollout(json!({ "max_unavailable": 3, "canary": 0 })));
        let ids = world.ids(&set);
        for (id, asked) in [
            (&ids[0], json!({ "PhaseOrderingNumber": 2 })),
            (&ids[1], json!({ "skipUpgrade": "True" })),
            (&ids[3], json!({ "phaseOrderingNumber": 0, "SkipUpgrade": false })),
            (&ids[4], json!({ "PhaseOrderingNumber": 1 })),
        ] {
            let message = json!({ "rollingUpgrade": asked });
            world.declare(
                json!({ "kind": "custom_metrics", "set": set.id(), "instance": id, "message": message }),
            );
        }
        assert_eq!(world.plan(&set.roll(Some(1))).instances.skip, 1);
        let run = world.succeed(&set.roll(Some(1)));
        assert_eq!(world.touched(&set), [3, 4, 0, 2].map(|place| ids[place].clone()));
        assert!(super::skipped_for(&run, &ids[1]).contains("SkipUpgrade"));
        assert!(world.truth(&set).disruptions.iter().all(|call| call.instances.len() == 1));
    });
}

#[test]
fn an_instance_that_dies_while_it_is_being_checked_has_failed() {
    let set = Set::new(Kind::Uniform, 3);
    let world = watched(&set);
    world.state().hooks.stuck.insert("0".to_owned());
    let asked = world.send(&roll_with(&set, 1, check("webhook", "after_instance")));
    world.until("the check", || !world.state().hooks.posts.is_empty());
    world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance: "0".to_owned() });
    assert_stopped(&world.finish(&asked), RunState::Halted, &["it was healthy, and now", "model is back on"]);
}

#[test]
fn asking_again_for_a_change_that_failed_judges_the_same_canary_and_takes_no_other() {
    in_both_kinds(5, |set| {
        let world = watched(set);
        for _ in 0..3 {
            let run = world.run(&roll_with(set, BAD, check("prometheus", "after_stage")));
            assert_eq!((run.state, world.on_image(set, BAD)), (RunState::Halted, 1));
        }
    });
}

#[test]
fn asking_again_does_not_pass_on_other_instances_than_the_one_that_failed() {
    let set = Set::new(Kind::Uniform, 4);
    let world = with(&set);
    let (image, id) = (set::image(1), set.id());
    world
        .declare(json!({ "kind": "degrade", "set": id, "instance": "0", "image": image, "error_rate": 0.5 }));
    for _ in 0..2 {
        let run = world.run(&roll_with(&set, 1, check("prometheus", "after_stage")));
        assert_stopped(&run, RunState::Halted, &["instance 0 is 0.5"]);
    }
}

#[test]
fn a_rollback_takes_the_instance_that_failed_its_check_before_those_that_passed() {
    let set = Set::new(Kind::Uniform, 4);
    let world = with(&set);
    let (image, id) = (set::image(1), set.id());
    world
        .declare(json!({ "kind": "degrade", "set": id, "instance": "2", "image": image, "error_rate": 0.5 }));
    world.run(&roll(&set, 1, [check("webhook", "after_instance")], &json!({ "max_unavailable": 1 })));
    let calls = world.truth(&set).disruptions.len();
    assert_eq!(world.control(&set, "rollback").state, RunState::RolledBack);
    assert_eq!(world.truth(&set).disruptions[calls].instances[0].instance_id, "2");
}

#[test]
fn a_run_that_skips_every_instance_for_a_silent_check_has_not_succeeded() {
    let set = Set::new(Kind::Uniform, 2);
    let world = watched(&set);
    let ids = world.ids(&set);
    world.state().hooks.silent.extend(ids);
    let check =
        merged(check("webhook", "before_instance"), &json!({ "timeout": "1m", "on_timeout": "skip" }));
    assert_stopped(
        &world.run(&roll_with(&set, 1, check)),
        RunState::Halted,
        &["nothing has tried the change"],
    );
    world.state().hooks.silent.clear();
    assert_eq!(world.control(&set, "resume").instances.updated, 2);
}

#[test]
fn a_check_that_the_policy_lacks_cannot_be_unset() {
    let set = Set::new(Kind::Uniform, 1).with_rollout(json!({ "checks": [check("webhook", "always")] }));
    let world = watched(&set);
    world.send(&merged(set.ask("configure"), &json!({ "unset": ["checks.webhok"] })));
    world.settle();
    let detail = world.history().pop().and_then(|row| row.detail).unwrap();
    assert!(detail.contains("has no check webhok; its checks are webhook"), "{detail}");
}
