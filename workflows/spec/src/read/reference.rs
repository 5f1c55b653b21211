//! Values that are kept outside the request: `{ env: NAME }`, `{ file: PATH }` and `{ key_vault_secret: URL }`.

use super::value::{ValueError, ValueResult};
use super::{Origin, Reader};
use crate::MAX_REQUEST_BYTES;
use crate::document::{self, Node, Shape};
use crate::problem::Place;

/// The bytes that one input may bring in, since it can name a large file many times.
const MAX_REFERENCED: usize = 16 * MAX_REQUEST_BYTES;

impl Reader<'_> {
    /// A scalar's text, or that of what it refers to.
    pub(super) fn text(&mut self, node: &Node, place: &Place) -> ValueResult<String> {
        match (node.text(), node.reference()) {
            (Some(text), _) => Ok(text.to_owned()),
            (_, Some((source, name))) => as_text(source, &self.resolve(source, name, place)?)
                .ok_or_else(|| format!("refers to something that {}", document::NOT_TEXT).into()),
            _ => Err("must be a single value, not a list or mapping".into()),
        }
    }

    pub(super) fn resolve(&mut self, source: &str, name: &Node, place: &Place) -> ValueResult<Vec<u8>> {
        if source == "key_vault_secret" {
            return Err("is not a secret argument, so it cannot come from Key Vault; give the value".into());
        }
        let name = name.text().ok_or_else(|| format!("must have a name after `{source}:`"))?;
        let Origin::File(sources) = self.origin.ok_or(ValueError::Silent)? else {
            let cure = "send it with `rollset submit`, which resolves it, or use `key_vault_secret`";
            return Err(format!("cannot use `{source}` in a message; {cure}").into());
        };
        if self.referenced > MAX_REFERENCED {
            return Err("refers to more data than one input may bring in; split the input up".into());
        }
        let found = match source {
            "env" => sources.env(name).map(String::into_bytes).ok_or_else(|| "is not set; set it".to_owned()),
            _ => sources.file(name, place.file()).map_err(|reason| format!("cannot be read: {reason}")),
        };
        let reason = match found {
            Ok(bytes) if bytes.is_empty() => "is empty; give it a value".to_owned(),
            Ok(bytes) => {
                self.referenced += bytes.len();
                return Ok(bytes);
            }
            Err(reason) => reason,
        };
        let noun = if source == "env" { "environment variable" } else { "file" };
        let declared = format!("refers to a missing or empty {noun}");
        self.problems.add_quoting(place, &format!("the {noun} `{name}` {reason}"), &declared);
        Err(ValueError::Silent)
    }
}

/// The kind of the first reference at any depth within `node`.
pub(super) fn reference_within(node: &Node) -> Option<&'static str> {
    match (node.reference(), &node.shape) {
        (Some((source, name)), _) if name.text().is_some() => Some(source),
        (_, Shape::List(items)) => items.iter().find_map(reference_within),
        (_, Shape::Map(members)) => members.iter().find_map(|member| reference_within(&member.value)),
        _ => None,
    }
}

/// A variable's or file's content as text, without the line ending that editors add to a file.
pub(super) fn as_text(source: &str, bytes: &[u8]) -> Option<String> {
    let text = document::decode(bytes)?;
    Some(if source == "file" { text.trim_end_matches(['\r', '\n']) } else { &text }.to_owned())
}
