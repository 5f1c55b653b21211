//! `demo --serve`: the page, on a simulated fleet in which there is something to watch and something to decide.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use rollset_simulator::{Defect, Intervention, Settings, Simulator, Timing};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, Lines};

use super::subprocess::Subprocess;
use super::{DemoOptions, definition, image, publish, request, set_id};
use crate::cli::output::Output;
use crate::error::{Error, Exit, Result};
use crate::{console, signals};

/// Releases stop here, because the simulator keeps every call in memory and a demo may be left running.
const LAST_RELEASE: u32 = 20;

/// A set that has an image of its own name.
struct Service {
    name: &'static str,
    instances: usize,
    rollout: &'static str,
    note: &'static str,
}

const WEB: Service = Service {
    name: "web",
    instances: 18,
    rollout: "max_unavailable: 3, require_approval: true",
    note: "CHG-2041: the new storefront",
};
const CHECKOUT: Service = Service {
    name: "checkout",
    instances: 9,
    rollout: "health_timeout: 6s",
    note: "CHG-2044: a new payment library",
};
const SEARCH: Service =
    Service { name: "search", instances: 36, rollout: "max_unavailable: 4", note: "The nightly index" };
const CACHE: Service = Service { name: "cache", instances: 3, rollout: "", note: "CHG-1987" };
const MAIL: Service = Service { name: "mail", instances: 3, rollout: "", note: "CHG-1990" };

/// The image that [`FOLLOWERS`] follow.
const FOLLOWED: &str = "api";
/// The sets that follow an image, each with its wave.
const FOLLOWERS: [(&str, u32); 5] =
    [("api-staging", 0), ("api-internal", 1), ("api-partners", 1), ("api-mobile", 2), ("api-public", 2)];

const ZONES: &str = r#"  zones: ["1", "2", "3"]"#;

impl Service {
    fn at(&self, release: u32) -> String {
        let Self { name, instances, rollout, note } = self;
        let note = json!(if release == 0 { "The first release" } else { note });
        let more = format!("{ZONES}\nrollout: {{ {rollout} }}\nnote: {note}");
        request(name, *instances, &image(name, &version(release)), &more)
    }
}

fn version(release: u32) -> String {
    format!("1.{release}.0")
}

struct Fleet {
    azure: Simulator,
    subprocess: Subprocess,
}

pub async fn run(options: DemoOptions, output: Output) -> Result<Exit> {
    let shutdown = signals::shutdown();
    let folder = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
    // Operations are slow enough for a viewer to follow an instance through each state.
    let [update, reimage, warm_up] = [1500, 3000, 1500].map(Duration::from_millis);
    let timing = Timing { update, reimage, warm_up, spread: 0.5, ..Settings::quick().timing };
    let azure = Simulator::start(Settings { timing, ..Settings::quick() }).await.map_err(Error::other)?;
    let settings = [
        ("ROLLSET_STATE_DIR", &*folder.path().to_string_lossy()),
        ("ROLLSET_POLL_INTERVAL", "500ms"),
        // The demo has no Event Grid, so the drift check is also what finds a new image version.
        ("ROLLSET_DRIFT_INTERVAL", "5s"),
        ("ROLLSET_LOG", "off,rollset=error"),
    ];
    let fleet = Fleet { subprocess: Subprocess::new(azure.env(), &settings)?, azure };

    let mut serve = fleet.subprocess.command(&["serve", "--port", &options.port.to_string()]);
    let mut server =
        serve.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(Error::io("run rollset"))?;
    let stderr = server.stderr.take().ok_or_else(|| Error::other("the server cannot be heard"))?;
    let mut stderr = BufReader::new(stderr).lines();
    let show = async {
        let page = next_address(&mut stderr).await?;
        fleet.create().await?;
        announce(&page, options, output)?;
        tokio::select! {
            Err(error) = fleet.keep_moving() => Err::<Infallible, _>(error),
            Err(error) = next_address(&mut stderr) => Err(error),
            else => Err(Error::other("the server started again")),
        }
    };
    let ended = tokio::select! {
        // Ctrl-C also ends the child processes, which must not be reported as a failure.
        biased;
        () = shutdown => Ok(Exit::Success),
        Err(error) = show => Err(error),
    };
    // The server must have closed its files before the temporary folder is removed.
    server.kill().await.map_err(Error::io("stop the server"))?;
    ended
}

