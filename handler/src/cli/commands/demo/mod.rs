//! `demo`, a scripted scenario against the simulator. Every claim is checked against the simulator's ground
//! truth, never against rollset's own status.

mod dashboard;
mod fleet;
mod sandbox;
mod subprocess;

use rollset_simulator::{CallKind, Defect, InstanceTruth, Intervention, Moment, Replica, SetTruth};
use rollset_spec::shorten_images;
use serde::Serialize;
use serde_json::{Value, json};

use self::sandbox::Sandbox;
use crate::cli::args::DemoOptions;
use crate::cli::output::{Output, table};
use crate::console;
use crate::error::{Error, Exit, Result};

const GROUP: &str =
    "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/demo/providers/Microsoft.Compute";

const ROLLOUT: &str = "rollout: { max_unavailable: 2, canary: 1, health_timeout: 3s }";
/// Must match [`ROLLOUT`].
const MAX_UNAVAILABLE: usize = 2;
const INSTANCES: usize = 5;

#[derive(Serialize)]
struct Check {
    claim: String,
    holds: bool,
}

struct Demo {
    sandbox: Sandbox,
    output: Output,
    checks: Vec<Check>,
}

pub async fn run(options: DemoOptions, output: Output) -> Result<Exit> {
    if options.serve {
        return dashboard::run(options, output).await;
    }
    let mut demo = Demo { sandbox: Sandbox::start().await?, output, checks: Vec::new() };
    demo.say(
        "Azure is simulated. The handler and its Cosmos DB, Service Bus and ARM clients are the real ones.",
    );
    demo.create().await?;
    demo.roll_through_a_crash().await?;
    demo.stop_a_bad_image().await?;
    demo.roll_back().await?;
    demo.catch_a_late_death().await?;
    demo.follow_an_image().await?;
    demo.find_drift().await?;

    let ok = demo.checks.iter().all(|check| check.holds);
    output.print(&json!({ "ok": ok, "checks": demo.checks }), || {
        if ok {
            "\nEvery check holds.".to_owned()
        } else {
            format!("\nA check failed. The handler said:\n{}", demo.sandbox.host.output())
        }
    })?;
    Ok(if ok { Exit::Success } else { Exit::Failure })
}

fn definition(name: &str) -> String {
    format!("{GROUP}/galleries/images/images/{name}")
}

fn publish(name: &str, version: String, regions: Vec<Replica>) -> Intervention {
    Intervention::PublishVersion { image: definition(name), version, exclude_from_latest: false, regions }
}

fn image(name: &str, version: &str) -> String {
    format!("{}/versions/{version}", definition(name))
}

fn set_id(name: &str) -> String {
    format!("{GROUP}/virtualMachineScaleSets/{name}")
}

/// An `apply` request in YAML. The template ends inside `spec`, and the lines of `more` follow it.
fn request(name: &str, instances: usize, image: &str, more: &str) -> String {
    let spec =
        include_str!("request.yaml").replace("NAME", name).replace("INSTANCES", &instances.to_string());
    format!("{}{more}\n", spec.replace("IMAGE", image))
}

fn runs(instance: &InstanceTruth, version: &str) -> bool {
    instance.exact_version.as_deref() == Some(version)
}

fn serves(instance: &InstanceTruth, version: &str) -> bool {
    runs(instance, version) && instance.serving
}

fn apply(version: &str) -> String {
    request("web", INSTANCES, &image("web", version), ROLLOUT)
}

impl Demo {
    async fn create(&mut self) -> Result<()> {
        self.say("\n1. A Service Bus message creates a scale set on image 1.0.0.");
        let run = self.sandbox.request(&apply("1.0.0")).await?;
        self.check_state(&run, "succeeded");
        let truth = self.truth()?;
        self.check_all(&truth, "run image 1.0.0 and serve", |instance| serves(instance, "1.0.0"));
        self.sandbox.azure.reset_peak();
        Ok(())
    }

    async fn roll_through_a_crash(&mut self) -> Result<()> {
        self.say("\n2. A second message asks for image 2.0.0: one canary, then two instances at a time.");
        // The handler is killed at the worst moment: Azure has accepted a reimage, and the reply has not
        // arrived.
        let trap = self.sandbox.azure.trap(CallKind::Reimage, 1, Moment::AfterEffect);
        let crash = async {
            trap.sprung().await;
            let pid = self.sandbox.host.kill_handler(0).await;
            drop(trap);
            pid
        };
        let request = apply("2.0.0");
        let mut roll = Box::pin(self.sandbox.request(&request));
        let (killed, run) = tokio::select! {
            run = &mut roll => (None, run?),
            pid = crash => {
                let pid = pid.map_err(Error::other)?;
                self.say(&format!("\n3. kill -9 {pid}: the handler dies as Azure accepts a reimage. The host starts another."));
                (Some(pid), roll.as_mut().await?)
            }
        };
        drop(roll);

        let truth = self.show_truth()?;
        let successor = self.sandbox.host.pids();
        let was_replaced = killed.is_some_and(|pid| !successor.contains(&pid));
        self.check("the handler was killed mid-roll, and another finished", was_replaced);
        self.check_state(&run, "succeeded");
        self.check_all(&truth, "run image 2.0.0 and serve", |instance| serves(instance, "2.0.0"));
        self.check_all(&truth, "were reimaged exactly once", |instance| {
            instance.reimages == 1 && instance.data_disk_wipes == 0
        });
        let peak = truth.peak_down;
        let claim = format!("at most {MAX_UNAVAILABLE} were ever down at once (the peak was {peak})");
        self.check(&claim, peak <= MAX_UNAVAILABLE);
        Ok(())
    }

