//! Secret values, and the places in a body where they go.

use std::str::FromStr;

use derive_more::Display;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::field::{Field, Kind, format};
use crate::problem::ParseError;
use crate::text::printable;
use crate::{catalog, json};

/// A secret as a request gives it. It cannot be serialised, and `Debug` hides the value.
#[derive(Clone, Debug)]
pub enum Secret {
    /// The value exactly as ARM takes it: custom data in base64, protected settings as canonical JSON.
    Inline(SecretString),
    /// A Key Vault secret, with or without a version.
    KeyVault(Url),
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Inline(a), Self::Inline(b)) => a.expose_secret() == b.expose_secret(),
            (Self::KeyVault(a), Self::KeyVault(b)) => a == b,
            _ => false,
        }
    }
}

/// What a secret field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SecretKind {
    Text,
    /// Bytes, which ARM takes in base64.
    Data,
    /// A JSON object.
    Settings,
}

impl SecretKind {
    /// The one form in which a value is compared and sent. The error holds nothing of the value.
    pub fn normalise(self, bytes: &[u8]) -> Result<SecretString, String> {
        if bytes.is_empty() {
            return Err("is empty; give it a value or leave it out".into());
        }
        let text = match self {
            Self::Text => str::from_utf8(bytes).map_err(|_| "must be UTF-8 text")?.to_owned(),
            Self::Data => format::base64_unless_already(bytes)?,
            Self::Settings => format::json_object(bytes)?.to_string(),
        };
        Ok(text.into())
    }

    pub fn to_arm(self, value: &SecretString) -> Value {
        let text = value.expose_secret();
        match self {
            Self::Settings => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
            Self::Text | Self::Data => text.into(),
        }
    }

    /// The value that clears the secret. Azure keeps a write-only field that a write omits.
    pub fn cleared(self) -> Option<Value> {
        match self {
            Self::Text => None,
            Self::Data => Some("".into()),
            Self::Settings => Some(json::object()),
        }
    }
}

/// Where a secret goes in the body, such as `admin_password` or `extension[setup].protected_settings`.
///
/// A slot names list items by key, and is the same for every resource type, so neither reordering a spec nor moving
/// it to another type looks like a new secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(try_from = "String")]
#[display("{}", printable(_0))]
pub struct Slot(String);

impl Slot {
    /// The slot of `field`, within the item of a list if it is in one.
    pub(crate) fn new(item: Option<(&Field, &str)>, field: &Field) -> Self {
        Self(match item {
            Some((list, key)) => format!("{}[{key}].{}", list.common_name(), field.common_name()),
            None => field.common_name().to_owned(),
        })
    }

    /// Validates and normalises a value from Key Vault, as if the request had held it. No error quotes the value.
    #[expect(clippy::needless_pass_by_value, reason = "the raw value is wiped here, as it is dropped")]
    pub fn accept(&self, value: SecretString) -> Result<SecretString, String> {
        let kind = self.kind().unwrap_or(SecretKind::Text);
        kind.normalise(value.expose_secret().as_bytes()).map_err(|rule| format!("{self}: {rule}"))
    }

    fn kind(&self) -> Option<SecretKind> {
        let named = |name| catalog::arm_fields().find(|field| field.common_name() == name);
        let field = match self.0.split_once('[') {
            None => named(&*self.0)?,
            Some((list, rest)) => {
                let (_, name) = rest.rsplit_once("].")?;
                named(list)?.item_fields().iter().find(|field| field.common_name() == name)?
            }
        };
        match field.kind {
            Kind::Secret(kind) => Some(kind),
            _ => None,
        }
    }
}

impl TryFrom<String> for Slot {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        let slot = Self(text);
        slot.kind().map(|_| slot).ok_or(ParseError("not the name of a secret argument"))
    }
}

impl FromStr for Slot {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.to_owned().try_into()
    }
}
