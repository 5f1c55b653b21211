//! Running a program, and what it leaves behind.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;

use rollset_simulator::Trap;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{assert_mentions, patiently, until};

/// One root certificate that signs nothing. Loading the system's is most of the work of an unoptimised command.
static ROOT_CERTIFICATES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (draft, path) = (NamedTempFile::new_in(folder).unwrap(), folder.join("roots.pem"));
    std::fs::write(&draft, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    draft.persist(&path).unwrap();
    path
});

/// A program to run. It inherits no variable, so nothing can lead it to real Azure or to a proxy.
#[must_use]
pub struct Command {
    inner: tokio::process::Command,
    input: String,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>, arguments: &[&str], folder: &Path) -> Self {
        let mut inner = tokio::process::Command::new(program);
        inner.args(arguments).current_dir(folder).env_clear().env("HOME", folder).process_group(0);
        // The benchmarks are optimised, and must pay for the system's certificates as a user does.
        if cfg!(debug_assertions) {
            inner.env("SSL_CERT_FILE", &*ROOT_CERTIFICATES);
        }
        Self { inner, input: String::new() }
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.inner.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.inner.env_remove(name);
        self
    }

    pub fn stdin(self, input: impl Display) -> Self {
        Self { input: input.to_string(), ..self }
    }

    /// Its streams are files, so that it never blocks on them and they can be read while it runs.
    pub fn spawn(self) -> Running {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(self.input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
        self.start(|command| {
            command.stdin(stdin);
        })
    }

    fn start(mut self, connect: impl FnOnce(&mut tokio::process::Command)) -> Running {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        connect(self.inner.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()));
        let words: Vec<_> = self.inner.as_std().get_args().map(OsStr::to_string_lossy).collect();
        Running { name: words.join(" "), child: self.inner.spawn().unwrap(), stdout, stderr }
    }

    pub async fn run(self) -> Ended {
        self.spawn().end().await
    }

    /// Runs it with no input, and with whichever streams `connect` gives it in place of files.
    pub async fn run_with(self, connect: impl FnOnce(&mut tokio::process::Command)) -> Ended {
        self.start(|command| connect(command.stdin(Stdio::null()))).end().await
    }

    /// Runs it until `trap` holds one of its calls, and there kills it.
    pub async fn killed_in(self, trap: &Trap) {
        let mut running = self.spawn();
        running.reach(trap).await;
        running.stop(Signal::KILL).await;
    }

    /// Runs it with standard input and standard error on a terminal, at which `answer` has been typed.
    pub async fn run_on_terminal(self, answer: &str) -> Ended {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        let mut keyboard = File::from(pty::openpt(flags).unwrap());
        pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
        let name = pty::ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
        let terminal =
            File::from(rustix::fs::open(name, OFlags::from(flags) | OFlags::CLOEXEC, Mode::empty()).unwrap());
        writeln!(keyboard, "{answer}").unwrap();
        let running = self.env("TERM", "xterm").start(|command| {
            command.stdin(terminal.try_clone().unwrap()).stderr(terminal);
        });
        let screen = tokio::task::spawn_blocking(move || {
            let mut shown = Vec::new();
            // The end of a terminal's output comes as an error.
            keyboard.read_to_end(&mut shown).ok();
            String::from_utf8_lossy(&shown).into_owned()
        });
        let ended = running.end().await;
        Ended { stderr: screen.await.unwrap(), ..ended }
    }
}

/// A process, which dies with its children when this is dropped.
pub struct Running {
    name: String,
    child: tokio::process::Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Waits until `trap` holds one of its calls.
    pub async fn reach(&mut self, trap: &Trap) {
        tokio::select! {
            () = patiently("the trap to spring", trap.sprung()) => {}
            _ = self.child.wait() => panic!("`{}` ended before the trap:\n{}", self.name, self.stderr()),
        }
    }

    /// Waits until it has said `words` on standard error.
    pub async fn hear(&mut self, words: &str) {
        until(words, async || {
            let (ended, said) = (self.child.try_wait().unwrap().is_some(), self.stderr());
            assert!(
                !ended || said.contains(words),
                "`{}` ended without saying {words:?}:\n{said}",
                self.name
            );
            said.contains(words)
        })
        .await;
    }

    pub async fn end(mut self) -> Ended {
        let status = patiently(&format!("`{}` to end", self.name), self.child.wait()).await.unwrap();
        Ended { name: self.name.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Signals it and its children, as a terminal does, and waits for its end.
    pub async fn stop(self, signal: Signal) -> Ended {
        assert!(self.signal(signal), "`{}` had already ended:\n{}", self.name, self.stderr());
        self.end().await
    }

    /// Whether it was there to be signalled.
    pub fn signal(&self, signal: Signal) -> bool {
        let group = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        group.is_some_and(|group| rustix::process::kill_process_group(group, signal).is_ok())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.signal(Signal::KILL) && std::thread::panicking() {
            eprintln!("`{}` was still running, and had said:\n{}", self.name, self.stderr());
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

/// A process that has ended. Its assertions chain.
pub struct Ended {
    name: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    /// Standard output holds each of `parts`.
    #[track_caller]
    pub fn prints(self, parts: &[&str]) -> Self {
        assert_mentions(&self.stdout, parts);
        self
    }

    /// Standard error holds each of `parts`.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        assert_mentions(&self.stderr, parts);
        self
    }

    /// Standard output, which must be one JSON value and nothing else.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, status, stdout, stderr } = self;
        write!(f, "`{name}`: {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
