//! From the bytes of a file to its text.

use std::borrow::Cow;

use super::refuse;
use crate::problem::{Position, Problems};

pub const NOT_TEXT: &str = "is not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8";

/// Decodes UTF-8, or the encoding that a byte order mark names, as PowerShell's `>` writes for UTF-16.
///
/// Text with a NUL is refused, because UTF-16 without a mark is often valid UTF-8 that is half NULs.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') { None } else { Some(text) }
}

/// Decodes an input of at most `limit` bytes.
pub fn text_of(bytes: &[u8], limit: usize) -> Result<Cow<'_, str>, Problems> {
    if bytes.len() > limit {
        let rule = format!("is over the limit of {} MiB; split it up", limit >> 20);
        return Err(refuse(Position::START, rule));
    }
    decode(bytes).ok_or_else(|| refuse(Position::START, NOT_TEXT))
}
