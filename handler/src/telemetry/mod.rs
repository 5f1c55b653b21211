//! Logs and metrics. The other crates only emit `tracing` events, and this module decides where they go.

mod logs;
mod metrics;

use tracing_subscriber::prelude::*;

use self::metrics::Metrics;
pub use self::metrics::timed_step;
use crate::error::Result;
use crate::settings::variable;

/// What kind of process this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Process {
    /// `serve`, which reports only through its log.
    Handler,
    /// Any other command, which prints its own output.
    Command,
}

/// Dropping the result flushes the metrics, which must happen before the runtime shuts down.
pub fn start(process: Process, runtime: &tokio::runtime::Handle) -> Result<Option<Metrics>> {
    let metrics = if process == Process::Handler { Metrics::start(&variable, runtime) } else { Ok(None) };
    let recorder = metrics.as_ref().ok().and_then(Option::as_ref).map(Metrics::layer);
    tracing_subscriber::registry().with(logs::layer(process, &variable)?).with(recorder).init();
    // A bad `OTEL_` variable does not stop the handler, because it may be meant for another program.
    Ok(metrics.inspect_err(|problem| tracing::warn!("no metrics will be sent: {problem}")).unwrap_or(None))
}
