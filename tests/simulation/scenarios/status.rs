//! What `status` and the API say of a set is so.

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Defect, Fault, Request};
use serde_json::json;

use super::{in_both_kinds, minutes, with};
use crate::set::{Kind, Set};

#[test]
fn canaries_that_a_cancel_leaves_unhealthy_count_as_failed() {
    in_both_kinds(20, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        world.send(&set.with_rollout(json!({ "canary": 3 })).roll(Some(1)));
        world.until("the canaries", || world.reimages(set).iter().sum::<u32>() == 3);
        world.wait(minutes(1));
        let run = world.control(set, "cancel");
        assert_eq!((run.state, run.instances.failed, run.instances.pending), (RunState::Cancelled, 3, 17));
        assert_eq!(world.stages(set).iter().filter(|stage| *stage == "failed").count(), 3);
        assert_eq!(world.summary(set)["condition"], "degraded");
    });
}

#[test]
fn a_drift_check_that_fails_keeps_what_was_known() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    world.write_image(&set, 7);
    for _ in 0..2 {
        world.tick();
        world.settle();
        world.arm_fault(
            CallKind::GetSet,
            1,
            Fault::Refuse { status: 403, code: "AuthorizationFailed".to_owned() },
        );
    }
    let drift = world.drift(&set).unwrap();
    assert!(drift.error.is_some() && drift.drifted && !drift.fields.is_empty(), "{drift:?}");
    assert_eq!(world.summary(&set)["drifted"], true);
}

#[test]
fn a_set_that_is_down_or_deleted_says_so_whatever_its_last_run_did() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let checked = || {
            world.tick();
            world.settle();
            (world.summary(set)["condition"].take(), world.status_json(set)["health"]["serving"].take())
        };
        assert_eq!(world.summary(set)["condition"], "healthy");
        for (instance, expected) in world.ids(set).iter().zip([("degraded", 1), ("down", 0)]) {
            world.make_unhealthy(set, instance);
            assert_eq!(checked(), (json!(expected.0), json!(expected.1)));
        }
        world.call_azure(Request::new(
            "DELETE",
            format!("https://management.azure.com{}?api-version=2025-04-01", set.id()),
        ));
        world.wait(minutes(10));
        assert_eq!(checked(), (json!("deleted"), json!(0)));
    });
}

#[test]
fn a_rolling_set_shows_its_updated_instances_and_offers_no_pause() {
    let set = Set { upgrade_mode: "Rolling", ..Set::new(Kind::Uniform, 3) };
    let world = with(&set);
    world.send(&set.roll(Some(1)));
    world.until("the second batch", || {
        world.on_image(&set, 1) == 1 && world.ids_where(&set, |it| it.busy).len() == 1
    });
    assert_eq!(world.stages(&set), ["done", "updating", "pending"]);
    assert_eq!(world.status_json(&set)["controls"], json!(["cancel", "rollback"]));
}

#[test]
fn a_rollback_is_not_offered_for_a_run_that_has_changed_nothing() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    world.succeed(&set.roll(Some(1)));
    assert_eq!(world.status_json(&set)["controls"], json!(["rollback"]));
    let idle = world.succeed(&set.roll(Some(1)));
    assert_eq!(world.status_json(&set)["controls"], json!([]));
    let named = crate::set::merged(set.ask("rollback"), &json!({ "run_id": idle.id }));
    assert!(world.refusal(&named).contains("is not the last that changed the instances"));
}
