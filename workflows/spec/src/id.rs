//! The identity of a scale set, or of a group of plain VMs.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::problem::ParseError;

/// The provider and type in a scale set's id.
const SCALE_SET: &str = "Microsoft.Compute/virtualMachineScaleSets";
/// The provider and type in a group's id. A group is not an Azure resource, so its provider is made up.
const GROUP: &str = "Rollset/virtualMachineGroups";

/// A scale set's ARM id, or an id of the same form for a group of plain VMs.
///
/// Every segment obeys Azure's name rules, so none can alter a URL. `Display` keeps the given spelling, but
/// comparisons ignore case, because Compute often returns the resource group in capitals:
/// <https://github.com/Azure/azure-rest-api-specs/issues/10016>
#[derive(Clone, SerializeDisplay, DeserializeFromStr, Display, derive_more::Debug)]
#[display("{text}")]
#[debug("ScaleSetId({text:?})")]
pub struct ScaleSetId {
    text: Box<str>,
    is_group: bool,
    subscription: Box<str>,
    resource_group: Box<str>,
    name: Box<str>,
}

impl ScaleSetId {
    /// The id of the scale set with this name.
    pub fn new(subscription: &str, resource_group: &str, name: &str) -> Result<Self, ParseError> {
        Self::within(SCALE_SET, subscription, resource_group, name)
    }

    /// The id of the group that has this `vm_hostname`.
    pub fn of_group(subscription: &str, resource_group: &str, name: &str) -> Result<Self, ParseError> {
        Self::within(GROUP, subscription, resource_group, name)
    }

    fn within(kind: &str, subscription: &str, resource_group: &str, name: &str) -> Result<Self, ParseError> {
        format!("/subscriptions/{subscription}/resourceGroups/{resource_group}/providers/{kind}/{name}")
            .parse()
    }

    /// Whether the id names a group of plain VMs.
    pub fn is_group(&self) -> bool {
        self.is_group
    }

    /// "scale set" or "group", for messages.
    pub fn noun(&self) -> &'static str {
        if self.is_group() { "group" } else { "scale set" }
    }

    /// The subscription's GUID.
    pub fn subscription(&self) -> &str {
        &self.subscription
    }

    /// The resource group's name.
    pub fn resource_group(&self) -> &str {
        &self.resource_group
    }

    /// The scale set's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole id in lower case: the same for every spelling.
    pub fn key(&self) -> String {
        self.text.to_lowercase()
    }
}

pub(crate) fn check_subscription(text: &str) -> Result<(), ParseError> {
    let valid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    ParseError::unless(valid, "a subscription id is a GUID, as `az account show --query id` prints it")
}

pub(crate) fn check_resource_group(text: &str) -> Result<(), ParseError> {
    let valid = (1..=90).contains(&text.chars().count())
        && text.chars().all(|c| c.is_alphanumeric() || "_-.()".contains(c))
        && !text.ends_with('.');
    ParseError::unless(
        valid,
        "a resource group's name is 1 to 90 letters, digits and `_-.()`, and does not end in a full stop",
    )
}

pub(crate) fn check_name(text: &str) -> Result<(), ParseError> {
    let valid = text.len() <= 64
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.ends_with(['.', '-']);
    ParseError::unless(
        valid,
        "a scale set's name is 1 to 64 ASCII letters, digits and `_-.`, starts with a letter or digit, \
         and does not end in `.` or `-`",
    )
}

impl FromStr for ScaleSetId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const SHAPE: ParseError = ParseError(
            "a scale set's id has the form /subscriptions/GUID/resourceGroups/GROUP\
             /providers/Microsoft.Compute/virtualMachineScaleSets/NAME, and a group's ends in \
             /providers/Rollset/virtualMachineGroups/NAME",
        );
        let segments: Vec<&str> = text.splitn(10, '/').collect();
        let ["", subscriptions, subscription, groups, group, providers, provider, kind, name] = segments[..]
        else {
            return Err(SHAPE);
        };
        let fixed = [subscriptions, groups, providers, provider, kind].join("/");
        let is = |kind| fixed.eq_ignore_ascii_case(&format!("subscriptions/resourceGroups/providers/{kind}"));
        let is_group = is(GROUP);
        if !is_group && !is(SCALE_SET) {
            return Err(SHAPE);
        }
        check_subscription(subscription)?;
        check_resource_group(group)?;
        check_name(name)?;
        Ok(Self {
            text: text.into(),
            is_group,
            subscription: subscription.into(),
            resource_group: group.into(),
            name: name.into(),
        })
    }
}

impl PartialEq for ScaleSetId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for ScaleSetId {}

impl Ord for ScaleSetId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for ScaleSetId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ScaleSetId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
