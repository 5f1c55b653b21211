//! The targets other than a scale set that a command or control can name: scopes and campaigns.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::problem::ParseError;
use crate::{Image, ScaleSetId, id};

/// A subscription, or one of its resource groups.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Scope {
    subscription: String,
    resource_group: Option<String>,
}

impl Scope {
    /// The subscription's GUID.
    pub fn subscription(&self) -> &str {
        &self.subscription
    }

    /// The resource group, unless the scope is a whole subscription.
    pub fn resource_group(&self) -> Option<&str> {
        self.resource_group.as_deref()
    }

    /// Whether the set is in the scope.
    pub fn holds(&self, id: &ScaleSetId) -> bool {
        self.subscription.eq_ignore_ascii_case(id.subscription())
            && self
                .resource_group()
                .is_none_or(|group| group.to_lowercase() == id.resource_group().to_lowercase())
    }
}

impl FromStr for Scope {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let shape = ParseError("a scope is /subscriptions/ID or /subscriptions/ID/resourceGroups/NAME");
        let is = |word: &str, wanted| word.eq_ignore_ascii_case(wanted);
        let (subscription, group) = match *text.trim_matches('/').split('/').collect::<Vec<_>>() {
            [subscription] => (subscription, None),
            [a, subscription] if is(a, "subscriptions") => (subscription, None),
            [a, subscription, b, group] if is(a, "subscriptions") && is(b, "resourceGroups") => {
                (subscription, Some(group))
            }
            _ => return Err(shape),
        };
        id::check_subscription(subscription)?;
        group.map(id::check_resource_group).transpose()?;
        Ok(Self { subscription: subscription.to_owned(), resource_group: group.map(str::to_owned) })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/subscriptions/{}", self.subscription)?;
        self.resource_group.iter().try_for_each(|group| write!(f, "/resourceGroups/{group}"))
    }
}

const NAMED: &str = "campaign/";

/// The rule for the name of a campaign or of a wave, which goes into commands, links and messages as it is.
pub(crate) fn check_campaign_name(text: &str) -> Result<(), ParseError> {
    let is_valid = text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    ParseError::unless(
        is_valid,
        "a name is 1 to 64 ASCII letters, digits and `_-.`, and starts with a letter or digit",
    )
}

/// Names a campaign: `campaign/NAME` if it is from a file. Any other goes by its image, less any version, or by its
/// scope if it brings no image.
#[derive(Clone, Debug, SerializeDisplay, DeserializeFromStr, Display)]
pub struct CampaignId(String);

impl CampaignId {
    /// The id of a campaign from a file.
    pub fn named(name: &str) -> Result<Self, ParseError> {
        check_campaign_name(name).map(|()| Self(format!("{NAMED}{name}")))
    }

    /// The campaign's name, if it is from a file.
    pub fn name(&self) -> Option<&str> {
        self.0.strip_prefix(NAMED)
    }

    /// The id in lower case, which is the same for every spelling.
    pub fn key(&self) -> String {
        self.0.to_lowercase()
    }

    /// The campaign's image, if it goes by one.
    pub fn image(&self) -> Option<Image> {
        self.0.parse().ok()
    }
}

impl From<&Image> for CampaignId {
    fn from(image: &Image) -> Self {
        Self(image.family().as_ref().unwrap_or(image).to_string())
    }
}

impl From<&Scope> for CampaignId {
    fn from(scope: &Scope) -> Self {
        Self(scope.to_string())
    }
}

impl FromStr for CampaignId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some(name) = text.strip_prefix(NAMED) {
            return Self::named(name);
        }
        let image = text.parse::<Image>().or_else(|_| format!("{text}:latest").parse());
        match (image, text.parse::<Scope>()) {
            (Ok(image), _) => Ok(Self::from(&image)),
            (_, Ok(scope)) if text.starts_with('/') => Ok(Self::from(&scope)),
            _ => Err(ParseError("a campaign goes by campaign/NAME, by its image's id, or by its scope")),
        }
    }
}

impl PartialEq for CampaignId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

/// Anything that has runs and a history.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, strum::Display)]
pub enum TargetId {
    /// One scale set or group.
    #[strum(transparent)]
    Set(ScaleSetId),
    /// A roll over many scale sets.
    #[strum(transparent)]
    Campaign(CampaignId),
}

impl TargetId {
    /// A set's `GROUP/NAME`, or a campaign's id.
    pub fn short_name(&self) -> String {
        if let Self::Set(id) = self { id.short_name() } else { self.to_string() }
    }

    /// A name that means this target in any store.
    pub fn unique_name(&self) -> String {
        if let Self::Set(id) = self { id.unique_name() } else { self.to_string() }
    }
}

impl FromStr for TargetId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.starts_with(NAMED) {
            return text.parse().map(Self::Campaign);
        }
        text.parse().map(Self::Set).or_else(|error| text.parse().map(Self::Campaign).map_err(|_| error))
    }
}

impl From<&ScaleSetId> for TargetId {
    fn from(id: &ScaleSetId) -> Self {
        Self::Set(id.clone())
    }
}

impl From<&CampaignId> for TargetId {
    fn from(id: &CampaignId) -> Self {
        Self::Campaign(id.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod";

    #[test]
    fn every_version_and_spelling_of_an_image_names_one_campaign() {
        let definition = format!("{GROUP}/providers/Microsoft.Compute/galleries/g/images/versions");
        let id = |text: &str| text.parse::<CampaignId>().unwrap();
        for text in [
            format!("{definition}/versions/1.2.3"),
            format!("{definition}/Versions/latest"),
            definition.to_uppercase(),
        ] {
            assert_eq!(id(&text), id(&definition), "{text}");
        }
        assert_eq!(id("Canonical:ubuntu:lts"), id("canonical:ubuntu:lts:1.0"));
        assert_eq!(id(&format!("{GROUP}/")).to_string(), GROUP);
    }

    #[test]
    fn a_misspelt_set_is_not_taken_for_a_campaign() {
        let error =
            format!("{GROUP}/providers/Microsoft.Compute/scaleSets/web").parse::<TargetId>().unwrap_err();
        assert!(error.to_string().contains("virtualMachineScaleSets"), "{error}");
    }
}
