//! Controls on a run that a server drives, from the command line and by message.

use rollset_simulator::{CallKind, Moment, Trap};
use serde_json::Value;

use crate::common::{Handler, Request, World, assert_mentions, patiently, text, until};

struct Operator {
    world: World,
    handler: Handler,
    by_message: bool,
}

impl Operator {
    /// Runs `test` once for each way of sending a control, on a set that is whole.
    async fn each_way(test: impl AsyncFn(&Self)) {
        futures::future::join_all([false, true].map(async |by_message| {
            let world = World::new().await;
            world.given(Request::web().custom_data("old")).await;
            test(&Self { handler: world.serve().await, world, by_message }).await;
            eprintln!("passed with by_message = {by_message}");
        }))
        .await;
    }

    /// Starts the run `roll`, and holds it as Azure accepts the canary's reimage.
    async fn hold_the_canary(&self) -> Trap {
        let trap = self.world.azure.trap(CallKind::Reimage, 0, Moment::AfterEffect);
        self.handler.deploy("roll", new_image()).await;
        patiently("the canary's reimage", trap.sprung()).await;
        trap
    }

    /// Sends a control. A command must exit with 0.
    async fn steer(&self, action: &str, flags: &[&str]) {
        if self.by_message {
            self.handler.deploy(action, Request::action(action)).await;
        } else {
            self.world.command(&[action, "web"]).args(flags).run().await.exits(0);
        }
    }

    async fn run(&self) -> Value {
        self.world.status("web").await["run"].take()
    }

    async fn reach(&self, state: &str) {
        until(state, async || self.run().await["state"] == state).await;
    }

    #[track_caller]
    fn assert_only_the_canary_rolled(&self) {
        let touched = self.world.each(|it| (it.updates, it.reimages, it.serving, it.busy));
        assert_eq!(touched, [(1, 1, true, false), (0, 0, true, false), (0, 0, true, false)]);
    }
}

fn new_image() -> Request {
    Request::web().custom_data("old").image("2.0.0")
}

#[tokio::test]
async fn pause_sees_the_instance_in_flight_to_its_end_and_resume_does_the_rest() {
    Operator::each_way(async |operator| {
        let trap = operator.hold_the_canary().await;
        operator.steer("pause", &[]).await;
        trap.release();
        until("the canary to be done", async || operator.run().await["instances"]["updated"] == 1).await;
        assert_eq!(operator.world.wait("roll").await.exits(4).json()["run"]["state"], "paused");
        operator.assert_only_the_canary_rolled();

        operator.steer("resume", &[]).await;
        operator.world.wait("roll").await.exits(0);
        operator.world.assert_rolled_once_to("2.0.0");
    })
    .await;
}

#[tokio::test]
async fn a_run_that_requires_approval_holds_after_the_canary() {
    Operator::each_way(async |operator| {
        let request = new_image().with("request_id", "roll").with("rollout.require_approval", true);
        let held = operator.world.apply(request).await.exits(4).prints(&["approve"]).json();
        assert_eq!(held["run"]["state"], "awaiting_approval");
        operator.assert_only_the_canary_rolled();

        operator.steer("approve", &[]).await;
        operator.world.wait("roll").await.exits(0);
        operator.world.assert_rolled_once_to("2.0.0");
    })
    .await;
}

#[tokio::test]
async fn cancel_leaves_the_model_and_says_that_scale_out_will_use_it() {
    Operator::each_way(async |operator| {
        let trap = operator.hold_the_canary().await;
        operator.steer("cancel", &["--no-wait"]).await;
        trap.release();
        let run = operator.world.wait("roll").await.exits(1).json()["run"].take();
        assert_eq!(run["state"], "cancelled");
        assert_mentions(&text(&run["reason"]).to_lowercase(), &["scale-out"]);
        operator.world.run(&["cancel", "web"]).await.exits(0);

        assert_eq!(operator.world.reimages(), [1, 0, 0]);
        assert_eq!(operator.world.each(|instance| instance.latest_model), [true, false, false]);
        operator.world.apply(new_image()).await.exits(0);
        operator.world.assert_rolled_once_to("2.0.0");
    })
    .await;
}

#[tokio::test]
async fn rollback_restores_image_and_secrets_even_after_a_success() {
    Operator::each_way(async |operator| {
        let world = &operator.world;
        world.given(new_image().custom_data("new").with("spec.admin_password", "Second-Passw0rd")).await;
        operator.steer("rollback", &[]).await;
        operator.reach("rolled_back").await;

        assert_eq!(world.versions(), ["1.0.0"; 3]);
        let guests = world.each(|it| (it.custom_data.unwrap(), it.password.unwrap(), it.reimages));
        assert_eq!(guests, vec![("old".to_owned(), "First-Passw0rd".to_owned(), 2); 3]);
        assert!(world.truth("web").peak_down <= 2);
    })
    .await;
}

#[tokio::test]
async fn a_control_that_is_a_dry_run_or_for_another_run_changes_nothing() {
    let world = World::new().await;
    let first = world.apply(Request::web()).await.exits(0).json()["run"]["id"].take();
    world.apply(Request::web().image("2.0.0").with("rollout.require_approval", true)).await.exits(4);
    world.forget_calls();

    for action in ["pause", "approve", "cancel", "rollback"] {
        world.run(&[action, "web", "--dry-run"]).await.exits(0);
        world.run(&[action, "web", "--run-id", text(&first)]).await.exits(1).says(&[text(&first)]);
    }
    world.run(&["resume", "web"]).await.exits(1).says(&["approve"]);
    assert_eq!(world.status("web").await["run"]["state"], "awaiting_approval");
    assert_eq!(world.writes(), []);
}
