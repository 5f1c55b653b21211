//! The same request in other words, for property tests.

use jiff::SignedDuration;
use serde_json::{Map, Value};

use super::Generator;
use crate::field::block::{Block, Content};
use crate::field::{Dialect, Field, Format, Kind, ResourceType, Via};
use crate::secret::SecretKind;
use crate::{catalog, json};

/// A request that means the same to Azure as `request`, which came from [`arbitrary_request`](super::arbitrary_request).
pub fn arbitrary_respelling(request: &Value, seed: u64) -> Value {
    let mut respelt = request.clone();
    if let Some((kind, _)) = request["type"].as_str().and_then(ResourceType::named) {
        let mut generator = Generator { state: seed, windows: false, density: 0 };
        respelt["spec"] = generator.respell_block(catalog::arguments(kind), &request["spec"], kind);
    }
    respelt
}

impl Generator {
    fn respell_block(&mut self, block: &Block, written: &Value, kind: ResourceType) -> Value {
        let mut respelt = Map::new();
        for (key, value) in json::members(written) {
            let Some(entry) = block.find(key, Dialect::Terraform) else { continue };
            let value = match &entry.content {
                Content::Value(field, _) => self.respell_value(field, value),
                Content::Block(inner) => self.respell_block(inner, value, kind),
                Content::List(_, inner) => {
                    let items = json::one_or_many(value).iter().rev();
                    items.map(|item| self.respell_block(inner, item, kind)).collect()
                }
            };
            // An alias in the opposite sense, or of another shape, would need another value.
            let is_alike = |other: &Content| match (other, &entry.content) {
                (Content::Value(_, via), Content::Value(..)) => *via != Via::Negation,
                (Content::List(..), Content::List(..)) => true,
                _ => false,
            };
            let alias = block.names_for(entry).find(|other| other.is_alias && is_alike(&other.content));
            respelt.insert(alias.filter(|_| self.chance(50)).unwrap_or(entry).name.to_owned(), value);
        }
        for entry in block.usual_entries() {
            // What Azure assumes may be stated, unless stating it brings a rule into force.
            if let Some(default) = entry.default_in(kind).filter(|default| default == false)
                && block.names_for(entry).all(|name| !respelt.contains_key(name.name))
                && self.chance(30)
            {
                respelt.insert(entry.name.to_owned(), default);
            }
        }
        respelt.into_iter().rev().collect()
    }

    fn respell_value(&mut self, field: &Field, value: &Value) -> Value {
        let text = json::plain(value);
        match field.kind {
            _ if self.chance(25) => value.clone(),
            Kind::Bool | Kind::Choice(_) => text.to_uppercase().into(),
            Kind::Int(..) | Kind::Size(..) => format!("{text}.0").into(),
            Kind::Price | Kind::Decimal => text.into(),
            Kind::Text(format) => self.respell_text(format, &text).into(),
            Kind::Secret(SecretKind::Data) => self.respell_text(Format::Base64, &text).into(),
            Kind::Set(format) | Kind::Sequence(format) => {
                let texts = json::one_or_many(value).iter().map(json::plain);
                let mut texts: Vec<_> = texts.map(|text| self.respell_text(format, &text)).collect();
                if matches!(field.kind, Kind::Set(_)) {
                    texts.reverse();
                    texts.extend(texts.first().cloned());
                }
                texts.into()
            }
            Kind::Secrets(_) | Kind::Tags => {
                json::members(value).map(|(name, value)| (name.to_uppercase(), value.clone())).collect()
            }
            Kind::Json | Kind::Secret(SecretKind::Settings) => {
                let members: Vec<_> = json::members(value).map(|(key, value)| (key, value.clone())).collect();
                format!("{:#}", members.into_iter().rev().collect::<Value>()).into()
            }
            Kind::Secret(SecretKind::Text) | Kind::List(_) | Kind::Output | Kind::Section => value.clone(),
        }
    }

    fn respell_text(&mut self, format: Format, text: &str) -> String {
        let wrapped = |text: &str| {
            let (start, rest) = text.split_at(text.len() - 4);
            format!("{start}\r\n{rest}")
        };
        match format {
            Format::Name | Format::Id(_) => format!(" {}", text.to_uppercase()),
            Format::ImageId => text.trim_end_matches("/versions/latest").to_uppercase(),
            Format::Location => text.replace("west", "West ").replace(" US ", "us"),
            Format::IpAddress => text.to_uppercase().replace("::", ":0::"),
            Format::Url => format!("{}/", text.replace(".net/", ".NET:443/")),
            Format::SshKey => format!("{} user{}@host\n", wrapped(text), self.below(100)),
            Format::Base64 => wrapped(text),
            Format::Period(..) => text
                .parse::<SignedDuration>()
                .map_or_else(|_| text.to_owned(), |it| format!("PT{}S", it.as_secs())),
            Format::Free | Format::Zone | Format::DnsLabel | Format::Duration | Format::Checked(_) => {
                text.to_owned()
            }
        }
    }
}
