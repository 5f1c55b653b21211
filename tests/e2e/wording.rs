//! What a tired person reads: a plan, progress, a halt and a rollback.

use rollset_simulator::{Defect, Intervention};
use serde_json::json;

use crate::common::{Request, SCOPE, World, assert_mentions, id, image};

#[track_caller]
fn assert_lacks(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| !text.contains(part)), "one of {parts:?} is in:\n{text}");
}

#[tokio::test]
async fn a_plan_leads_with_its_effect_and_says_no_changes_only_if_there_are_none() {
    let world = World::new().await;
    world.given_foreign("web").await;
    let plan = async |more: &[&str]| {
        world.command(&["roll", "prod/web", "--dry-run"]).args(more).run().await.exits(0).stdout
    };
    let lead = "prod/web: 3 OS disks will be erased. At least 2 of 3 will serve throughout.\n";
    let new_image = plan(&["--image", "1.5.0"]).await;
    assert!(new_image.starts_with(lead), "{new_image}");
    assert_mentions(
        &new_image,
        &[
            "web 1.0.0 -> web 1.5.0",
            "Order: a canary of 1 first, then one at a time.",
            "Likely time",
            "Rules: ",
        ],
    );
    assert_lacks(&new_image, &["in place", "/versions/"]);
    assert!(plan(&[]).await.starts_with("prod/web: No changes.\n"));

    assert_mentions(&plan(&["--image", "1.5.0", "--reimage", "never"]).await, &["may lose its OS disk"]);

    world.change_image("1.5.0");
    let stale = plan(&[]).await;
    assert!(stale.starts_with(lead), "{stale}");
    assert_lacks(&stale, &["No changes"]);
}

#[tokio::test]
async fn progress_is_a_line_for_each_event_with_the_stage_and_the_time_left() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let said = world
        .run(&["roll", "web", "--image", "2.0.0", "--stage", "1", "--stage", "100%,1s"])
        .await
        .exits(0)
        .stderr;
    assert_mentions(
        &said,
        &[
            "prod/web: stage 1 of 2; 0 of 3 updated; waiting for Azure to reimage instance 0; about 6m left\n",
            "prod/web: stage 2 of 2; 1 of 3 updated; waiting for Azure to reimage instances 1, 2; about 3m left\n",
        ],
    );
    assert!(said.lines().zip(said.lines().skip(1)).all(|(one, next)| one != next), "{said}");
    let campaign = world.run(&["roll", "--scope", SCOPE, "--image", &image("3.0.0")]).await.exits(0);
    assert_mentions(&campaign.stderr.to_lowercase(), &["waiting for wave 0: prod/web"]);
}

#[tokio::test]
async fn the_rollback_of_another_tools_set_raises_no_alarm_over_instances_that_never_changed() {
    let world = World::new().await;
    world.given_foreign("web").await;
    world.intervene(Intervention::BreakImage { image: image("1.6.0"), defect: Defect::Unhealthy });
    world.run(&["roll", "prod/web", "--image", "1.6.0", "--health-timeout", "1s"]).await.exits(1);
    let back = world.run(&["rollback", "web"]).await.exits(0).prints(&["1 restored, 2 never changed"]);
    assert_lacks(&back.stdout, &["stale", "warning"]);
}

#[tokio::test]
async fn a_campaign_says_what_its_rollback_returns_to_and_what_a_wave_has_not_tried() {
    let world = World::new().await;
    for env in ["dev", "prod"] {
        world.put_tagged(&id(env), 1, &image("1.0.0"), env);
    }
    world.settle().await;
    let file = |version, [dev, prod]: [bool; 2]| {
        let wave = |env, approval| json!({ "name": env, "scopes": [SCOPE], "tags": { "env": env }, "approval": approval });
        Request(
            json!({ "action": "campaign", "name": "all", "images": [image(version)], "waves": [wave("dev", dev), wave("prod", prod)] }),
        )
    };
    world
        .feed("plan", file("2.0.0", [false, true]))
        .run()
        .await
        .exits(0)
        .prints(&["to hold before it, give dev one"]);
    for _ in 0..2 {
        world.feed("apply", file("2.0.0", [false; 2])).run().await.exits(0);
    }
    let preview = world.run(&["rollback", "campaign/all", "--dry-run"]).await.exits(0).prints(&["web 1.0.0"]);
    assert_lacks(&preview.stdout, &["2.0.0"]);
    world.run(&["rollback", "campaign/all"]).await.exits(0).prints(&["undoes       web 2.0.0", "2 restored"]);

    world.feed("apply", file("3.0.0", [true, false])).run().await.exits(4);
    world.run(&["history", "campaign/all"]).await.exits(0).prints(&["wave dev is done and healthy"]);
    world.run(&["cancel", "campaign/all"]).await.exits(0);
    world.feed("apply", file("2.5.0", [true, false])).run().await.exits(4);
    world.run(&["history", "campaign/all"]).await.exits(0).prints(&["wave dev has tried nothing"]);
}

#[tokio::test]
async fn a_halt_says_what_failed_and_what_to_paste_and_the_rollback_reads_as_a_success() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.intervene(Intervention::BreakImage { image: image("1.6.0"), defect: Defect::Unhealthy });
    let halt =
        world.run(&["roll", "web", "--image", "1.6.0", "--health-timeout", "1s"]).await.exits(1).stdout;
    assert_eq!(world.run(&["status", "web"]).await.exits(0).stdout, halt);
    assert!(halt.starts_with("prod/web: roll halted. 2 of 3 instances are healthy.\n"), "{halt}");
    let facts = ["reports unhealthy 1s after its reimage", "instance 0 is host web000000, on web 1.6.0"];
    assert_mentions(&halt, &facts);
    assert_mentions(
        &halt,
        &["before       web 1.0.0", "asked for    web 1.6.0", "policy       max_unavailable: 2"],
    );
    assert_lacks(&halt, &["unique_id", "/versions/"]);

    let paste = async |purpose: &str| {
        let line = halt.lines().find_map(|line| line.trim().strip_prefix(purpose)).unwrap();
        let words = shlex::split(line).unwrap();
        world.run(&words[1..].iter().map(String::as_str).collect::<Vec<_>>()).await.exits(0).stdout
    };
    assert_mentions(&paste("to see why").await, &["instance 0 (web_0)", "web 1.6.0"]);
    let back = paste("to go back").await;
    assert!(
        back.starts_with("prod/web: rolled back to web 1.0.0. 3 of 3 instances are healthy.\n"),
        "{back}"
    );
    assert_mentions(&back, &["1 restored, 2 never changed"]);
    assert_lacks(&back, &["rolled_back", "updated", "warning"]);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
    world.run(&["diagnose", "web", "web000000"]).await.exits(0).prints(&["web 1.6.0"]);
}
