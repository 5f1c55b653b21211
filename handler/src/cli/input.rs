//! Reading files, and answers from the person at the terminal.

use std::collections::HashSet;
use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use rollset_spec::{
    AnyRequest, Check, InputFile, MAX_INPUT_BYTES, MAX_REQUEST_BYTES, Origin, Problems, Request, Sources,
};

use crate::console;
use crate::error::{Error, Result};

/// Reads at most one byte past `limit`, which is enough to tell that the input is too large.
fn bytes(source: impl Read, limit: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The name and the content of a file, or for `-` of standard input.
fn read(path: &Path, limit: usize) -> Result<(String, Vec<u8>)> {
    let (name, bytes) = if path == "-" {
        ("standard input".to_owned(), bytes(std::io::stdin(), limit))
    } else {
        (path.display().to_string(), File::open(path).and_then(|file| bytes(file, limit)))
    };
    bytes.map_err(|error| unreadable(&name, &error)).map(|bytes| (name, bytes))
}

fn unreadable(name: &dyn std::fmt::Display, error: &std::io::Error) -> Error {
    Error::Usage(format!("cannot read {name}: {error}"))
}

/// Reads a file with `parse`, naming the file in whatever goes wrong.
pub fn parsed<T>(path: &Path, limit: usize, parse: impl FnOnce(&[u8]) -> Result<T, Problems>) -> Result<T> {
    let (name, bytes) = read(path, limit)?;
    parse(&bytes).map_err(|problems| Error::Invalid(problems.in_files(&[&name])))
}

/// As [`parsed`], for a file that may hold `{ env: NAME }` and `{ file: PATH }`.
pub fn resolved<T>(path: &Path, read: impl FnOnce(&[u8], Origin<'_>) -> Result<T, Problems>) -> Result<T> {
    let sources = FileSources(&[path.to_owned()]);
    parsed(path, MAX_REQUEST_BYTES, |bytes| read(bytes, Origin::File(&sources)))
}

pub fn checks(path: &Path) -> Result<Vec<Check>> {
    resolved(path, rollset_spec::read_checks)
}

/// The requests of some files and folders, with the overlays merged over each.
pub fn requests(paths: &[PathBuf], overlays: &[PathBuf]) -> Result<Vec<AnyRequest>> {
    let identity = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    // An overlay may lie among the requests, and a file may be named both by itself and through its folder.
    let mut seen: HashSet<_> = overlays.iter().map(|path| identity(path)).collect();
    let mut files = Vec::new();
    for path in paths {
        let found = if path.is_dir() { request_files(path)? } else { vec![path.clone()] };
        files.extend(found.into_iter().filter(|file| seen.insert(identity(file))));
    }
    let count = files.len();
    if count == 0 {
        return Err(Error::usage(
            "every file is given as an overlay, so there is no request to merge it over",
        ));
    }
    files.extend_from_slice(overlays);

    let (mut contents, mut size) = (Vec::new(), 0);
    for path in &files {
        let (name, bytes) = read(path, MAX_REQUEST_BYTES)?;
        size += bytes.len();
        if size > MAX_INPUT_BYTES {
            return Err(Error::Usage(format!(
                "{name} takes the input past {} MiB; give fewer files",
                MAX_INPUT_BYTES >> 20
            )));
        }
        contents.push((name, bytes));
    }
    let inputs: Vec<_> = contents.iter().map(|(name, bytes)| InputFile { name, bytes }).collect();
    let (inputs, overlays) = inputs.split_at(count);
    let requests =
        rollset_spec::read_files(inputs, overlays, &FileSources(&files)).map_err(Error::Invalid)?;
    for request in &requests {
        if let AnyRequest::Set(Request { target, warnings, .. }) = request {
            for warning in warnings {
                console::warn(format!("{}: {warning}", target.short_name()));
            }
        }
    }
    Ok(requests)
}

/// A folder's own YAML and JSON files, by name. Its subfolders are for overlays, and for what `{ file: PATH }` names.
fn request_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| unreadable(&folder.display(), &error))?;
    // Editors and macOS leave hidden copies beside a file.
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_request = |path: &PathBuf| {
        let has = |wanted| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
        ["yaml", "yml", "json"].into_iter().any(has) && !path.is_dir()
    };
    let mut files: Vec<_> = visible.map(std::fs::DirEntry::path).filter(is_request).collect();
    files.sort();
    if files.is_empty() {
        return Err(Error::Usage(format!(
            "{} has no .yaml, .yml or .json file; subfolders are not read",
            folder.display()
        )));
    }
    Ok(files)
}

/// Resolves `{ file: PATH }` from the folder of the file that says it, so that a request means the same from anywhere.
struct FileSources<'a>(&'a [PathBuf]);

impl Sources for FileSources<'_> {
    fn env(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn file(&self, path: &str, named_in: usize) -> Result<Vec<u8>, String> {
        let home = || directories::BaseDirs::new().map(|dirs| dirs.home_dir().to_owned());
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(home()?.join(rest)));
        let folder = self.0.get(named_in).and_then(|file| file.parent()).unwrap_or(Path::new(""));
        let file = File::open(in_home.unwrap_or_else(|| folder.join(path)));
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
