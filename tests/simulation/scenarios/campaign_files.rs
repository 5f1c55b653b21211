//! Campaigns from a file: their plans, gates, versions and batches.

use std::num::NonZeroUsize;

use rollset_compute::{ActionKind, CampaignStatus, Event, RunState};
use rollset_simulator::{CallKind, Defect, Intervention, Replica};
use serde_json::{Value, json};

use super::{assert_stopped, minutes};
use crate::set::{self, MARKER, Set, image_of, merged, wave};
use crate::world::{Setup, World};

/// Sets of two instances on the image `web`, each with its name less any number as its `env`.
fn fleet<const N: usize>(names: [&str; N]) -> (World, [Set; N]) {
    let sets = names.map(|name| Set::of_env(name, name.trim_end_matches(char::is_numeric), "web", 2));
    (world_of(&sets, 20), sets)
}

fn world_of(sets: &[Set], sets_in_flight: usize) -> World {
    let world = World::new(Setup { sets_in_flight: NonZeroUsize::new(sets_in_flight), ..Setup::default() });
    for set in sets {
        world.put_foreign(set);
    }
    world.wait(minutes(6));
    world
}

/// The waves `dev` and `prod`, of which the first has these keys.
fn file(version: u32, dev: &Value) -> Value {
    let waves = [wave("dev", dev), wave("prod", &json!({}))];
    json!({ "action": "campaign", "name": "patch", "images": [set::image(version)], "waves": waves })
}

fn send(world: &World, request: &Value) -> CampaignStatus {
    world.wait(minutes(1));
    world.send_text(&request.to_string());
    world.settle();
    world.named("patch").unwrap()
}

fn control(world: &World, action: &str) -> CampaignStatus {
    send(world, &json!({ "action": action, "target": "campaign/patch" }))
}

/// Sends a request that is to change nothing, and returns the reason that the history gives.
#[track_caller]
fn refusal(world: &World, request: &Value) -> String {
    let id = world.send_text(&request.to_string());
    world.wait(minutes(1));
    let row = world.history().into_iter().find(|row| row.request_id == id).unwrap();
    assert_eq!(row.event, Event::Refused);
    row.detail.unwrap()
}

fn smoke_check(keys: &Value) -> Value {
    let check = json!({ "name": "smoke", "webhook": { "url": format!("https://hooks.test/{MARKER}") } });
    json!({ "bake": "10m", "checks": [merged(check, keys)] })
}

#[test]
fn another_request_under_a_used_request_id_is_refused_and_a_copy_is_not() {
    let (world, _) = fleet(["dev", "prod"]);
    let named = |request: Value| merged(request, &json!({ "request_id": "job-7" }));
    let held = named(file(1, &json!({ "approval": true })));
    let refusals = || world.history().iter().filter(|row| row.event == Event::Refused).count();
    assert_eq!(send(&world, &held).run.id, send(&world, &held).run.id);
    assert_eq!(refusals(), 0);
    send(&world, &named(json!({ "action": "cancel", "target": "campaign/patch" })));
    assert_eq!(refusals(), 1);
    control(&world, "cancel");
    send(&world, &named(file(2, &json!({}))));
    let last = world.history().into_iter().rfind(|row| row.request_id == "job-7").unwrap();
    assert!(last.detail.unwrap().contains("asked for something else"));
}

#[test]
fn a_campaign_that_is_being_cancelled_says_that_it_cannot_be_resumed() {
    let (world, [dev, _]) = fleet(["dev", "prod"]);
    let ask = |action: &str| json!({ "action": action, "target": "campaign/patch" });
    world.send_text(&file(1, &json!({})).to_string());
    world.until_sent(&dev, rollset_simulator::Action::Reimage, 1);
    world.send_text(&ask("cancel").to_string());
    world.wait(minutes(1) / 30);
    assert!(refusal(&world, &ask("resume")).contains("is being cancelled"));
}