/// Forwards the server's output until it prints the page's address or exits.
async fn next_address(stderr: &mut Lines<BufReader<impl AsyncRead + Unpin>>) -> Result<String> {
    while let Ok(Some(line)) = stderr.next_line().await {
        match line.strip_prefix("Dashboard: ") {
            Some(address) => return Ok(address.to_owned()),
            None => console::say(line),
        }
    }
    Err(Error::other("the server has stopped"))
}

fn announce(page: &str, options: DemoOptions, output: Output) -> Result<()> {
    output.print(&json!({ "page": page }), || {
        format!(
            "Dashboard: {page}\n\n\
             Azure is simulated, and nothing here outlives Ctrl-C.\n  \
             web       holds after its canary: approve it\n  \
             checkout  halts on a bad image: roll it back\n  \
             search    keeps rolling: pause it, and resume it\n  \
             api-*     follow an image, in three waves\n  \
             cache     has been resized in the portal"
        )
    })?;
    let is_terminal = std::io::stdout().is_terminal() && !output.json;
    if is_terminal && !options.no_open && open::that_detached(page).is_err() {
        console::say("No browser could be opened; paste the address into one.");
    }
    Ok(())
}

impl Fleet {
    async fn create(&self) -> Result<()> {
        let followers = FOLLOWERS.map(|(name, wave)| {
            let more = format!(
                "{ZONES}\nrollout: {{ max_unavailable: 2 }}\nfollow_image: {{ wave: {wave}, wave_soak: 5s }}"
            );
            request(name, 6, &definition(FOLLOWED), &more)
        });
        let services = [WEB, CHECKOUT, SEARCH, CACHE, MAIL].map(|service| service.at(0));
        self.rollset(&["apply", "-"], &[services, followers].concat().join("---\n")).await?;

        let resize = json!({ "sku": { "name": "Standard_D8s_v5" } });
        self.intervene(Intervention::ChangeModel { set: set_id(CACHE.name), patch: resize })?;
        let bad_image = image(CHECKOUT.name, &version(1));
        self.intervene(Intervention::BreakImage { image: bad_image, defect: Defect::Unhealthy })?;
        self.start(&[WEB.at(1), CHECKOUT.at(1)].join("---\n")).await
    }

    /// Gives `search` and the followers a new version whenever they have finished the last. A run that the
    /// user has paused stays paused.
    async fn keep_moving(&self) -> Result<()> {
        let search = async {
            for release in 1..=LAST_RELEASE {
                self.start(&SEARCH.at(release)).await?;
                self.await_end(&set_id(SEARCH.name), |_| true).await?;
            }
            Ok(())
        };
        let followers = async {
            for version in (1..=LAST_RELEASE).map(version) {
                let expected = image(FOLLOWED, &version);
                self.intervene(publish(FOLLOWED, version, Vec::new()))?;
                self.await_end(&expected, |campaign| campaign["image"] == expected).await?;
            }
            Ok(())
        };
        tokio::try_join!(search, followers).map(drop)
    }

    /// Waits for a run to end. It polls slowly, which leaves the user time to see the result.
    async fn await_end(&self, target: &str, is_it: impl Fn(&Value) -> bool) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            // A campaign has no status until its version has been found.
            let status = self.subprocess.run_json(&["status", target], "", Stdio::null()).await?;
            if status.is_ok_and(|status| is_it(&status) && status["run"]["ended_at"].is_string()) {
                return Ok(());
            }
        }
    }

    async fn start(&self, requests: &str) -> Result<()> {
        self.rollset(&["apply", "-", "--no-wait"], requests).await
    }

    async fn rollset(&self, arguments: &[&str], input: &str) -> Result<()> {
        let answer = self.subprocess.run_json(arguments, input, Stdio::null()).await?;
        let failed = |printed| Error::Other(format!("`rollset {}` failed: {printed}", arguments[0]));
        answer.map(drop).map_err(failed)
    }

    fn intervene(&self, intervention: Intervention) -> Result<()> {
        self.azure.intervene(intervention).map_err(Error::other)
    }
}
