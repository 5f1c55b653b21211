//! A request as YAML, with its keys in the order of the reference.

use serde::ser::{Serialize, Serializer};
use serde_json::Value;

use super::Converted;
use crate::field::block::{Block, Content};
use crate::field::{Dialect, ResourceType};
use crate::request::envelope;
use crate::{catalog, json};

impl Converted {
    /// The request as one YAML document, which reads back the same.
    #[expect(clippy::missing_panics_doc, reason = "the writer fails only on tags, anchors and bad options")]
    pub fn to_yaml(&self) -> String {
        let kind = self.request[envelope::TYPE.path].as_str().and_then(ResourceType::named);
        let spec = kind.map(|(kind, _)| catalog::arguments(kind));
        let request = Ordered { value: &self.request, block: Some(&envelope::BLOCK), spec };
        // An id is easier to search for and to edit when it is not folded.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        serde_saphyr::to_string_with_options(&request, options)
            .expect("the options are valid, and JSON has no tags or anchors, which is all that can fail")
    }
}

#[derive(Clone, Copy)]
struct Ordered<'a> {
    value: &'a Value,
    block: Option<&'a Block>,
    /// The block for the `spec` key, at the top level only.
    spec: Option<&'a Block>,
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.value, self.block) {
            (Value::Array(items), _) => {
                serializer.collect_seq(items.iter().map(|value| Self { value, ..*self }))
            }
            (Value::Object(members), Some(block)) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|(key, _)| block.entries.iter().position(|entry| entry.name == *key));
                serializer.collect_map(members.into_iter().map(|(key, value)| {
                    let block = match block.find(key, Dialect::Terraform).map(|entry| &entry.content) {
                        Some(Content::Block(inner) | Content::List(_, inner)) => Some(inner),
                        _ if key == envelope::SPEC.path => self.spec,
                        _ => None,
                    };
                    (key, Self { value, block, spec: None })
                }))
            }
            (reference, None) if json::only_key(reference) == Some("env") && reference["env"].is_string() => {
                serde_saphyr::FlowMap(reference).serialize(serializer)
            }
            (value, _) => value.serialize(serializer),
        }
    }
}
