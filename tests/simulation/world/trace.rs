//! All that happened, in order: the product's own log among the world's events.

use std::io;
use std::sync::{Arc, Mutex};

use tracing::subscriber::DefaultGuard;

use super::VirtualClock;

#[derive(Clone)]
pub struct Trace {
    clock: VirtualClock,
    lines: Arc<Mutex<Vec<(u64, String)>>>,
    logged: Arc<Mutex<Vec<String>>>,
}

impl Trace {
    pub fn new(clock: VirtualClock) -> Self {
        Self { clock, lines: Arc::default(), logged: Arc::default() }
    }

    /// Takes in what this thread logs, for as long as the guard lives.
    pub fn listen(&self) -> DefaultGuard {
        let trace = self.clone();
        let format = tracing_subscriber::fmt().without_time().with_ansi(false).with_target(false);
        let subscriber = format.with_max_level(tracing::Level::DEBUG).with_writer(move || trace.clone());
        tracing::subscriber::set_default(subscriber.finish())
    }

    pub fn note(&self, line: String) {
        self.lines.lock().unwrap().push((self.clock.elapsed_millis(), line));
    }

    /// What the product has logged since this was last asked.
    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.logged.lock().unwrap())
    }

    pub fn lines(&self) -> Vec<String> {
        let lines = self.lines.lock().unwrap();
        lines.iter().map(|(at, line)| format!("{:>6}.{:03} {line}", at / 1000, at % 1000)).collect()
    }
}

impl io::Write for Trace {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        // The span only repeats the target.
        let said = line.split_once("}: ").map_or(&*line, |(_, said)| said);
        self.note(format!("log: {}", said.trim_end()));
        self.logged.lock().unwrap().push(line.into_owned());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
