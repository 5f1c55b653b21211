//! Being asked to stop.

/// Resolves on Ctrl-C or SIGTERM. It listens from the moment that it is called, not from its first poll.
///
/// From then on neither signal ends the process, so whatever may take long afterwards must listen again.
pub fn shutdown() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::interrupt())
            .and_then(|interrupt| Ok((interrupt, signal(SignalKind::terminate())?)))
    };
    #[cfg(windows)]
    let signals = {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        ctrl_c().and_then(|interrupt| Ok((interrupt, ctrl_shutdown()?)))
    };
    async move {
        // With no handler, a signal ends the process, which is safe.
        let Ok((mut interrupt, mut terminate)) = signals else { return std::future::pending().await };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
