//! Parses YAML, JSON and JSON Lines, and says how to fix text that is none of them.

use std::fmt::Write;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Marker, Parser, options};

use super::builder::Builder;
use super::{Node, refuse};
use crate::problem::{Position, Problems};

pub const NO_BREAK_SPACE: &str = "a no-break space (U+00A0), so type a plain space in its place";

/// YAML allows a key 1024 characters, which a tag's name can exceed once JSON has escaped it.
const MAX_KEY: usize = 16 << 10;

/// The documents in `text`, less any that are empty.
pub fn parse(text: &str) -> Result<Vec<Node>, Problems> {
    parse_file(text, 0)
}

/// As [`parse`], for one of several files.
pub fn parse_file(text: &str, file: usize) -> Result<Vec<Node>, Problems> {
    let start = Position { file, ..Position::START };
    if is_json(text) { json(text, start) } else { yaml(text, start) }
}

/// Whether `text` is one JSON value, or starts with one that another follows, as in JSON Lines. A first
/// character would not tell, because YAML can start with `{` too.
fn is_json(text: &str) -> bool {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    matches!(values.next(), Some(Ok(_)))
        && matches!(text[values.byte_offset()..].trim_ascii_start().chars().next(), None | Some('{' | '['))
}

/// `origin` is where `text` starts in the input.
fn yaml(text: &str, origin: Position) -> Result<Vec<Node>, Problems> {
    let position = |marker: &Marker| Position {
        file: origin.file,
        line: origin.line + marker.line() - 1,
        column: marker.col() + if marker.line() == 1 { origin.column } else { 1 },
    };
    let mut builder = Builder::default();
    for event in Parser::new_from_str_with_options(text, options! { simple_key_max_lookahead: MAX_KEY }) {
        // The parser quotes an unexpected character, which could be a part of a secret.
        let (event, span) =
            event.map_err(|error| invalid(text, position(error.marker()), before(": `", &error.info())))?;
        builder.take(event, position(&span.start))?;
    }
    Ok(builder.documents)
}

/// Splits JSON into its values. Each goes through the YAML parser, which reports positions and keeps a number
/// as it was written.
fn json(text: &str, mut origin: Position) -> Result<Vec<Node>, Problems> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut documents = Vec::new();
    let mut start = 0;
    while let Some(checked) = values.next() {
        checked.map_err(|error| {
            invalid(text, Position::of_json(&error), before(" at line ", &error.to_string()))
        })?;
        let document = &text[start..values.byte_offset()];
        documents.extend(yaml(&as_yaml(document), origin)?);
        start = values.byte_offset();
        origin = origin.after(document);
    }
    Ok(documents)
}

/// Valid JSON, without the characters that YAML forbids. A tab can only be outside a string, and the rest inside.
fn as_yaml(json: &str) -> String {
    let mut yaml = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\t' => yaml.push(' '),
            '\u{7f}'..='\u{9f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                let _ = write!(yaml, "\\u{:04x}", u32::from(c));
            }
            _ => yaml.push(c),
        }
    }
    yaml
}

fn before<'a>(end: &str, text: &'a str) -> &'a str {
    text.split(end).next().unwrap_or_default()
}

fn invalid(text: &str, position: Position, reason: &str) -> Problems {
    refuse(position, format!("is not valid YAML or JSON: {reason}{}", cure(text, position)))
}

/// Advice for common mistakes that the parser does not name: leftovers from a paste, and YAML's reserved signs.
fn cure(text: &str, position: Position) -> String {
    let line = text.lines().nth(position.line - 1).unwrap_or_default();
    // The parser often stumbles a line or more after the cause.
    let pasted = (1..=position.line).zip(text.lines()).filter(|(_, line)| line.contains('\u{a0}')).last();
    if let Some((number, _)) = pasted {
        format!("; line {number} has {NO_BREAK_SPACE}")
    } else if text.lines().any(|line| line.starts_with("```")) {
        "; remove the lines of backticks round it".into()
    } else if line.trim_start_matches(' ').starts_with('\t') && !text.trim_start().starts_with(['{', '[']) {
        "; indent with spaces".into()
    } else if line.chars().nth(position.column - 1).is_some_and(|sign| "*@%`".contains(sign)) {
        "; put quotes round a value that starts with a sign".into()
    } else {
        String::new()
    }
}