#[test]
fn a_plan_gives_each_set_its_wave_and_names_those_that_no_wave_takes() {
    let names =
        [("dev", "dev", "web"), ("prod1", "prod", "web"), ("prod2", "prod", "db"), ("lab", "lab", "web")];
    let mut sets = names.map(|(name, env, image)| Set::of_env(name, env, image, 2)).to_vec();
    sets.push(Set::of_env("queue", "prod", "queue", 1));
    let world = world_of(&sets, 20);
    let mut file =
        merged(file(1, &json!({ "bake": "1h" })), &json!({ "images": [set::image(1), image_of("db", 7)] }));
    file["waves"][1]["max_sets"] = json!(1);
    let plan = world.plan_campaign(&file);
    let rows: Vec<_> =
        plan.sets.iter().map(|it| (it.set.target.name(), it.set.wave, it.set.to.clone().unwrap())).collect();
    assert_eq!(
        rows,
        [("dev", 0, set::image(1)), ("prod1", 1, set::image(1)), ("prod2", 1, image_of("db", 7))]
    );
    let left_out: Vec<_> = plan.left_out.iter().map(|it| (it.target.name(), it.runs_an_image)).collect();
    assert_eq!(left_out, [("lab", true), ("queue", false)]);
    assert_eq!(plan.notes, [format!("no wave before prod tries {}", image_of("db", 7))]);
    assert_eq!(plan.likely_time, minutes(60) + 3 * plan.sets[0].likely_time);

    let started = world.now();
    assert_eq!(send(&world, &file).run.state, RunState::Succeeded);
    assert!((0.9..1.1).contains(&world.since(started).div_duration_f64(plan.likely_time)));
    assert!(!world.plan_campaign(&file).has_work());
}

#[test]
fn a_wave_or_an_id_that_selects_nothing_refuses_the_whole_file() {
    let (world, [dev, _]) = fleet(["dev", "prod"]);
    let misspelt = format!("{}x", dev.id());
    for (keys, words) in [
        (json!({ "tags": { "env": "dve" } }), "wave dev selects no set"),
        (json!({ "tags": { "env": ["dev", "prod"] } }), "wave prod selects no set"),
        (json!({ "targets": [misspelt] }), "Azure has no scale set"),
        (json!({ "exclude": [misspelt] }), "exclude: no wave's scope has"),
    ] {
        assert!(refusal(&world, &file(1, &keys)).contains(words), "{keys}");
    }
    assert_eq!(world.calls(CallKind::PatchSet), 0);
}

#[test]
fn no_approval_is_given_beforehand_or_for_another_wave_and_a_second_apply_needs_one_too() {
    let (world, [_, prod]) = fleet(["dev", "prod"]);
    let (file, approve) = (
        file(1, &json!({ "bake": "30m", "approval": true })),
        json!({ "action": "approve", "target": "campaign/patch" }),
    );
    world.send_text(&file.to_string());
    world.wait(minutes(15));
    assert!(refusal(&world, &approve).contains("not waiting for approval yet"));
    world.settle();
    assert!(refusal(&world, &merged(approve.clone(), &json!({ "wave": "prod" }))).contains("is at wave dev"));
    assert_eq!(control(&world, "cancel").run.state, RunState::Cancelled);

    let started = world.now();
    assert_eq!(send(&world, &file).run.state, RunState::AwaitingApproval);
    assert!(world.since(started) > minutes(30) && world.touched(&prod).is_empty());
    assert_eq!(send(&world, &merged(approve, &json!({ "wave": "dev" }))).run.state, RunState::Succeeded);

    let started = world.now();
    assert_eq!(
        send(&world, &file).run.state,
        RunState::Succeeded,
        "with nothing to roll, nothing is waited for"
    );
    assert!(world.since(started) < minutes(5));
}

#[test]
fn a_wave_that_dies_while_it_waits_for_approval_halts_the_campaign() {
    for is_applied_again in [false, true] {
        let (world, [dev, prod]) = fleet(["dev", "prod"]);
        let file = file(1, &json!({ "approval": true }));
        send(&world, &file);
        if is_applied_again {
            control(&world, "cancel");
            send(&world, &file);
        }
        world.make_unhealthy(&dev, "0");
        world.wait(minutes(5));
        assert_stopped(
            &world.named("patch").unwrap().run,
            RunState::Halted,
            &["wave dev failed on PROD/dev"],
        );
        assert!(world.touched(&prod).is_empty());
    }
}

