//! The flags of `demo` and `simulate`.

use clap::{Args, ValueEnum};

#[derive(Args, Clone, Copy)]
pub struct DemoOptions {
    /// Instead, open the dashboard on a simulated fleet in motion, until Ctrl-C
    #[arg(long)]
    pub serve: bool,
    /// Where the dashboard is served, on 127.0.0.1; by default, any free port
    #[arg(long, requires = "serve", default_value_t = 0, hide_default_value = true)]
    pub port: u16,
    /// Print the dashboard's address, and open no browser
    #[arg(long, requires = "serve")]
    pub no_open: bool,
}

#[derive(Args, Clone, Copy)]
pub struct SimulateOptions {
    /// Where to listen, on 127.0.0.1; by default, any free port
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub port: u16,
    /// How long Azure takes
    #[arg(long, value_enum, default_value_t = Durations::Quick)]
    pub durations: Durations,
    /// Run that many times as fast
    #[arg(long, default_value_t = 1.0, value_parser = speed)]
    pub speed: f64,
    /// Let an update to a new image make the new OS disk by itself, so that no reimage is needed
    #[arg(long)]
    pub update_makes_disk: bool,
    /// Also print the variables for its Cosmos DB
    #[arg(long)]
    pub cosmos: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Durations {
    /// Fractions of a second
    Quick,
    /// As in recorded traffic: minutes
    Recorded,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.parse().ok().filter(|speed| (0.001..=10_000.0).contains(speed));
    speed.ok_or("give a number from 0.001 to 10000")
}
