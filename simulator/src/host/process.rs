//! One handler process: starting it, watching it and replacing it.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Context, HostError};

/// The host's `InitializationTimeout`.
const START_DEADLINE: Duration = Duration::from_secs(30);
/// The host shuts down at the third crash.
const CRASH_LIMIT: u32 = 3;
/// The wait before a dead handler is replaced.
const RESTART_DELAY: Duration = Duration::from_millis(100);
/// The exit code with which a handler asks to be restarted.
const RESTART_EXIT_CODE: i32 = 200;

/// A handler's process that answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Process {
    /// The index of its [`Handler`].
    pub handler: usize,
    pub pid: u32,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// No process, but there will be one.
    Absent,
    /// A process that is given no work: it is starting, or has been signalled.
    Unready { pid: u32 },
    /// A process that is given work.
    Ready(Process),
    /// No process, for the reason given, and none to come.
    Ended(String),
}

impl State {
    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Unready { pid } | Self::Ready(Process { pid, .. }) => Some(*pid),
            Self::Absent | Self::Ended(_) => None,
        }
    }
}

/// How a process is told to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Kill,
    Terminate,
}

/// A request to signal the process with that id. The answer is its exit status.
type SignalRequest = (u32, Signal, oneshot::Sender<ExitStatus>);

/// The host's end of one supervised process and its successors.
#[derive(Debug)]
pub(super) struct Handler {
    pub index: usize,
    pub state: watch::Sender<State>,
    signals: UnboundedSender<SignalRequest>,
}

impl Handler {
    pub fn new(index: usize) -> (Self, UnboundedReceiver<SignalRequest>) {
        let (signals, receiver) = unbounded_channel();
        (Self { index, state: watch::Sender::new(State::Absent), signals }, receiver)
    }

    /// Waits for a process that answers.
    pub async fn ready(&self) -> Result<Process, HostError> {
        let mut states = self.state.subscribe();
        loop {
            match states.borrow_and_update().clone() {
                State::Ready(process) => return Ok(process),
                State::Ended(reason) => return Err(HostError::Ended { handler: self.index, reason }),
                State::Absent | State::Unready { .. } => {}
            }
            // It cannot fail: `self` holds the sender.
            states.changed().await.ok();
        }
    }

    /// Signals process `pid` and waits for its end, unless it has ended already.
    pub async fn signal(&self, pid: u32, signal: Signal) -> Option<ExitStatus> {
        let (answer, status) = oneshot::channel();
        self.signals.send((pid, signal, answer)).ok()?;
        status.await.ok()
    }

    /// Keeps a process running for as long as the real host would.
    pub async fn supervise(&self, context: &Arc<Context>, mut signals: UnboundedReceiver<SignalRequest>) {
        let mut crashes = 0;
        let reason = loop {
            let (status, requester) = match self.run_once(context, &mut signals).await {
                Ok(ended) => ended,
                Err(error) => break format!("cannot run {}: {error}", context.settings.executable.display()),
            };
            // A test's own signals stand for the platform's restarts, and do not count as crashes.
            crashes += u32::from(requester.is_none() && status.code() != Some(RESTART_EXIT_CODE));
            let last = match status.code() {
                Some(0) => Some("it exited with code 0".to_owned()),
                _ if crashes >= CRASH_LIMIT => {
                    Some(format!("it crashed {crashes} times, last with {status}"))
                }
                _ => None,
            };
            self.state.send_replace(last.clone().map_or(State::Absent, State::Ended));
            if let Some(requester) = requester {
                requester.send(status).ok();
            }
            match last {
                Some(reason) => break reason,
                None => sleep(RESTART_DELAY).await,
            }
        };
        self.state.send_replace(State::Ended(reason));
    }

    /// Runs one process to its end, and says who asked for that end, if anybody did.
    async fn run_once(
        &self,
        context: &Arc<Context>,
        signals: &mut UnboundedReceiver<SignalRequest>,
    ) -> io::Result<(ExitStatus, Option<oneshot::Sender<ExitStatus>>)> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut child = spawn(context, port)?;
        let pid = child.id().ok_or_else(|| io::Error::other("the process has no id"))?;
        self.state.send_replace(State::Unready { pid });
        let mut readers = JoinSet::new();
        child.stdout.take().map(|pipe| readers.spawn(capture(Arc::clone(context), self.index, pipe)));
        child.stderr.take().map(|pipe| readers.spawn(capture(Arc::clone(context), self.index, pipe)));

        let process = Process { handler: self.index, pid, port };
        let mut readiness = std::pin::pin!(timeout(START_DEADLINE, answers(context, port)));
        let (mut starting, mut requester) = (true, None);
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                ready = &mut readiness, if starting => {
                    starting = false;
                    match ready {
                        Ok(()) => drop(self.state.send_replace(State::Ready(process))),
                        Err(_) => child.start_kill()?,
                    }
                }
                Some((target, signal, answer)) = signals.recv() => if target == pid {
                    // First, so that no message is handed to a process that is already dead.
                    self.state.send_replace(State::Unready { pid });
                    if !send(pid, signal) {
                        child.start_kill()?;
                    }
                    requester = Some(answer);
                },
            }
        };
        self.state.send_replace(State::Absent);
        // The process's last output is worth a short wait, but a grandchild could keep the pipes open for ever.
        timeout(Duration::from_secs(1), readers.join_all()).await.ok();
        Ok((status, requester))
    }
}

/// Signals a child that has not been reaped, so that its id cannot yet be anybody else's. Says whether it could.
#[cfg(unix)]
pub(super) fn send(pid: u32, signal: Signal) -> bool {
    use rustix::process::{self, Pid};
    let signal = match signal {
        Signal::Kill => process::Signal::KILL,
        Signal::Terminate => process::Signal::TERM,
    };
    pid.try_into().ok().and_then(Pid::from_raw).is_some_and(|pid| process::kill_process(pid, signal).is_ok())
}

/// Windows has no signals, so a child there is ended through its handle.
#[cfg(not(unix))]
pub(super) fn send(_: u32, _: Signal) -> bool {
    false
}

fn spawn(context: &Context, port: u16) -> io::Result<Child> {
    let mut command = Command::new(&context.settings.executable);
    for (name, _) in std::env::vars_os() {
        // These could point the handler at real Azure, or at a proxy.
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("ROLLSET_") || upper.starts_with("AZURE_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
        .args(&context.config.arguments)
        .envs(context.env.iter().cloned())
        .env("FUNCTIONS_CUSTOMHANDLER_PORT", port.to_string())
        .env("FUNCTIONS_HTTPWORKER_PORT", port.to_string())
        .env("FUNCTIONS_CUSTOMHANDLER_WORKER_ID", uuid::Uuid::new_v4().to_string())
        .env("FUNCTIONS_APP_ROOT_PATH", std::env::current_dir()?)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
}

/// Any reply at all means ready, even a 404.
async fn answers(context: &Context, port: u16) {
    while context.client.get(format!("http://127.0.0.1:{port}/")).send().await.is_err() {
        sleep(Duration::from_millis(10)).await;
    }
}

async fn capture(context: Arc<Context>, handler: usize, pipe: impl AsyncRead + Unpin) {
    let mut lines = BufReader::new(pipe).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        context.log(handler, &String::from_utf8_lossy(&line));
    }
}
