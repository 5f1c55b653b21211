//! YAML or JSON, as a tree that remembers where each part was written.
//!
//! Scalars stay text until a declaration says what they are, which is how `version: 1.10` keeps its zero.

mod builder;
mod encoding;
mod overlay;
mod syntax;

use std::rc::Rc;

pub use builder::{MAX_ALIASED, MAX_DEPTH};
pub use encoding::{NOT_TEXT, decode, text_of};
use serde_json::Value;
pub use syntax::{NO_BREAK_SPACE, parse, parse_file};

use crate::problem::{Place, Position, Problems};

/// The keys of a mapping that stands for a value kept elsewhere.
pub const REFERENCES: [&str; 3] = ["env", "file", "key_vault_secret"];

/// A value and its position. Clones share their content, so a YAML alias costs nothing until it is read.
#[derive(Clone, Debug)]
pub struct Node {
    pub position: Position,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub enum Shape {
    Null,
    Scalar { text: Rc<str>, quoted: bool },
    List(Rc<[Node]>),
    Map(Rc<[Member]>),
}

#[derive(Clone, Debug)]
pub struct Member {
    pub key: Rc<str>,
    pub position: Position,
    pub value: Node,
}

/// Which unquoted scalars are numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    /// Every scalar that JSON would read as a number.
    All,
    /// Only numbers that would be written back the same, so `1.10` stays text.
    Lossless,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.shape {
            Shape::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Whether the node is `null`, `""` or `[]`. `{}` is not blank, because an empty block can set a value.
    pub fn is_blank(&self) -> bool {
        match &self.shape {
            Shape::Null => true,
            Shape::Scalar { text, .. } => text.is_empty(),
            Shape::List(items) => items.is_empty(),
            Shape::Map(_) => false,
        }
    }

    /// The items of a list, or else the node itself as the only item.
    pub fn items(&self) -> &[Self] {
        match &self.shape {
            Shape::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The kind of reference that the node is, and what it names.
    pub fn reference(&self) -> Option<(&'static str, &Self)> {
        let Shape::Map(members) = &self.shape else { return None };
        let [only] = &members[..] else { return None };
        REFERENCES.into_iter().find(|source| **source == *only.key).map(|source| (source, &only.value))
    }

    /// The node as JSON, with unquoted scalars typed as YAML types them.
    pub fn to_json(&self, numbers: Numbers) -> Value {
        match &self.shape {
            Shape::Null => Value::Null,
            Shape::Scalar { text, quoted: true } => (**text).into(),
            Shape::Scalar { text, quoted: false } => match text.to_ascii_lowercase().parse() {
                Ok(Value::Number(n)) if numbers == Numbers::Lossless && n.to_string() != **text => {
                    (**text).into()
                }
                Ok(typed @ (Value::Bool(_) | Value::Number(_))) => typed,
                _ => (**text).into(),
            },
            Shape::List(items) => items.iter().map(|item| item.to_json(numbers)).collect(),
            Shape::Map(members) => members.iter().map(|m| (&*m.key, m.value.to_json(numbers))).collect(),
        }
    }

    pub fn from_json(value: &Value) -> Self {
        let position = Position::START;
        let member = |key: &str, value| Member { key: key.into(), position, value: Self::from_json(value) };
        let shape = match value {
            Value::Null => Shape::Null,
            Value::String(text) => Shape::Scalar { text: text.as_str().into(), quoted: true },
            Value::Bool(_) | Value::Number(_) => {
                Shape::Scalar { text: value.to_string().into(), quoted: false }
            }
            Value::Array(items) => Shape::List(items.iter().map(Self::from_json).collect()),
            Value::Object(all) => Shape::Map(all.iter().map(|(key, value)| member(key, value)).collect()),
        };
        Self { position, shape }
    }
}

/// A problem with the input as a whole.
pub fn refuse(position: Position, message: impl Into<String>) -> Problems {
    Problems::one(&Place::document(position), message)
}
