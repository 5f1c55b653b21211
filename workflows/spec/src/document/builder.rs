//! From a parser's events to nodes, within limits on nesting and on what aliases add.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, ScalarStyle};

use super::{Member, Node, Shape, refuse};
use crate::problem::{Place, Position, Problems};

/// A request nests about ten deep. The rest is room for extension settings.
pub const MAX_DEPTH: usize = 64;

/// What a node counts for in [`MAX_ALIASED`], beyond its text.
const NODE_BYTES: usize = 16;

/// What aliases may add to an input, in bytes of text.
pub const MAX_ALIASED: usize = 4 << 20;

/// A node, with its size and depth once its aliases are expanded.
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
pub struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    aliased: usize,
    pub documents: Vec<Node>,
}

impl Builder {
    pub fn take(&mut self, event: Event<'_>, position: Position) -> Result<(), Problems> {
        let refused = |rule: &str| Err(refuse(position, rule));
        let too_deep = || refused(&format!("nests more than {MAX_DEPTH} levels deep; flatten it"));
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                if tag.as_ref().is_some_and(|tag| tag.is_custom()) {
                    return refused("has a YAML tag; put quotes round a value that starts with `!`");
                }
                let quoted = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.suffix() == "str");
                let shape = match &*value {
                    "" | "~" | "null" | "Null" | "NULL" if !quoted => Shape::Null,
                    text => Shape::Scalar { text: text.into(), quoted },
                };
                let node = Node { position, shape };
                self.add(Measured { node, bytes: value.len() + NODE_BYTES, depth: 0 }, anchor_id);
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if self.open.len() == MAX_DEPTH {
                    return too_deep();
                }
                let children = Vec::new();
                self.open.push(Open { position, anchor: anchor_id, children, bytes: NODE_BYTES, depth: 1 });
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Shape::List(items.into())))?,
            Event::MappingEnd { .. } => self.close(|children| mapping(&children))?,
            Event::Alias { anchor_id, .. } => {
                let Some(target) = self.anchors.get(&anchor_id).cloned() else {
                    return refused("has an alias within what it refers to; write the value out");
                };
                self.aliased += target.bytes;
                if self.aliased > MAX_ALIASED {
                    let limit = MAX_ALIASED >> 20;
                    return refused(&format!("has aliases that expand past {limit} MiB; use fewer"));
                }
                if self.open.len() + target.depth > MAX_DEPTH {
                    return too_deep();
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

    /// `anchor` is 0 for a node without one, because the parser numbers anchors from 1.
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
