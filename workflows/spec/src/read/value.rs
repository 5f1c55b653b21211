//! One argument's value, read as people write it.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::Reader;
use super::draft::Parsed;
use super::reference::{as_text, reference_within};
use crate::document::{self, Member, Node, Numbers, Shape};
use crate::field::{Field, Format, Kind, Via, choose, format};
use crate::problem::{ParseError, Place};
use crate::secret::SecretKind;
use crate::text::one_of;
use crate::{CheckSecret, OWNER_TAG, Secret, json};

/// Azure allows 50 tags, and the owner tag is one of them.
const MAX_TAGS: usize = 49;

pub(super) enum ValueError {
    /// The rule that was broken.
    Rule(String),
    /// Already reported, or a reference that is not being resolved.
    Silent,
}

pub(super) type ValueResult<T> = Result<T, ValueError>;

impl<T: Into<String>> From<T> for ValueError {
    fn from(rule: T) -> Self {
        Self::Rule(rule.into())
    }
}

impl Reader<'_> {
    /// `None` if the value is one of the ways to say "not set".
    pub(super) fn value(&mut self, field: &Field, via: Via, node: &Node, place: &Place) -> Option<Parsed> {
        let read = match field.kind {
            Kind::Section => Ok(Parsed::Section(node.clone())),
            Kind::Secret(kind) => self.secret(kind, via, node, place).map(Parsed::Secret),
            Kind::Secrets(check_name) => self.secrets(check_name, node, place).map(Parsed::Value),
            Kind::Json => self.json(node, place).map(Parsed::Value),
            Kind::Tags => self.tags(node, place).map(Parsed::Value),
            Kind::Set(format) | Kind::Sequence(format) => {
                self.texts(format, matches!(field.kind, Kind::Set(_)), node, place).map(Parsed::Value)
            }
            _ => self.scalar(field, via, node, place).map(|value| Parsed::Value(via.to_field(value))),
        };
        match self.report(read, place) {
            Some(Parsed::Value(value)) if json::is_blank(&value) => None,
            parsed => Some(parsed.unwrap_or(Parsed::Unknown)),
        }
    }

    fn report<T>(&mut self, read: ValueResult<T>, place: &Place) -> Option<T> {
        if let Err(ValueError::Rule(rule)) = &read {
            self.problems.add(place, rule);
        }
        read.ok()
    }

    fn warn(&mut self, place: &Place, advice: &str) {
        self.warnings.push(format!("{}: {advice}", place.field()));
    }

    fn scalar(&mut self, field: &Field, via: Via, node: &Node, place: &Place) -> ValueResult<Value> {
        if let (Kind::Text(Format::Base64), Some((source, name))) = (field.kind, node.reference()) {
            let bytes = self.resolve(source, name, place)?;
            let data = as_text(source, &bytes).map_or(bytes, String::into_bytes);
            return Ok(format::base64_unless_already(&data)?.into());
        }
        let text = self.text(node, place)?;
        let whole = || json::canonical(text.trim().parse().unwrap_or_default()).as_i64();
        Ok(match field.kind {
            Kind::Bool => match text.trim().to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" => true.into(),
                "false" | "no" | "off" => false.into(),
                _ => return Err("must be `true` or `false`".into()),
            },
            Kind::Size(..) if whole() == Some(0) => Value::Null,
            Kind::Int(only, most) if only == most && whole() != Some(only) => {
                return Err(format!("must be {only}").into());
            }
            Kind::Int(least, most) | Kind::Size(least, most) => {
                let number = whole().filter(|number| (least..=most).contains(number));
                number.ok_or_else(|| format!("must be a whole number from {least} to {most}"))?.into()
            }
            Kind::Price => match text.trim().parse::<f64>() {
                Ok(price) if price.is_finite() && (price >= 0.000_01 || whole() == Some(-1)) => {
                    json::canonical(price.into())
                }
                // Some versions of the provider store 0 for a set that is not Spot.
                Ok(_) if whole() == Some(0) => Value::Null,
                _ => return Err("must be a price of at least 0.00001, or -1 for no limit".into()),
            },
            Kind::Decimal => {
                let number = text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
                json::canonical(number.ok_or("must be a number in the metric's own unit, such as 80 for Percentage CPU, or 0.01 for a ratio")?.into())
            }
            Kind::Choice(choices) => {
                let choice =
                    choose(choices, text.trim()).ok_or_else(|| format!("must be {}", one_of(choices)))?;
                match field.synonym {
                    Some((old, new)) if choice == old && via != Via::Verbatim => new.into(),
                    _ => choice.into(),
                }
            }
            Kind::Text(format) => format.read(&text)?.into(),
            _ => text.into(),
        })
    }

    fn texts(&mut self, format: Format, is_set: bool, node: &Node, place: &Place) -> ValueResult<Value> {
        let items = self.items_of(node, place).ok_or(ValueError::Silent)?;
        let read = |(index, item): (usize, &Node)| {
            let place = place.index(index).at(item.position);
            let is_gap = matches!(format, Format::DnsLabel) && item.is_blank();
            let text = if is_gap {
                Ok(String::new())
            } else {
                self.text(item, &place).and_then(|text| Ok(format.read(&text)?))
            };
            self.report(text, &place)
        };
        // Collected twice, so that a bad item does not hide the next.
        let texts: Vec<Option<String>> = items.iter().enumerate().map(read).collect();
        let mut texts: Vec<String> = texts.into_iter().collect::<Option<_>>().ok_or(ValueError::Silent)?;
        if is_set {
            texts.sort_by_cached_key(|text| format.fold(text));
            texts.dedup_by_key(|text| format.fold(text));
        }
        Ok(texts.into())
    }

    fn tags(&mut self, node: &Node, place: &Place) -> ValueResult<Value> {
        let Shape::Map(members) = &node.shape else {
            return Err("must be a mapping, such as `{ team: web }`".into());
        };
        let mut tags = Map::new();
        let mut seen = HashSet::new();
        let given = members.iter().filter(|member| !matches!(member.value.shape, Shape::Null));
        for Member { key, position, value } in given {
            let place = place.at(*position);
            let broken = match self.text(value, &place) {
                Err(ValueError::Silent) => continue,
                Err(ValueError::Rule(rule)) => rule,
                Ok(_) if key.eq_ignore_ascii_case(OWNER_TAG) => {
                    "is the tag that rollset sets itself; remove it".into()
                }
                Ok(_) if !seen.insert(key.to_lowercase()) => {
                    "repeats a tag, since Azure ignores case in names; remove one".into()
                }
                Ok(text) if !(1..=512).contains(&key.chars().count()) || text.chars().count() > 256 => {
                    "must have a name of 1 to 512 characters and a value of at most 256".into()
                }
                Ok(text) => {
                    tags.insert(key.to_string(), text.into());
                    continue;
                }
            };
            self.problems.add_for_key(&place, key, broken);
        }
        if tags.len() > MAX_TAGS {
            let reason = "which with rollset's own is Azure's limit";
            return Err(format!("holds more than {MAX_TAGS}, {reason}; remove some").into());
        }
        Ok(tags.into())
    }

    fn json(&mut self, node: &Node, place: &Place) -> ValueResult<Value> {
        let text = match node.shape {
            Shape::Map(_) if node.reference().is_none() => {
                let settings = node.to_json(Numbers::All);
                if settings != node.to_json(Numbers::Lossless) {
                    let advice = "has a number that is sent in another form, as 1.10 is sent as 1.1; \
                         quote it if it is text";
                    self.warn(place, advice);
                }
                if let Some(source) = reference_within(node) {
                    let advice = format!(
                        "has `{{ {source}: … }}` within it, which is sent as written; refer to the settings \
                         as a whole, or give them as JSON text if that is meant"
                    );
                    self.warn(place, &advice);
                }
                settings.to_string()
            }
            _ => self.text(node, place)?,
        };
        Ok(format::json_object(text.as_bytes())?)
    }

    fn secrets(
        &mut self,
        check_name: fn(&str) -> Result<(), ParseError>,
        node: &Node,
        place: &Place,
    ) -> ValueResult<Value> {
        let (Shape::Map(members), None) = (&node.shape, node.reference()) else {
            return Err(
                "must be a mapping from names to secrets, such as `{ NAME: { env: VARIABLE } }`".into()
            );
        };
        let mut secrets = Map::new();
        for Member { key, position, value } in members.iter() {
            let place = place.at(*position);
            if let Err(rule) = check_name(key) {
                // The name is not quoted, since a missing space after `:` makes the secret a part of it.
                self.problems.add(&place, format!("has a name here that {rule}"));
                continue;
            }
            let secret = self.secret(SecretKind::Text, Via::Same, value, &place.child(key));
            let secret = self.report(secret, &place.child(key));
            secrets.extend(secret.map(|secret| (key.to_string(), json!(CheckSecret::from(&secret)))));
        }
        Ok(secrets.into())
    }

    fn secret(&mut self, kind: SecretKind, via: Via, node: &Node, place: &Place) -> ValueResult<Secret> {
        let bytes = match (node.reference(), kind) {
            (Some(("key_vault_secret", url)), _) => {
                return Ok(Secret::KeyVault(format::key_vault_secret(&self.text(url, place)?)?));
            }
            (Some((source, name)), SecretKind::Data) => {
                let bytes = self.resolve(source, name, place)?;
                if bom_hides_header(&bytes) {
                    let advice = "is UTF-16 or starts with a byte order mark, which hides its first line from \
                        cloud-init; save it as UTF-8 with no mark";
                    self.warn(place, advice);
                }
                bytes
            }
            (None, SecretKind::Data) if via != Via::PlainOrBase64 => {
                Format::Base64.read(&self.text(node, place)?)?.into()
            }
            (_, SecretKind::Settings) => self.json(node, place)?.to_string().into(),
            (None, _) if node.text().is_none() => {
                let forms = "text, `{ key_vault_secret: URL }`, `{ env: NAME }` or `{ file: PATH }`";
                return Err(format!("must be {forms}").into());
            }
            _ => self.text(node, place)?.into(),
        };
        Ok(Secret::Inline(kind.normalise(&bytes)?))
    }
}

/// Whether a byte order mark hides the `#cloud-config` or `#!` by which cloud-init recognises custom data.
fn bom_hides_header(data: &[u8]) -> bool {
    let is_known = |data: &[u8]| data.starts_with(b"#cloud-") || data.starts_with(b"#!");
    !is_known(data) && document::decode(data).is_some_and(|text| is_known(text.as_bytes()))
}
