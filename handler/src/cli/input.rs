//! Reading files, and answers from the person at the terminal.

use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::path::Path;

use rollset_spec::{Check, MAX_REQUEST_BYTES, Origin, Problems, Request, Sources};

use crate::console;
use crate::error::{Error, Result};

/// Reads at most one byte past `limit`, which is enough to tell that the input is too large.
fn bytes(source: impl Read, limit: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file, or for `-` standard input, with `parse`, naming the file in whatever goes wrong.
pub fn parsed<T>(path: &Path, limit: usize, parse: impl FnOnce(&[u8]) -> Result<T, Problems>) -> Result<T> {
    let (file, bytes) = if path == "-" {
        ("standard input".to_owned(), bytes(std::io::stdin(), limit))
    } else {
        (path.display().to_string(), File::open(path).and_then(|file| bytes(file, limit)))
    };
    let bytes = bytes.map_err(|error| Error::Usage(format!("cannot read {file}: {error}")))?;
    parse(&bytes).map_err(|problems| Error::Invalid { file, problems })
}

/// As [`parsed`], for a file that may hold `{ env: NAME }` and `{ file: PATH }`.
pub fn resolved<T>(path: &Path, read: impl FnOnce(&[u8], Origin<'_>) -> Result<T, Problems>) -> Result<T> {
    let sources = FileSources(path.parent().unwrap_or(Path::new("")));
    parsed(path, MAX_REQUEST_BYTES, |bytes| read(bytes, Origin::File(&sources)))
}

pub fn checks(path: &Path) -> Result<Vec<Check>> {
    resolved(path, rollset_spec::read_checks)
}

pub fn requests(path: &Path) -> Result<Vec<Request>> {
    let requests = resolved(path, rollset_spec::read)?;
    for Request { target, warnings, .. } in &requests {
        for warning in warnings {
            console::warn(format!("{}: {warning}", target.name()));
        }
    }
    Ok(requests)
}

/// Resolves `{ file: PATH }` from the request's own folder, so that a request means the same from anywhere.
struct FileSources<'a>(&'a Path);

impl Sources for FileSources<'_> {
    fn env(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn file(&self, path: &str) -> Result<Vec<u8>, String> {
        let home = || directories::BaseDirs::new().map(|dirs| dirs.home_dir().to_owned());
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(home()?.join(rest)));
        let file = File::open(in_home.unwrap_or_else(|| self.0.join(path)));
        let bytes =
            file.and_then(|file| bytes(file, MAX_REQUEST_BYTES)).map_err(|error| error.to_string())?;
        if bytes.len() > MAX_REQUEST_BYTES {
            return Err(format!("it has more than {MAX_REQUEST_BYTES} bytes"));
        }
        Ok(bytes)
    }
}

pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Shows what is about to be done, and fails unless the user answers yes.
pub fn confirm_yes(shown: &str, question: &str) -> Result<()> {
    console::say(shown);
    confirm(&format!("{question} [y/N]"), &["y", "yes"])
}

/// Fails unless the user's answer is one of `consents`.
pub fn confirm(question: &str, consents: &[&str]) -> Result<()> {
    let mut answer = String::new();
    (write!(std::io::stderr(), "{question} ").and_then(|()| std::io::stdin().read_line(&mut answer)))
        .map_err(Error::io("read the answer"))?;
    let agrees = consents.iter().any(|consent| answer.trim().eq_ignore_ascii_case(consent));
    if agrees { Ok(()) } else { Err(Error::other("nothing was done")) }
}