    async fn stop_a_bad_image(&mut self) -> Result<()> {
        self.say("\n4. Image 3.0.0 boots and never serves.");
        let break_image =
            Intervention::BreakImage { image: image("web", "3.0.0"), defect: Defect::Unhealthy };
        self.sandbox.azure.intervene(break_image).map_err(Error::other)?;
        let run = self.sandbox.request(&apply("3.0.0")).await?;
        let truth = self.show_truth()?;
        self.check_state(&run, "halted");
        let (bad, rest): (Vec<_>, Vec<_>) =
            truth.instances.iter().partition(|instance| runs(instance, "3.0.0"));
        let was_contained = bad.len() == 1 && rest.iter().all(|instance| instance.serving);
        self.check("only the canary got it, and the others still serve", was_contained);
        Ok(())
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.say("\n5. One message rolls it back.");
        let before = self.truth()?;
        let run =
            self.sandbox.request(&json!({ "action": "rollback", "target": before.id }).to_string()).await?;
        let truth = self.show_truth()?;
        self.check_state(&run, "rolled_back");
        self.check_all(&truth, "run image 2.0.0 and serve", |instance| serves(instance, "2.0.0"));
        let pairs = truth.instances.iter().zip(&before.instances);
        let touched =
            pairs.filter(|(now, then)| (now.updates, now.reimages) != (then.updates, then.reimages));
        self.check("only the canary was touched", touched.count() == 1);
        Ok(())
    }

    async fn catch_a_late_death(&mut self) -> Result<()> {
        self.say("\n6. Image 4.0.0 serves, passes as the canary, and dies two seconds later. The rules say `on_failure: rollback`.");
        let dies_late = Intervention::BreakImageLater { image: image("web", "4.0.0"), after: 2.0, every: 1 };
        self.sandbox.azure.intervene(dies_late).map_err(Error::other)?;
        let rules = "rollout: { max_unavailable: 1, health_timeout: 3s, on_failure: rollback }";
        let run = self.sandbox.request(&request("web", INSTANCES, &image("web", "4.0.0"), rules)).await?;
        let truth = self.show_truth()?;
        self.check_state(&run, "rolled_back");
        let was_caught_late = run["reason"].as_str().is_some_and(|reason| reason.contains("was healthy"));
        self.check("an instance that had passed was seen to die", was_caught_late);
        self.check_all(&truth, "run image 2.0.0 and serve", |instance| serves(instance, "2.0.0"));
        Ok(())
    }

    fn truth(&self) -> Result<SetTruth> {
        self.truth_of("web")
    }

    fn truth_of(&self, name: &str) -> Result<SetTruth> {
        let missing = || self.sandbox.failure("the scale set does not exist");
        self.sandbox.azure.truth(&set_id(name)).ok_or_else(missing)
    }

    fn show_truth(&self) -> Result<SetTruth> {
        let truth = self.truth()?;
        let row = |instance: &InstanceTruth| {
            let serving = if instance.serving { "yes" } else { "no" }.to_owned();
            let version = instance.exact_version.clone().unwrap_or_default();
            [instance.instance_id.clone(), version, instance.reimages.to_string(), serving]
        };
        self.say("\n   The simulator's ground truth:");
        table(["INSTANCE", "IMAGE", "REIMAGES", "SERVING"], truth.instances.iter().map(row))
            .lines()
            .for_each(|line| self.say(&format!("   {line}")));
        Ok(truth)
    }

    fn check_state(&mut self, run: &Value, state: &str) {
        if let Some(reason) = run["reason"].as_str() {
            self.say(&format!("   rollset says: {}", shorten_images(reason)));
        }
        self.check(&format!("the run's state is {state}"), run["state"] == state);
    }

    fn check_all(&mut self, truth: &SetTruth, claim: &str, holds: impl Fn(&InstanceTruth) -> bool) {
        let all_hold = truth.instances.len() == INSTANCES && truth.instances.iter().all(holds);
        self.check(&format!("all {INSTANCES} instances {claim}"), all_hold);
    }

    fn check(&mut self, claim: &str, holds: bool) {
        self.say(&format!("   [{}] {claim}", if holds { "ok" } else { "FAILED" }));
        self.checks.push(Check { claim: claim.to_owned(), holds });
    }

    fn say(&self, line: &str) {
        if self.output.json {
            console::say(line);
        } else {
            // A write error is ignored here, because printing the final result reports the same error.
            console::print(line).ok();
        }
    }
}
