//! `diagnose`: what is kept of an instance when it fails.

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Defect};
use serde_json::json;

use super::{assert_mentions, in_both_kinds, with};
use crate::set::{self, Kind, Set};

fn logging(set: &Set) -> Set {
    set.with_arguments(&json!({ "boot_diagnostics": {} })).with_rollout(json!({ "on_failure": "rollback" }))
}

#[test]
fn the_serial_log_outlives_the_rollback_that_erases_it_and_holds_no_secret() {
    in_both_kinds(3, |set| {
        let set = logging(set);
        let world = with(&set);
        world.break_image(1, Defect::FailsExtension);
        let text = format!("\u{1b}[31m{}disk full\r\n", set::custom_data(0));
        world.declare(json!({ "kind": "append_serial_log", "image": set::image(1), "text": text }));
        let run = world.run(&set.roll(Some(1)));
        assert_eq!(run.state, RunState::RolledBack);

        let [kept] = &world.diagnose(&set, None)[..] else { panic!("one instance has failed") };
        let log = kept.serial_log.as_deref().unwrap();
        assert!(
            log.contains("1.1.0") && log.ends_with("(secret)disk full") && !log.contains('\u{1b}'),
            "{log}"
        );
        assert_eq!((kept.failed_in.as_ref(), &kept.notes[..]), (Some(&run.id), &[][..]));
        assert!(kept.private_ip.is_some() && kept.portal_url.contains("/resource/subscriptions/"));
        assert_mentions(&kept.statuses, "failed");

        let both = world.diagnose(&set, Some(&kept.instance.0));
        assert!(both[1].failed_in.is_none() && both[1].serial_log.as_ref().unwrap().contains("1.0.0"));
        world.audit();
    });
}

#[test]
fn a_log_that_cannot_be_read_is_noted_and_holds_up_no_rollback() {
    let set = Set::new(Kind::Uniform, 12)
        .with_rollout(json!({ "on_failure": "rollback", "canary": 0, "max_unavailable": 12 }));
    let world = with(&set);
    world.break_image(1, Defect::Unhealthy);
    assert_eq!(world.run(&set.roll(Some(1))).state, RunState::RolledBack);
    assert_eq!(world.calls(CallKind::RetrieveBootDiagnostics), 5);
    assert_mentions(&world.diagnose(&set, None)[0].notes, "its serial log could not be read");
}

#[test]
fn an_instance_that_is_down_now_comes_before_what_an_earlier_run_kept() {
    let set = logging(&Set::new(Kind::Uniform, 3));
    let world = with(&set);
    world.break_image(1, Defect::Unhealthy);
    world.run(&set.roll(Some(1)));
    world.succeed(&set.roll(Some(2)));
    world.declare(json!({ "kind": "make_unhealthy", "set": set.id(), "instance": "2" }));
    world.wait(super::minutes(1));
    let are_kept: Vec<_> = world.diagnose(&set, None).iter().map(|it| it.failed_in.is_some()).collect();
    assert_eq!(are_kept, [false, true]);
}