#[test]
fn a_wave_check_that_fails_halts_until_it_is_overridden() {
    let (world, [_, prod]) = fleet(["dev", "prod"]);
    world.degrade(1);
    let halted = send(&world, &file(1, &smoke_check(&json!({}))));
    assert_stopped(
        &halted.run,
        RunState::Halted,
        &["after wave dev, the check smoke failed", "--override smoke"],
    );
    assert_eq!(world.state().hooks.posts[0]["wave"], "dev");
    assert_eq!((control(&world, "resume").run.state, world.touched(&prod).len()), (RunState::Halted, 0));
    let resume =
        json!({ "action": "resume", "target": "campaign/patch", "override": ["smoke"], "note": "known" });
    assert_eq!(send(&world, &resume).run.state, RunState::Succeeded);
}

#[test]
fn a_wave_check_can_roll_the_campaign_back_and_a_silent_one_only_halts_it() {
    let (world, [dev, prod]) = fleet(["dev", "prod"]);
    let check = smoke_check(&json!({ "on_failure": "rollback" }));
    world.degrade(1);
    assert_stopped(&send(&world, &file(1, &check)).run, RunState::RolledBack, &["the check smoke failed"]);
    assert_eq!(world.on_image(&dev, 0), 2);
    world.state().hooks.silent.insert(String::new());
    assert_stopped(&send(&world, &file(2, &check)).run, RunState::Halted, &["had no verdict"]);
    assert_eq!((world.on_image(&dev, 2), world.touched(&prod).len()), (2, 0));
}

#[test]
fn a_rollback_leaves_an_image_that_the_sets_had_before_the_campaign() {
    let sets = [("dev1", "web"), ("dev2", "db"), ("prod1", "web"), ("prod2", "db")]
        .map(|(name, image)| Set::of_env(name, name.trim_end_matches(char::is_numeric), image, 1));
    let world = world_of(&sets, 20);
    for web in [1, 2] {
        send(
            &world,
            &merged(file(0, &json!({})), &json!({ "images": [set::image(web), image_of("db", 1)] })),
        );
    }
    assert_eq!(control(&world, "rollback").run.state, RunState::RolledBack);
    assert_eq!(
        sets.each_ref().map(|set| world.model_image(set)),
        ["web", "db", "web", "db"].map(|it| image_of(it, 1))
    );
}

#[test]
fn one_rollback_also_takes_back_what_an_earlier_apply_of_the_file_did() {
    let sets = ["dev1", "dev2", "prod1"]
        .map(|name| Set::of_env(name, name.trim_end_matches(char::is_numeric), "web", 1));
    let (world, file) = (world_of(&sets, 1), file(1, &json!({ "approval": true })));
    send(&world, &file);
    control(&world, "cancel");
    send(&world, &file);
    control(&world, "approve");
    assert_eq!(control(&world, "rollback").run.state, RunState::RolledBack);
    assert_eq!(sets.each_ref().map(|set| world.on_image(set, 0)), [1; 3]);
}

#[test]
fn no_set_goes_to_a_lower_version_whenever_it_got_the_higher_one() {
    let (world, [dev, prod]) = fleet(["dev", "prod"]);
    send(&world, &file(2, &json!({ "approval": true })));
    world.succeed(&prod.roll(Some(3)));
    assert_eq!(control(&world, "approve").run.state, RunState::Succeeded);
    let old = send(&world, &file(1, &json!({})));
    assert!(old.sets.iter().all(|set| set.reason.as_ref().is_some_and(|why| why.contains("higher version"))));
    assert_eq!((world.on_image(&dev, 2), world.on_image(&prod, 3)), (2, 2));
}

