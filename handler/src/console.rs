//! Writing to standard output and standard error without panicking.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use rollset_spec::printable;

use crate::error::{Error, Result};

/// Prints to standard output. A closed pipe, as `head` leaves, is not an error, but a full disk is.
pub fn print(text: &str) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    match writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Error::io("write to standard output")),
    }
}

/// Prints a line to standard error. Write errors are ignored, so that they cannot stop a command that is
/// driving a run.
pub fn say(text: impl Display) {
    writeln!(std::io::stderr(), "{}", sanitize(text.to_string().trim_end_matches('\n'))).ok();
}

pub fn warn(text: impl Display) {
    say(format_args!("warning: {text}"));
}

pub fn error(text: impl Display) {
    say(format_args!("error: {text}"));
}

/// Escapes control characters other than newlines, so that untrusted text cannot control the terminal.
pub fn sanitize(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}
