//! A set's policy from the command line: `configure`, and the requests that start from it.

use serde_json::json;

use crate::common::{Request, World, id, image, text};

#[tokio::test]
async fn configure_stores_a_policy_for_a_foreign_set_and_writes_nothing() {
    let world = World::new().await;
    world.given_foreign("web").await;
    let web = id("web");
    let flags = ["--require-approval", "--max-unavailable", "1", "--drift", "report"];
    world.command(&["configure", &web]).args(&flags).run().await.exits(0).prints(&["require_approval"]);
    let from_file = world.command(&["configure", "web", "--file", "-"]).stdin("rollout: { canary: 2 }");
    from_file.run().await.exits(0);
    world.run(&["configure", "web", "--unset", "max-unavailable"]).await.exits(0);

    let policy = world.run(&["configure", "web", "--json"]).await.exits(0).json();
    assert_eq!(policy["rollout"], json!({ "canary": 2, "require_approval": true }));
    assert_eq!((text(&policy["drift"]), world.writes()), ("report", Vec::new()));
}

#[tokio::test]
async fn changing_a_soak_keeps_the_wave_and_changing_the_wave_keeps_the_soak() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let following = async |flags: &[&str]| {
        world.command(&["configure", "web", "--json"]).args(flags).run().await.exits(0).json()["follow_image"]
            .take()
    };
    following(&["--wave", "2"]).await;
    assert_eq!(following(&["--wave-soak", "1h"]).await, json!({ "wave": 2, "wave_soak": "1h" }));
    assert_eq!(following(&["--wave", "3"]).await, json!({ "wave": 3, "wave_soak": "1h" }));
    world.run(&["roll", "web", "--follow-image"]).await.exits(0);
    assert_eq!(following(&[]).await, json!({ "wave": 3, "wave_soak": "1h" }));
}

#[tokio::test]
async fn a_blank_flag_does_not_pass_for_its_default() {
    let world = World::new().await;
    world.given(Request::web()).await;
    for (command, flag) in [
        ("roll", "--image"),
        ("roll", "--drain-url"),
        ("roll", "--canary-soak"),
        ("configure", "--max-unavailable"),
        ("approve", "--run-id"),
        ("approve", "--wave"),
        ("rollback", "--to"),
    ] {
        world.run(&[command, "web", flag, ""]).await.exits(2).says(&[&format!("{flag}: is blank")]);
    }
}

#[tokio::test]
async fn configure_refuses_a_key_of_one_request_and_keeps_what_it_had() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let before = world.run(&["configure", "web", "--json"]).await.exits(0).json();
    for (file, key) in [("rollout: { allow_data_loss: true }", "allow_data_loss"), ("rollot: {}", "rollot")] {
        world.command(&["configure", "web", "--file", "-"]).stdin(file).run().await.exits(2).says(&[key]);
    }
    world.run(&["configure", "web", "--unset", "windows"]).await.exits(2).says(&["--unset", "`window`"]);
    assert_eq!(world.run(&["configure", "web", "--json"]).await.exits(0).json(), before);
}

#[tokio::test]
async fn a_roll_keeps_to_the_policy_unless_it_is_an_emergency() {
    let world = World::new().await;
    world.given(Request::web().with("rollout.require_approval", true)).await;
    let (second, third) = (image("2.0.0"), image("3.0.0"));
    world
        .run(&["roll", "web", "--image", &second, "--dry-run"])
        .await
        .exits(0)
        .prints(&["Rules:", "approval"]);
    world.run(&["roll", "web", "--image", &second, "--yes"]).await.exits(4);
    assert_eq!(world.versions(), ["2.0.0", "1.0.0", "1.0.0"]);
    world.run(&["cancel", "web"]).await.exits(0);

    world.run(&["roll", "web", "--image", &third, "--yes", "--emergency", " "]).await.exits(2);
    world.run(&["roll", "web", "--image", &third, "--yes", "--emergency", "CVE-1"]).await.exits(0);
    assert_eq!(world.versions(), ["3.0.0"; 3]);
    world.run(&["history", "web"]).await.exits(0).prints(&["emergency: CVE-1"]);
    world.run(&["configure", "web"]).await.exits(0).prints(&["require_approval"]);
}
