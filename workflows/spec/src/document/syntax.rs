//! Runs the YAML parser, over YAML and over JSON, and says what to do about text that is neither.

use std::fmt::Write;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Marker, Parser, options};

use super::builder::Builder;
use super::{Node, refuse};
use crate::problem::{Position, Problems};

pub const NO_BREAK_SPACE: &str = "a no-break space (U+00A0), so type a plain space in its place";

/// YAML allows a key 1024 characters, which a tag's name can exceed once JSON has escaped it.
const MAX_KEY: usize = 16 << 10;

enum ValueError {
    Syntax { position: Position, reason: String },
    Content(Problems),
}

/// The documents in `text`, less any that are empty.
pub fn parse(text: &str) -> Result<Vec<Node>, Problems> {
    let documents = yaml(text, Position::START).or_else(|as_yaml| {
        let ValueError::Syntax { position: reached, .. } = as_yaml else { return Err(as_yaml) };
        // The reading that got further is the one that the author meant.
        json(text).map_err(|as_json| match as_json {
            ValueError::Syntax { position, .. } if position.line <= reached.line => as_yaml,
            further => further,
        })
    });
    documents.map_err(|fault| match fault {
        ValueError::Syntax { position, reason } => {
            refuse(position, format!("is not valid YAML or JSON: {reason}{}", cure(text, position)))
        }
        ValueError::Content(problems) => problems,
    })
}

/// `origin` is where `text` starts in the input.
fn yaml(text: &str, origin: Position) -> Result<Vec<Node>, ValueError> {
    let position = |marker: &Marker| Position {
        line: origin.line + marker.line() - 1,
        column: marker.col() + if marker.line() == 1 { origin.column } else { 1 },
    };
    let mut builder = Builder::default();
    for event in Parser::new_from_str_with_options(text, options! { simple_key_max_lookahead: MAX_KEY }) {
        let (event, span) = event.map_err(|error| ValueError::Syntax {
            position: position(error.marker()),
            // The parser quotes an unexpected character, which could be a part of a secret.
            reason: before(": `", &error.info()),
        })?;
        builder.take(event, position(&span.start)).map_err(ValueError::Content)?;
    }
    Ok(builder.documents)
}

/// The JSON that is not also YAML: a document on each line, or control characters within a string. Each
/// document still goes through the YAML parser, which knows positions and keeps a number as it was written.
fn json(text: &str) -> Result<Vec<Node>, ValueError> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut documents = Vec::new();
    let mut start = 0;
    let mut origin = Position::START;
    while let Some(checked) = stream.next() {
        checked.map_err(|error| ValueError::Syntax {
            position: Position::of_json(&error),
            reason: before(" at line ", &error.to_string()),
        })?;
        let document = &text[start..stream.byte_offset()];
        documents.extend(yaml(&respelt(document), origin)?);
        start = stream.byte_offset();
        origin = origin.after(document);
    }
    Ok(documents)
}

/// Valid JSON, without the characters that YAML forbids. A tab can only be outside a string, and the rest inside.
fn respelt(json: &str) -> String {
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

fn before(end: &str, text: &str) -> String {
    text.split(end).next().unwrap_or_default().to_owned()
}

/// The parser's own words name neither what a paste leaves behind nor the signs that YAML keeps for itself.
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
