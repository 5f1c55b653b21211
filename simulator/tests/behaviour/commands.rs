//! Managed Run Commands.

use rollset_simulator::{CallKind, Fault, Response};
use serde_json::{Value, json};

use crate::fleet::{NEW, OLD, instance, one_of_each};
use crate::support::{Rig, refusal};

fn put(rig: &mut Rig, id: &str, name: &str, mut properties: Value) -> Response {
    properties["source"]["script"] = "./drain.sh".into();
    let body = json!({ "location": "westeurope", "properties": properties });
    rig.send(&rig.request("PUT", &format!("{id}/runCommands/{name}")).with_json(&body))
}

fn read(rig: &mut Rig, id: &str) -> Value {
    rig.at("GET", &format!("{id}/runCommands/a?$expand=instanceView")).json()["properties"].take()
}

#[test]
fn a_failed_script_shows_only_in_the_instance_view_of_any_kind_of_guest() {
    for (mut rig, id) in one_of_each() {
        rig.declare(json!({ "kind": "script", "contains": "drain", "exit_code": 1 }));
        rig.declare(json!({ "kind": "script", "instance": id, "exit_code": 3, "error": "busy" }));
        rig.declare(json!({ "kind": "script", "image": NEW, "exit_code": 4 }));
        rig.declare(json!({ "kind": "script", "contains": "warm", "exit_code": 5 }));
        let created =
            put(&mut rig, &id, "a", json!({ "protectedParameters": [{ "name": "KEY", "value": "hidden" }] }));
        assert_eq!((created.status, &rig.outcome(&created)["status"]), (201, &json!("Succeeded")));
        let command = read(&mut rig, &id);
        let view = &command["instanceView"];
        let shown =
            json!([command["provisioningState"], view["executionState"], view["exitCode"], view["error"]]);
        assert_eq!(shown, json!(["Succeeded", "Failed", 3, "busy"]));
        assert!(!format!("{command}{}", created.json()).contains("hidden"));

        let truth = rig.checks();
        let run = &truth.executions[0];
        assert_eq!(
            (run.image.as_str(), run.protected_parameters[0].1.as_str(), run.exit_code),
            (OLD, "hidden", Some(3))
        );
        assert_eq!(truth.guests[0].commands, ["a"]);
    }
}

#[test]
fn an_asynchronous_command_succeeds_when_it_starts_and_deleting_it_stops_the_script() {
    let (mut rig, id) = (Rig::fleet(1, |_| {}), instance("0"));
    rig.declare(json!({ "kind": "script", "seconds": 600 }));
    let created = put(&mut rig, &id, "a", json!({ "asyncExecution": true }));
    rig.wait(30);
    assert_eq!(rig.poll(&created).json()["status"], "Succeeded");
    assert_eq!(read(&mut rig, &id)["instanceView"]["executionState"], "Running");
    let path = format!("{id}/runCommands/a");
    assert_eq!(rig.at("DELETE", &path).status, 202);
    rig.settle();
    assert_eq!((rig.at("GET", &path).status, rig.at("DELETE", &path).status), (404, 204));
    assert_eq!(rig.checks().executions[0].exit_code, None);
}

#[test]
fn a_timeout_is_a_failure_which_fails_the_operation_only_on_request() {
    let (mut rig, id) = (Rig::fleet(1, |_| {}), instance("0"));
    rig.declare(json!({ "kind": "script", "seconds": 600 }));
    for (strict, status) in [(false, "Succeeded"), (true, "Failed")] {
        let written = put(
            &mut rig,
            &id,
            "a",
            json!({ "timeoutInSeconds": 10, "treatFailureAsDeploymentFailure": strict }),
        );
        rig.wait(36);
        assert_eq!(rig.poll(&written).json()["status"], status);
        assert_eq!(read(&mut rig, &id)["instanceView"]["executionState"], "Failed");
    }
}

#[test]
fn a_command_needs_a_location_a_running_vm_and_one_of_25_places() {
    let (mut rig, id) = (Rig::fleet(2, |_| {}), instance("0"));
    let bare = rig.request("PUT", &format!("{id}/runCommands/a")).with_json(&json!({}));
    assert_eq!(refusal(&rig.send(&bare)), (400, "LocationRequired".to_owned()));
    assert_eq!(
        (0..26).filter(|name| put(&mut rig, &id, &name.to_string(), json!({})).status == 201).count(),
        25
    );
    rig.external_change(json!({ "kind": "set_power", "instance": "1", "power": "stopped" }));
    assert_eq!(put(&mut rig, &instance("1"), "a", json!({})).status, 409);
}

#[test]
fn settings_decide_whether_a_repeated_put_and_a_reimage_run_the_script_again() {
    for (on_put, on_reimage, runs) in [(true, true, [2, 3]), (false, true, [1, 2]), (true, false, [2, 2])] {
        let mut rig = Rig::fleet(1, |settings| {
            settings.checks.identical_put_runs_again = on_put;
            settings.checks.command_runs_after_reimage = on_reimage;
        });
        for status in [201, 200] {
            assert_eq!(put(&mut rig, &instance("0"), "a", json!({})).status, status);
            rig.settle();
        }
        let before = rig.checks().executions.len();
        rig.run("reimage", &["0"]);
        assert_eq!([before, rig.checks().executions.len()], runs);
    }
}

#[test]
fn a_command_waits_for_a_reimage_and_ends_with_its_instance() {
    let mut rig = Rig::fleet(2, |_| {});
    rig.post("reimage", &["0"]);
    let [waiting, doomed] = ["0", "1"].map(|id| put(&mut rig, &instance(id), "a", json!({})));
    rig.external_change(json!({ "kind": "delete_instance", "instance": "1" }));
    rig.wait(50);
    assert!(rig.checks().executions.is_empty());
    assert_eq!([waiting, doomed].map(|call| rig.outcome(&call)["status"].take()), ["Succeeded", "Canceled"]);
}

#[test]
fn a_write_whose_reply_is_lost_runs_its_script() {
    let mut rig = Rig::fleet(1, |_| {});
    rig.arm(CallKind::PutRunCommand, Fault::LoseReply);
    let body = json!({ "location": "westeurope", "properties": { "source": { "script": "true" } } });
    let request = rig.request("PUT", &format!("{}/runCommands/a", instance("0"))).with_json(&body);
    assert!(rig.try_send(&request).into_response().is_none());
    rig.settle();
    assert_eq!(rig.checks().executions[0].exit_code, Some(0));
}