#[test]
fn campaigns_over_different_sets_run_side_by_side_and_over_the_same_sets_do_not() {
    let (world, [.., lab]) = fleet(["dev", "prod", "lab"]);
    let held = send(&world, &file(1, &json!({ "approval": true })));
    let other = merged(file(2, &json!({})), &json!({ "name": "other" }));
    assert!(refusal(&world, &other).contains("campaign/patch is under way, and has PROD/dev, PROD/prod too"));
    assert!(refusal(&world, &file(2, &json!({}))).contains("is under way for campaign/patch"));
    let now = send(&world, &merged(other, &json!({ "waves": [wave("lab", &json!({}))] })));
    assert_eq!(
        (world.on_image(&lab, 2), now.run.id, now.run.state),
        (2, held.run.id, RunState::AwaitingApproval)
    );
}

#[test]
fn a_wave_overrides_the_campaign_which_overrides_each_policy() {
    let (world, [dev, prod]) = fleet(["dev", "prod"]);
    for set in [&dev, &prod] {
        world.succeed(&merged(
            set.ask("configure"),
            &json!({ "rollout": { "require_approval": true, "canary_soak": "3h" } }),
        ));
    }
    let file = file(1, &json!({ "rollout": { "require_approval": false } }));
    let started = world.now();
    let held = send(&world, &merged(file, &json!({ "rollout": { "canary_soak": "1m" } })));
    assert_eq!(
        (held.run.state, world.on_image(&dev, 1), world.on_image(&prod, 1)),
        (RunState::AwaitingApproval, 2, 1)
    );
    assert!(world.since(started) < minutes(60));
    assert_eq!(control(&world, "approve").run.state, RunState::Succeeded);
}

#[test]
fn each_new_version_of_a_followed_image_takes_the_same_waves_and_a_bad_one_is_not_tried_twice() {
    let (world, [dev, prod]) = fleet(["dev", "prod"]);
    let publish = |version, events| {
        world.publish(version, vec![Replica::ready("westeurope")], events);
        world.tick();
        world.settle();
        world.named("patch").unwrap()
    };
    world.publish(1, vec![Replica::ready("westeurope")], 0);
    let following = json!({ "images": [set::image_definition()], "follow_image": {} });
    let file = merged(file(0, &json!({ "approval": true })), &following);
    send(&world, &file);
    assert_eq!(control(&world, "approve").images, [set::image(1)]);

    world.break_image(2, Defect::Unhealthy);
    world.publish(2, vec![Replica::ready("westeurope")], 1);
    world.settle();
    let rolled_back = control(&world, "rollback");
    world.tick();
    world.settle();
    assert_eq!(world.named("patch").unwrap().run.id, rolled_back.run.id);
    assert_eq!(send(&world, &file).images, [set::image(1)], "applying the file again passes over it too");

    assert_eq!(publish(3, 0).run.state, RunState::AwaitingApproval);
    control(&world, "approve");
    assert_eq!((world.on_image(&dev, 3), world.on_image(&prod, 3)), (2, 2));
    send(&world, &merged(file, &json!({ "follow_image": null })));
    assert_eq!(publish(4, 1).images, [set::image(3)]);
}

#[test]
fn careful_splits_a_lone_wave_and_never_rolls_both_regions_of_a_pair() {
    let set = |(name, region, instances): (&str, &str, usize)| {
        Set::of_env(name, "all", "web", instances).with_arguments(&json!({ "location": region }))
    };
    let sets = [
        ("big", "eastus", 3),
        ("north", "northeurope", 2),
        ("small", "eastus", 1),
        ("west", "westeurope", 2),
    ]
    .map(set);
    let world = world_of(&sets, 20);
    let keys = json!({ "waves": [wave("all", &json!({}))], "rollout": { "preset": "careful" } });
    let file = merged(file(1, &json!({})), &keys);
    let plan = world.plan_campaign(&file);
    let waves: Vec<_> =
        plan.waves.iter().map(|wave| (wave.name.as_str(), wave.bake.as_secs() / 3600)).collect();
    assert_eq!(waves, [("all.1", 12), ("all.2", 4), ("all.3", 0)]);
    let order: Vec<_> = plan.sets.iter().map(|it| (it.set.target.name(), it.set.wave)).collect();
    assert_eq!(order, [("small", 0), ("big", 1), ("north", 2), ("west", 2)]);

    // The referee takes a file with a preset for a plain roll of each set.
    world.start_campaign(&json!({ "image": set::image(1), "rollout": { "preset": "careful" } }));
    world.settle();
    let rows = world.history().into_iter().filter(|row| row.request_id.starts_with("campaign-"));
    let steps: Vec<_> = rows.filter(|row| matches!(row.event, Event::Started | Event::Ended)).collect();
    let names: Vec<_> = steps.iter().map(|row| row.target.as_ref().unwrap().short_name()).collect();
    assert_eq!(
        names,
        ["small", "big", "north", "west"]
            .map(|name| [format!("PROD/{name}"), format!("PROD/{name}")])
            .concat()
    );
    assert!(steps[2].time.duration_since(steps[1].time).as_hours() == 12);
}

