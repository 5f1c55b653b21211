//! From the bytes of a file to its text.

use std::borrow::Cow;

use super::refuse;
use crate::problem::{Position, Problems};

/// UTF-8, or the UTF-16 that PowerShell's `>` writes, with or without a byte order mark.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit))
            .collect::<Result<String, _>>()
            .ok()
            .map(Cow::Owned)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(Cow::Borrowed),
    }
}

/// Decodes an input of at most `limit` bytes.
pub fn text_of(bytes: &[u8], limit: usize) -> Result<Cow<'_, str>, Problems> {
    if bytes.len() > limit {
        return Err(refuse(
            Position::START,
            format!("is over the limit of {} MiB; split it up", limit >> 20),
        ));
    }
    decode(bytes).ok_or_else(|| refuse(Position::START, "is neither UTF-8 nor UTF-16 text; save it as UTF-8"))
}
