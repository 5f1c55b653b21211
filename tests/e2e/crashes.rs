//! `kill -9` at the worst moments, on each store.

use futures::future::join_all;
use rollset_simulator::{CallKind, Host, Moment, Trap};
use serde_json::json;

use crate::common::{Request, Store, World, items, patiently};

/// A store, and whatever makes the steps of its runs.
struct Worker {
    world: World,
    host: Option<Host>,
}

impl Worker {
    async fn on_each_store(test: impl AsyncFn(Self)) {
        join_all([Store::Sqlite, Store::Cosmos, Store::Hosted].map(async |store| {
            let world = World::on(store).await;
            let host = if store == Store::Hosted { Some(world.host(1).await) } else { None };
            test(Self { world, host }).await;
            eprintln!("passed on {store:?}");
        }))
        .await;
    }

    /// Starts `request`, kills its worker in `trap`, calls `at_death`, and has another worker finish the run.
    async fn crash(&self, request: &Request, trap: Trap, at_death: impl FnOnce()) {
        let Self { world, host } = self;
        let runs = world.history("accepted").await.len();
        if let Some(host) = host {
            world.send("crash", request);
            patiently("the trap to spring", trap.sprung()).await;
            host.kill_handler(0).await.unwrap();
            at_death();
            drop(trap);
            world.wait("crash").await.exits(0);
        } else {
            world.feed("apply", request).killed_in(&trap).await;
            at_death();
            drop(trap);
            // On SQLite the dead worker's claim has 90 s to run, so this fails if it is waited out.
            world.feed("apply", request).args(&["--timeout", "80s"]).run().await.exits(0);
        }
        assert_eq!(
            world.history("accepted").await.len(),
            runs + 1,
            "the run is picked up, not started again"
        );
    }
}

fn custom_data(world: &World) -> Vec<String> {
    world.each(|instance| instance.custom_data.unwrap())
}

#[tokio::test]
async fn the_demo_passes() {
    let world = World::new().await;
    let report = world
        .run(&["demo", "--json"])
        .await
        .exits(0)
        .says(&["kill -9", "ground truth", "Back on web 2.0.0"])
        .json();
    assert_eq!(report["ok"], true);
    let checks = items(&report["checks"]);
    assert!(checks.len() >= 7 && checks.iter().all(|check| check["holds"] == true), "{report:#}");
    assert!(world.calls().is_empty() && !world.state_dir().exists(), "it leaves the user's set-up alone");
}

#[tokio::test]
async fn a_create_that_azure_accepted_from_a_dead_worker_is_recognised() {
    Worker::on_each_store(async |worker| {
        let world = &worker.world;
        let trap = world.azure.trap(CallKind::PutSet, 0, Moment::AfterEffect);
        worker.crash(&Request::web().custom_data("old"), trap, || assert_eq!(world.sets().len(), 1)).await;
        let creates: Vec<_> = world.writes().into_iter().filter(|call| call.status == Some(201)).collect();
        assert!(creates.len() <= 1, "{creates:#?}");
        assert_eq!(custom_data(world), ["old"; 3]);
        assert_eq!(world.truth("web").disruptions, []);

        world.settle().await;
        world.apply(Request::web().custom_data("new")).await.exits(0);
        assert_eq!(custom_data(world), ["new"; 3]);
        world.assert_rolled_once();
    })
    .await;
}

/// Changes the custom data through a crash, which only a reimage delivers and no listing shows.
async fn change_custom_data(set_trap: impl Fn(&World) -> Trap, at_death: impl Fn(&World)) {
    Worker::on_each_store(async |worker| {
        let world = &worker.world;
        world.given(Request::web().custom_data("old")).await;
        worker.crash(&Request::web().custom_data("new"), set_trap(world), || at_death(world)).await;
        assert_eq!(custom_data(world), ["new"; 3]);
        world.assert_rolled_once();
    })
    .await;
}

#[tokio::test]
async fn a_crash_between_an_update_and_its_reimage_leaves_the_reimage_owed() {
    change_custom_data(
        |world| world.azure.trap(CallKind::ManualUpgrade, 0, Moment::AfterEffect),
        |world| {
            // This blocks the thread, so no other worker can reach Azure before the update has ended.
            while world.each(|instance| instance.busy).contains(&true) {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            assert_eq!(world.each(|instance| instance.latest_model), [true, false, false]);
            assert_eq!(custom_data(world), ["old"; 3]);
        },
    )
    .await;
}

#[tokio::test]
async fn a_reimage_that_azure_accepted_from_a_dead_worker_is_not_repeated() {
    change_custom_data(
        |world| world.azure.trap(CallKind::Reimage, 1, Moment::AfterEffect),
        |world| assert_eq!(world.write_kinds().iter().filter(|kind| **kind == CallKind::Reimage).count(), 2),
    )
    .await;
}

#[tokio::test]
async fn a_reimage_that_died_on_its_way_is_sent_again_and_recorded() {
    Worker::on_each_store(async |worker| {
        let world = &worker.world;
        world.given(Request::web().custom_data("old")).await;
        let trap = world.azure.trap(CallKind::Reimage, 0, Moment::BeforeEffect);
        worker.crash(&Request::web().custom_data("new"), trap, || assert_eq!(world.reimages(), [0; 3])).await;
        assert_eq!(custom_data(world), ["new"; 3]);
        world.assert_rolled_once();
        assert_eq!(world.history("reimage_repeated").await.len(), 1);
    })
    .await;
}

/// Changes the image through a crash at a call for the Run Command that comes before each instance.
async fn a_script_runs_once_and_is_deleted(call: CallKind, moment: Moment, sent_at_death: usize) {
    let check =
        json!({ "name": "leave", "when": "before_instance", "command": { "script": "leave-cluster" } });
    Worker::on_each_store(async |worker| {
        let world = &worker.world;
        world.given(Request::web()).await;
        let request = Request::web().image("2.0.0").with("rollout.checks", [&check]);
        let at_death = || {
            assert_eq!(
                world.write_kinds().iter().filter(|it| **it == CallKind::PutRunCommand).count(),
                sent_at_death
            );
        };
        worker.crash(&request, world.azure.trap(call, 0, moment), at_death).await;

        world.assert_rolled_once_to("2.0.0");
        let truth = world.azure.check_truth();
        let mut ran_on: Vec<_> = truth.executions.iter().map(|it| (it.vm_id.clone(), it.exit_code)).collect();
        let mut each_once = world.each(|instance| (instance.vm_id, Some(0)));
        ran_on.sort_unstable();
        each_once.sort_unstable();
        assert_eq!(ran_on, each_once);
        assert!(truth.guests.iter().all(|guest| guest.commands.is_empty()), "{:#?}", truth.guests);
    })
    .await;
}

#[tokio::test]
async fn a_script_that_azure_accepted_from_a_dead_worker_is_not_run_again() {
    a_script_runs_once_and_is_deleted(CallKind::PutRunCommand, Moment::AfterEffect, 1).await;
}

#[tokio::test]
async fn a_script_that_died_on_its_way_is_sent_again() {
    a_script_runs_once_and_is_deleted(CallKind::PutRunCommand, Moment::BeforeEffect, 0).await;
}

#[tokio::test]
async fn a_command_that_a_dead_worker_left_is_deleted_before_the_reimage_could_repeat_it() {
    a_script_runs_once_and_is_deleted(CallKind::DeleteRunCommand, Moment::BeforeEffect, 1).await;
}
