//! `simulate`, which serves a simulated Azure on loopback.

use std::collections::BTreeMap;

use rollset_simulator::{Settings, Simulator};

use crate::cli::args::{Durations, SimulateOptions};
use crate::cli::output::Output;
use crate::error::{Error, Exit, Result};
use crate::{console, signals};

pub async fn run(options: SimulateOptions, output: Output) -> Result<Exit> {
    let shutdown = signals::shutdown();
    let (settings, poll_ms) = match options.durations {
        Durations::Quick => (Settings::quick(), 200.0),
        Durations::Recorded => (Settings::recorded(), 10_000.0),
    };
    let mut settings = Settings { port: options.port, ..settings.at_speed(options.speed) };
    settings.unconfirmed.upgrade_swaps_disk = options.update_makes_disk;
    let simulator = Simulator::start(settings).await.map_err(Error::other)?;

    let mut env: BTreeMap<_, _> = simulator.env().into_iter().collect();
    let poll_ms = (poll_ms / options.speed).clamp(10.0, 60_000.0);
    env.insert("ROLLSET_POLL_INTERVAL".to_owned(), format!("{poll_ms:.0}ms"));
    if options.cosmos {
        env.insert("ROLLSET_COSMOS_ENDPOINT".to_owned(), simulator.cosmos_endpoint().to_owned());
    }
    output.print(&env, || {
        env.iter().map(|(name, value)| format!("export {name}='{value}'")).collect::<Vec<_>>().join("\n")
    })?;
    console::say(format!(
        "Paste those into another shell. Set ROLLSET_STATE_DIR there to an empty folder too, so that simulated \
         sets stay out of your own store.\nWhat is really so is at {}/simulator/truth",
        simulator.arm_endpoint()
    ));
    shutdown.await;
    Ok(Exit::Success)
}
