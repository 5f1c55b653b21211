//! Writing to standard output and standard error without panicking.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use rollset_spec::printable;

use crate::error::Error;

/// A reader that has had enough, such as `head`, is no failure. A full disk is.
pub fn print(text: &str) -> Result<(), Error> {
    if text.is_empty() {
        return Ok(());
    }
    match writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Error::io("write to standard output")),
    }
}

/// A line on standard error. That nobody is left to read it must not stop a command that is driving a run.
pub fn say(text: impl Display) {
    writeln!(std::io::stderr(), "{}", sanitize(text.to_string().trim_end_matches('\n'))).ok();
}

pub fn warn(text: impl Display) {
    say(format_args!("warning: {text}"));
}

pub fn error(text: impl Display) {
    say(format_args!("error: {text}"));
}

/// Keeps other people's text from steering the terminal, and keeps its lines.
pub fn sanitize(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}
