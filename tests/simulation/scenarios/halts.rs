//! What a halt for harm does to the model, and what comes after it.

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Defect, Intervention};
use serde_json::json;

use super::{assert_mentions, assert_stopped, in_any_set, in_both_kinds, with, with_foreign};
use crate::set::{self, Set, merged};

#[test]
fn a_halt_undoes_the_write_so_that_scale_out_makes_good_instances() {
    in_any_set(4, |world, set| {
        world.break_image(1, Defect::Unhealthy);
        let run = world.run(&set.roll(Some(1)));
        assert_stopped(&run, RunState::Halted, &["unhealthy", "model is back on", "1.0.0"]);
        assert_eq!((run.instances.failed, run.instances.pending, run.changes.len()), (1, 3, 1));
        world.autoscale(set, 8);
        assert_eq!((world.serving(set), world.on_image(set, 1), world.touched(set).len()), (7, 1, 1));
    });
}

#[test]
fn resume_writes_the_change_again_as_often_as_it_halts() {
    in_any_set(3, |world, set| {
        world.break_image(1, Defect::Unhealthy);
        world.run(&set.roll(Some(1)));
        assert_stopped(&world.control(set, "resume"), RunState::Halted, &["model is back on"]);
        assert_eq!(world.calls(CallKind::PatchSet), 4);

        world.intervene(Intervention::MendAll);
        world.intervene(Intervention::MakeHealthy { set: set.id(), instance: world.touched(set).remove(0) });
        let run = world.control(set, "resume");
        assert_eq!((run.state, run.instances.updated), (RunState::Succeeded, 3));
        assert_eq!((world.model_image(set), world.reimages(set)), (set::image(1), vec![1; 3]));
    });
}

#[test]
fn a_halt_puts_back_secrets_too() {
    in_both_kinds(2, |set| {
        let world = with(set);
        world.intervene(Intervention::BreakCustomData {
            containing: "data-1".to_owned(),
            defect: Defect::Unhealthy,
        });
        assert_eq!(world.run(&set.with_data(1).apply()).state, RunState::Halted);
        world.autoscale(set, 4);
        assert_eq!(world.serving(set), 3);
    });
}

#[test]
fn a_halt_leaves_somebody_elses_write_alone_and_says_so() {
    in_both_kinds(3, |set| {
        let world = with_foreign(set);
        world.break_image(1, Defect::Unhealthy);
        world.write_image(set, 1);
        assert_stopped(&world.run(&set.roll(None)), RunState::Halted, &["scale-out", "`rollback`"]);
        assert_eq!((world.model_image(set), world.calls(CallKind::PatchSet)), (set::image(1), 0));
    });
}

#[test]
fn drift_repair_leaves_a_halted_set_alone() {
    in_both_kinds(2, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        let run = world.run(&merged(set.with_image(1).apply(), &json!({ "drift": "repair" })));
        for control in [None, Some("cancel")] {
            let ended = control.map_or(run.clone(), |control| world.control(set, control));
            world.tick();
            world.settle();
            assert_eq!((world.current(set).unwrap().id, world.on_image(set, 1)), (ended.id, 1));
        }
    });
}

#[test]
fn releasing_a_halted_set_says_what_is_left_behind() {
    let set = Set::new(set::Kind::Uniform, 2);
    let world = with(&set);
    world.break_image(1, Defect::Unhealthy);
    world.run(&set.with_image(1).apply());
    assert_mentions(&[world.dry_run(&set.ask("release")).to_string()], "can no longer be rolled back");
    assert_mentions(&world.succeed(&set.ask("release")).warnings, "can no longer be rolled back");
}
