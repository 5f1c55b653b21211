//! YAML or JSON, as a tree that remembers where each part was written.
//!
//! Scalars stay text until a declaration says what they are, which is how `version: 1.10` keeps its zero.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};

use crate::problem::{Place, Position, Problems};

/// A request nests about ten deep. The rest is room for extension settings.
pub const MAX_DEPTH: usize = 64;

/// What a node counts for in [`MAX_ALIASED`], beyond its text.
const NODE_BYTES: usize = 16;

/// What aliases may add to an input, in bytes of text.
pub const MAX_ALIASED: usize = 4 << 20;

/// Cheap to clone, so that an alias costs nothing until it is read.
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
    /// All that JSON would take for one.
    All,
    /// Only those that would be written back the same, so not `1.10`.
    Lossless,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.shape {
            Shape::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Whether it is `null`, `""` or `[]`. An empty mapping is not, since some blocks count by being there.
    pub fn is_blank(&self) -> bool {
        match &self.shape {
            Shape::Null => true,
            Shape::Scalar { text, .. } => text.is_empty(),
            Shape::List(items) => items.is_empty(),
            Shape::Map(_) => false,
        }
    }

    /// Its items, or itself if it is not a list.
    pub fn items(&self) -> &[Self] {
        match &self.shape {
            Shape::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// As JSON, with unquoted scalars typed as YAML types them.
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
        let shape = match value {
            Value::Null => Shape::Null,
            Value::String(text) => Shape::Scalar { text: text.as_str().into(), quoted: true },
            Value::Bool(_) | Value::Number(_) => {
                Shape::Scalar { text: value.to_string().into(), quoted: false }
            }
            Value::Array(items) => Shape::List(items.iter().map(Self::from_json).collect()),
            Value::Object(members) => Shape::Map(
                (members.iter())
                    .map(|(key, value)| Member {
                        key: key.as_str().into(),
                        position,
                        value: Self::from_json(value),
                    })
                    .collect(),
            ),
        };
        Self { position, shape }
    }
}

/// A fault in the input as a whole.
pub fn refuse(position: Position, message: impl Into<String>) -> Problems {
    Problems::one(&Place::document(position), message)
}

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

/// The documents in `text`, less any that are empty.
pub fn parse(text: &str) -> Result<Vec<Node>, Problems> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        match event {
            Ok((event, span)) => builder.take(event, position(&span.start))?,
            Err(error) => {
                let reason = without_quotations(&error.info());
                // What a web page or a chat leaves in a paste is hard to see, and the parser does not name it.
                let cure = if text.contains('\u{a0}') {
                    "; the file has a no-break space (U+00A0), so type a plain space in its place"
                } else if text.lines().any(|line| line.starts_with("```")) {
                    "; remove the lines of backticks round it"
                } else {
                    ""
                };
                let problem =
                    || refuse(position(error.marker()), format!("is not valid YAML or JSON: {reason}{cure}"));
                return json_documents(text).ok_or_else(problem);
            }
        }
    }
    Ok(builder.documents)
}

/// The JSON that is not also YAML: a document on each line, or control characters within a string.
fn json_documents(text: &str) -> Option<Vec<Node>> {
    let documents = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    documents.map(|document| Some(Node::from_json(&document.ok()?))).collect()
}

/// The parser quotes an unexpected character, which could be a part of a secret.
fn without_quotations(reason: &str) -> String {
    reason.split(": `").next().unwrap_or_default().to_owned()
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line(), column: marker.col() + 1 }
}

/// A node, with what it would cost to write out.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    depth: usize,
}

/// A list or mapping whose end has not come yet.
struct Open {
    position: Position,
    anchor: usize,
    children: Vec<Node>,
    bytes: usize,
    depth: usize,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    aliased: usize,
    documents: Vec<Node>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, position: Position) -> Result<(), Problems> {
        let too_deep = || refuse(position, format!("nests more than {MAX_DEPTH} levels deep; flatten it"));
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                if tag.as_ref().is_some_and(|tag| tag.is_custom()) {
                    return Err(refuse(
                        position,
                        "has a YAML tag; put quotes round a value that starts with `!`",
                    ));
                }
                let quoted = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.suffix() == "str");
                let shape = match &*value {
                    "" | "~" | "null" | "Null" | "NULL" if !quoted => Shape::Null,
                    text => Shape::Scalar { text: text.into(), quoted },
                };
                self.add(
                    Measured { node: Node { position, shape }, bytes: value.len() + NODE_BYTES, depth: 0 },
                    anchor_id,
                );
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if self.open.len() == MAX_DEPTH {
                    return Err(too_deep());
                }
                self.open.push(Open {
                    position,
                    anchor: anchor_id,
                    children: Vec::new(),
                    bytes: NODE_BYTES,
                    depth: 1,
                });
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Shape::List(items.into())))?,
            Event::MappingEnd { .. } => self.close(|children| mapping(&children))?,
            Event::Alias { anchor_id, .. } => {
                let Some(target) = self.anchors.get(&anchor_id).cloned() else {
                    return Err(refuse(
                        position,
                        "has an alias within what it refers to; write the value out",
                    ));
                };
                self.aliased += target.bytes;
                if self.aliased > MAX_ALIASED {
                    let limit = MAX_ALIASED >> 20;
                    return Err(refuse(
                        position,
                        format!("has aliases that expand past {limit} MiB; use fewer"),
                    ));
                }
                if self.open.len() + target.depth > MAX_DEPTH {
                    return Err(too_deep());
                }
                self.add(target, 0);
            }
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, shape: impl FnOnce(Vec<Node>) -> Result<Shape, Problems>) -> Result<(), Problems> {
        if let Some(Open { position, anchor, children, bytes, depth }) = self.open.pop() {
            self.add(Measured { node: Node { position, shape: shape(children)? }, bytes, depth }, anchor);
        }
        Ok(())
    }

    /// The parser numbers anchors from 1.
    fn add(&mut self, child: Measured, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, child.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.bytes += child.bytes;
                parent.depth = parent.depth.max(child.depth + 1);
                parent.children.push(child.node);
            }
            None if matches!(child.node.shape, Shape::Null) => {}
            None => self.documents.push(child.node),
        }
    }
}

/// Pairs keys with values, and applies YAML's merge key.
fn mapping(children: &[Node]) -> Result<Shape, Problems> {
    let mut members = Vec::new();
    let mut merged = Vec::new();
    let mut seen = HashSet::new();
    for [key, value] in children.as_chunks().0 {
        match &key.shape {
            Shape::Scalar { text, quoted: false } if &**text == "<<" => merged.extend(value.items()),
            Shape::Scalar { text, .. } if seen.insert(text.clone()) => {
                members.push(Member { key: text.clone(), position: key.position, value: value.clone() });
            }
            Shape::Scalar { text, .. } => {
                let mut problems = Problems::default();
                let message = "is given twice in one mapping; remove one, or make a list of repeated blocks";
                problems.add_for_key(&Place::document(key.position), text, message);
                return Err(problems);
            }
            _ => return Err(refuse(key.position, "has a key that is not text; put quotes round it")),
        }
    }
    for source in merged {
        let Shape::Map(inherited) = &source.shape else {
            return Err(refuse(source.position, "merges something other than a mapping with `<<`"));
        };
        members.extend(inherited.iter().filter(|member| seen.insert(member.key.clone())).cloned());
    }
    Ok(Shape::Map(members.into()))
}
