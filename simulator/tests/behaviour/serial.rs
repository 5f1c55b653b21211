//! Boot diagnostics and the serial log.

use rollset_simulator::Request;
use serde_json::json;

use crate::fleet::{NEW, OLD, instance, one_of_each};
use crate::support::{Rig, uniform};

fn download(rig: &mut Rig, id: &str) -> Request {
    let urls = rig.at("POST", &format!("{id}/retrieveBootDiagnosticsData")).json();
    Request::new("GET", urls["serialConsoleLogBlobUri"].as_str().unwrap())
}

fn log(rig: &mut Rig, id: &str) -> String {
    let request = download(rig, id);
    let blob = rig.send(&request).body;
    assert_eq!(blob.len() % 512, 0);
    String::from_utf8(blob).unwrap().trim_end_matches('\0').to_owned()
}

#[test]
fn the_log_of_any_kind_of_guest_names_its_image_and_can_be_added_to() {
    for (mut rig, id) in one_of_each() {
        rig.declare(json!({ "kind": "append_serial_log", "instance": id, "text": "more" }));
        let log = log(&mut rig, &id);
        assert!(log.contains(OLD) && log.contains('\x1b') && log.ends_with("login:\r\nmore"), "{log}");
    }
}

#[test]
fn the_last_line_tells_the_defect() {
    for (mut intervention, line) in [
        (json!({ "kind": "break_image", "defect": "unhealthy" }), "Failed to start"),
        (json!({ "kind": "break_image", "defect": "fails_extension" }), "Enable failed"),
        (json!({ "kind": "break_image", "defect": "fails_provisioning" }), "Kernel panic"),
        (json!({ "kind": "break_image_later", "after": 5, "every": 1 }), "Out of memory"),
    ] {
        let mut rig = Rig::fleet(1, |_| {});
        intervention["image"] = NEW.into();
        rig.declare(intervention);
        rig.release(&["0"]);
        let log = log(&mut rig, &instance("0"));
        assert!(log.contains(NEW) && log.lines().last().unwrap().contains(line), "{log}");
    }
}

#[test]
fn a_reimage_erases_the_log_and_a_deletion_the_blob() {
    let (mut rig, id) = (Rig::fleet(1, |_| {}), instance("0"));
    rig.declare(json!({ "kind": "append_serial_log", "instance": id, "text": "evidence" }));
    rig.post("reimage", &["0"]);
    assert_eq!(log(&mut rig, &id), "");
    rig.settle();
    assert!(log(&mut rig, &id).ends_with("login:\r\n"));
    let request = download(&mut rig, &id);
    rig.external_change(json!({ "kind": "delete_instance", "instance": "0" }));
    rig.settle();
    assert_eq!(rig.send(&request).status, 404);
}

#[test]
fn the_blob_serves_ranges_that_have_a_start() {
    let mut rig = Rig::fleet(1, |_| {});
    let request = download(&mut rig, &instance("0"));
    for (header, range, status, length) in [
        ("range", "bytes=0-9", 206, Some(10)),
        ("x-ms-range", "bytes=500-", 206, Some(12)),
        ("range", "bytes=500-9999", 206, Some(12)),
        ("range", "bytes=-10", 200, Some(512)),
        ("x-ms-range", "bytes=-10", 400, None),
        ("range", "bytes=512-", 416, None),
    ] {
        let response = rig.send(&request.clone().with_header(header, range));
        assert_eq!(
            (response.status, (status < 400).then_some(response.body.len())),
            (status, length),
            "{range}"
        );
    }
}

#[test]
fn the_blob_needs_its_signature_in_time_and_no_token() {
    let mut rig = Rig::fleet(1, |_| {});
    let request = download(&mut rig, &instance("0"));
    assert_eq!(rig.send(&Request::new("GET", request.url.replace("sig=", "sig=x"))).status, 403);
    assert_eq!(rig.send(&request.clone().with_bearer(&rig.token)).status, 403);
    assert_eq!(rig.checks().leaked_tokens, 1);
    rig.wait(2 * 3600);
    assert_eq!(rig.send(&request).status, 403);
}

#[test]
fn an_instance_without_boot_diagnostics_has_no_urls() {
    assert_eq!(
        Rig::of(&uniform(1)).call("POST", "/virtualMachines/0/retrieveBootDiagnosticsData").status,
        409
    );
}
