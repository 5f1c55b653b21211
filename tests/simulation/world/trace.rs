//! All that happened, in order: the product's own log among the world's events.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use rollset_engine::Commit;
use serde_json::{Value, json};
use tracing::subscriber::DefaultGuard;

use super::VirtualClock;
use crate::seeds;

/// Where every test's trace is saved, so that two builds can be compared with `diff -r`.
static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("ROLLSET_SIM_TRACES").map(PathBuf::from));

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

    /// Adds a hash of what was stored to a trace that will be saved, so that equal traces mean equal stores.
    pub fn note_commit(&self, commit: &Commit) {
        if FOLDER.is_none() {
            return;
        }
        let mut stored = json!([commit.body, commit.items.iter().map(|item| &item.body).collect::<Vec<_>>()]);
        drop_ciphertexts(&mut stored);
        stored.sort_all_objects();
        let mut hasher = DefaultHasher::new();
        stored.to_string().hash(&mut hasher);
        self.note(format!("stored {:016x}", hasher.finish()));
    }

    /// Appends the trace to the file of the current test and seed, if traces are being saved.
    pub fn save(&self) {
        let Some(folder) = &*FOLDER else { return };
        std::fs::create_dir_all(folder).unwrap();
        let mut file = File::options().create(true).append(true).open(folder.join(seeds::case())).unwrap();
        writeln!(file, "{}", self.lines().join("\n")).unwrap();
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

/// A sealed secret has a random nonce, so it is the one thing that a seed does not reproduce.
fn drop_ciphertexts(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_ciphertexts),
        Value::Object(members) => {
            if let Some(sealed) = members.get_mut("sealed") {
                sealed["data"].take();
            }
            members.values_mut().for_each(drop_ciphertexts);
        }
        _ => {}
    }
}

impl Write for Trace {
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
