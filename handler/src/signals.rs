//! Shutdown signals.

/// Resolves on Ctrl-C or SIGTERM. The handlers are installed by the call, not by the first poll.
///
/// Once they are installed neither signal ends the process, so later slow work must call `shutdown` again.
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
        // If no handler can be installed, a signal ends the process, which runs survive.
        let Ok((mut interrupt, mut terminate)) = signals else { return std::future::pending().await };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
