//! A local Azure to try things on.

use std::collections::BTreeMap;

use clap::{Args, ValueEnum};
use rollset_simulator::{Settings, Simulator};

use crate::failure::{Exit, Failure};
use crate::output::{self, Output};
use crate::signals;

#[derive(Args, Clone, Copy)]
pub struct SimulateOptions {
    /// Where to listen, on 127.0.0.1; by default, any free port
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// How long Azure takes
    #[arg(long, value_enum, default_value_t = Durations::Quick)]
    durations: Durations,
    /// Run that many times as fast
    #[arg(long, default_value_t = 1.0, value_parser = speed)]
    speed: f64,
    /// Also print the variables for its Cosmos DB
    #[arg(long)]
    cosmos: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Durations {
    /// Fractions of a second
    Quick,
    /// As in recorded traffic: minutes
    Recorded,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|speed| (0.001..=10_000.0).contains(speed))
        .ok_or("give a number from 0.001 to 10000")
}

pub async fn run(options: SimulateOptions, output: Output) -> Result<Exit, Failure> {
    let shutdown = signals::shutdown();
    let (settings, poll_ms) = match options.durations {
        Durations::Quick => (Settings::quick(), 200.0),
        Durations::Recorded => (Settings::recorded(), 10_000.0),
    };
    let settings = Settings { port: options.port, ..settings.at_speed(options.speed) };
    let simulator = Simulator::start(settings).await.map_err(Failure::stopped)?;

    let mut env: BTreeMap<_, _> = simulator.env().into_iter().collect();
    env.insert(
        "ROLLSET_POLL_INTERVAL".to_owned(),
        format!("{:.0}ms", (poll_ms / options.speed).clamp(10.0, 60_000.0)),
    );
    if options.cosmos {
        env.insert("ROLLSET_COSMOS_ENDPOINT".to_owned(), simulator.cosmos_endpoint().to_owned());
    }
    output.print(&env, || {
        env.iter().map(|(name, value)| format!("export {name}='{value}'")).collect::<Vec<_>>().join("\n")
    })?;
    output::say(format!(
        "Paste those into another shell. Set ROLLSET_STATE_DIR there to an empty folder too, so that simulated \
         sets stay out of your own store.\nWhat is really so is at {}/simulator/truth",
        simulator.arm_endpoint()
    ));
    shutdown.await;
    Ok(Exit::Success)
}
