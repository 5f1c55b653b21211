//! Logs and metrics. The other crates only emit `tracing` events, and what becomes of those is settled here.

mod logs;
mod metrics;

use tracing_subscriber::prelude::*;

use self::metrics::Metrics;
pub use self::metrics::timed_step;
use crate::error::Error;
use crate::settings::variable;

/// What kind of process this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Process {
    /// `serve`, whose log is its only voice.
    Handler,
    /// Any other command, which reports for itself.
    Command,
}

/// Sends the last metrics when it is dropped, which must be while the runtime still runs.
pub struct Telemetry {
    _metrics: Option<Metrics>,
}

pub fn start(process: Process, runtime: &tokio::runtime::Handle) -> Result<Telemetry, Error> {
    let metrics = if process == Process::Handler { Metrics::start(&variable, runtime) } else { Ok(None) };
    let recorder = metrics.as_ref().ok().and_then(Option::as_ref).map(Metrics::layer);
    tracing_subscriber::registry().with(logs::layer(process, &variable)?).with(recorder).init();
    // These variables may be meant for another program on the machine, and runs matter more than their metrics.
    let metrics = metrics.unwrap_or_else(|problem| {
        tracing::warn!("no metrics will be sent: {problem}");
        None
    });
    Ok(Telemetry { _metrics: metrics })
}