/// Twelve sets of one instance in `dev` and two in `prod`, two at a time.
fn batched(dev: &Value) -> (World, Vec<Set>) {
    let set =
        |number| Set::of_env(&format!("set{number:02}"), if number < 12 { "dev" } else { "prod" }, "web", 1);
    let sets: Vec<_> = (0..14).map(set).collect();
    let world = world_of(&sets, 2);
    world.send_text(&file(1, dev).to_string());
    world.until("the bake", || world.named("patch").is_some_and(|it| it.waves[0].bake_ends_at.is_some()));
    (world, sets)
}

#[test]
fn finished_sets_are_watched_in_turn_at_a_fixed_rate() {
    let (world, sets) = batched(&json!({ "bake": "1h" }));
    let before = world.calls(CallKind::ListInstances);
    world.wait(minutes(10));
    assert!((36..=42).contains(&(world.calls(CallKind::ListInstances) - before)), "two sets every 30 s");
    world.make_unhealthy(&sets[7], "0");
    world.wait(minutes(6));
    assert_stopped(&world.named("patch").unwrap().run, RunState::Halted, &["failed on PROD/set07"]);

    world.intervene(Intervention::MakeHealthy { set: sets[7].id(), instance: "0".to_owned() });
    let resumed = world.now();
    assert_eq!(control(&world, "resume").run.state, RunState::Succeeded);
    assert!(world.since(resumed) > minutes(60), "the wave bakes again");
}

#[test]
fn sets_in_batches_are_counted_and_rolled_back_last_wave_first() {
    let (world, sets) = batched(&json!({ "bake": "1m" }));
    world.settle();
    let done = world.named("patch").unwrap();
    assert_eq!((done.sets.len(), done.run.instances.updated), (14, 14));
    assert_eq!(control(&world, "rollback").run.state, RunState::RolledBack);
    assert!(sets.iter().all(|set| world.on_image(set, 0) == 1));
    let rows = world
        .history()
        .into_iter()
        .filter(|row| (row.action, row.event) == (Some(ActionKind::Rollback), Event::Started));
    let mut first: Vec<_> = rows.take(2).map(|row| row.target.unwrap().short_name()).collect();
    first.sort();
    assert_eq!(first, ["PROD/set12", "PROD/set13"]);
}

#[test]
fn an_approval_that_follows_a_resume_at_once_leaves_no_set_paused() {
    let (world, _) = fleet(["dev", "prod"]);
    world.send_text(&file(1, &json!({})).to_string());
    world.until("the first update", || world.calls(CallKind::ManualUpgrade) > 0);
    world.send_text(&json!({ "action": "pause", "target": "campaign/patch" }).to_string());
    world.settle();
    world.state().chaos.drops_wake_ups = true;
    for action in ["resume", "approve"] {
        world.send_text(&json!({ "action": action, "target": "campaign/patch" }).to_string());
        world.wait(std::time::Duration::from_secs(1));
    }
    world.state().chaos.drops_wake_ups = false;
    world.wait(minutes(60));
    assert_eq!(world.named("patch").unwrap().run.state, RunState::Succeeded);
}
