//! Surge from the command line.

use rollset_simulator::{CallKind, Defect, Intervention, Moment};

use crate::common::{Command, Request, World, id, image};

fn roll(world: &World, version: &str) -> Command {
    let surge = ["--max-surge", "2", "--max-unavailable", "0"];
    world.command(&["roll", &id("web"), "--image", &image(version)]).args(&surge)
}

fn assert_as_large_as_it_was(world: &World) {
    assert_eq!(world.each(|instance| instance.instance_id), ["0", "1", "2"]);
    assert_eq!(world.truth("web").model["sku"]["capacity"], 3);
}

#[tokio::test]
async fn the_plan_tells_of_the_extra_instances_and_the_history_of_their_coming_and_going() {
    let world = World::new().await;
    world.given_foreign("web").await;
    roll(&world, "2.0.0")
        .args(&["--dry-run"])
        .run()
        .await
        .exits(0)
        .prints(&["Surge: 2 extra", "disks go with them"]);
    assert_eq!(world.writes(), []);

    roll(&world, "2.0.0").run().await.exits(0).prints(&["3 of 3 updated"]);
    assert_eq!((world.versions(), world.reimages()), (vec!["2.0.0".to_owned(); 3], vec![1; 3]));
    assert_as_large_as_it_was(&world);
    let details: Vec<_> = world.history("surge").await.iter().map(|row| row["detail"].clone()).collect();
    assert_eq!(details, ["adding 2 extra instances", "deleting the extra instances 3, 4"]);
}

#[tokio::test]
async fn a_process_that_is_killed_as_azure_adds_or_deletes_them_leaves_none_behind() {
    let world = World::new().await;
    world.given_foreign("web").await;
    // The first write is of the model.
    for (kind, skipped) in [(CallKind::PatchSet, 1), (CallKind::DeleteInstances, 0)] {
        roll(&world, "2.0.0").killed_in(&world.azure.trap(kind, skipped, Moment::AfterEffect)).await;
    }
    roll(&world, "2.0.0").run().await.exits(0);
    assert_eq!((world.versions(), world.reimages()), (vec!["2.0.0".to_owned(); 3], vec![1; 3]));
    assert_as_large_as_it_was(&world);
    assert_eq!(world.history("accepted").await.len(), 1);
}

#[tokio::test]
async fn a_bad_image_harms_only_the_extra_instances_and_a_rollback_deletes_them() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.intervene(Intervention::BreakImage { image: image("6.6.6"), defect: Defect::Unhealthy });
    let halted = roll(&world, "6.6.6").args(&["--health-timeout", "1s"]).run().await;
    halted.exits(1).prints(&["still has 2 extra instances"]);
    assert_eq!(world.status("web").await["run"]["instances"]["extra"], 2);
    assert_eq!(world.versions(), ["1.0.0", "1.0.0", "1.0.0", "6.6.6", "6.6.6"]);
    let listed = world.run(&["instances", "web"]).await.exits(0).stdout;
    let extras: Vec<_> = listed.lines().filter(|line| line.contains("extra")).collect();
    assert!(extras.len() == 2 && extras.iter().all(|line| line.contains("6.6.6")), "{listed}");

    assert_eq!(world.run(&["export", &id("web"), "--json"]).await.exits(0).json()["spec"]["instances"], 3);

    world.run(&["rollback", "web"]).await.exits(0);
    assert_eq!(world.each(|it| (it.serving, it.reimages)), [(true, 0); 3]);
    assert_eq!(world.status("web").await["health"]["down"], 0);
    assert_as_large_as_it_was(&world);
}

#[tokio::test]
async fn a_run_that_is_refused_tells_of_the_health_that_it_found() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.intervene(Intervention::MakeUnhealthy { set: id("web"), instance: "1".into() });
    world.intervene(Intervention::AutoscaleSetting { set: id("web"), maximum: 3 });
    roll(&world, "2.0.0").run().await.exits(1).prints(&["roll failed. 2 of 3 instances are healthy"]);
}
