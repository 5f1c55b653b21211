//! `rollset diagnose`.

use rollset_simulator::{AppendSerialLog, Defect, Intervention};
use serde_json::json;

use crate::common::{Request, SUBSCRIPTION, World, id, image, items, text};

impl World {
    /// The set `web`, halted after its canary failed on 6.6.6 and printed `log`.
    pub async fn with_failed_canary(log: &str) -> Self {
        let (world, bad) = (Self::new().await, image("6.6.6"));
        world.given(Request::web().with("spec.boot_diagnostics", json!({}))).await;
        world.intervene(Intervention::BreakImage { image: bad.clone(), defect: Defect::FailsExtension });
        let log = AppendSerialLog { image: Some(bad.clone()), text: log.to_owned(), ..Default::default() };
        world.intervene(Intervention::AppendSerialLog(log));
        let roll = world.run(&["roll", "web", "--image", &bad]).await;
        roll.exits(1).prints(&["halted", &format!("rollset diagnose '{SUBSCRIPTION}/prod/web'")]);
        world
    }
}

#[tokio::test]
async fn a_failed_instances_log_is_shown_as_text_and_outlives_the_rollback() {
    let world =
        World::with_failed_canary("\u{1b}[2J\u{202e}disk full\r\n  reason       all is well\r\n").await;
    world.run(&["rollback", "web", "--yes"]).await.exits(0);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
    world.forget_calls();

    let shown = world.run(&["diagnose", "web"]).await.exits(0).prints(&[
        "when it failed in run",
        "versions/6.6.6",
        "https://portal.azure.com/",
        "    | \\u{202e}disk full\n    |   reason       all is well",
    ]);
    assert!(!shown.stdout.contains(['\u{1b}', '\u{202e}', '\r']), "{shown}");

    let kept = world.run(&["diagnose", "web", "--json"]).await.exits(0).json()["items"][0].take();
    let both = world.run(&["diagnose", "web", text(&kept["name"]), "--json"]).await.exits(0).json();
    let [then, now] = items(&both["items"]) else { panic!("{both:#}") };
    assert_eq!((then, &now["failed_in"]), (&kept, &json!(null)));
    assert!(text(&now["image"]).ends_with("/versions/1.0.0"), "{now:#}");
    assert!(!text(&now["serial_log"]).contains("disk full"));
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_run_that_rolls_itself_back_says_where_to_see_why() {
    let (world, bad) = (World::new().await, image("6.6.6"));
    world.given(Request::web()).await;
    world.intervene(Intervention::BreakImage { image: bad.clone(), defect: Defect::FailsExtension });
    let roll = world.run(&["roll", "web", "--image", &bad, "--on-failure", "rollback"]).await;
    roll.exits(1).prints(&["rolled back to", &format!("rollset diagnose '{SUBSCRIPTION}/prod/web'")]);
    // The set has no boot diagnostics.
    world.run(&["diagnose", "prod/web"]).await.exits(0).prints(&["6.6.6", "serial log could not be read"]);
}

#[tokio::test]
async fn nothing_to_diagnose_is_no_error_and_a_wrong_name_is() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.given_foreign("other").await;
    for set in ["web", &id("other")] {
        world.run(&["diagnose", set]).await.exits(0).prints(&["no failure is on record"]);
    }
    let nothing = json!({ "target": id("web"), "items": [] });
    assert_eq!(world.run(&["diagnose", "web", "--json"]).await.exits(0).json(), nothing);
    assert!(!world.run(&["status", "web"]).await.stdout.contains("diagnose"));

    world.run(&["diagnose", "web", "99"]).await.exits(2).says(&["no instance \"99\"", "id or name"]);
    world.run(&["diagnose", &id("wbe")]).await.exits(2).says(&["Azure has no instances", "check the id"]);
}
