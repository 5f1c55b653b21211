//! ARM ids, which keep their case and are compared without it.

use std::sync::Arc;

use derive_more::Display;

/// A scale set's id, spelt as the caller spelt it.
#[derive(Clone, Debug, Display)]
#[display("{}", self.sibling("Microsoft.Compute/virtualMachineScaleSets", name))]
pub(crate) struct SetId {
    pub subscription: String,
    pub group: String,
    pub name: String,
}

/// A scale set's id in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SetKey(Arc<str>);

impl SetKey {
    pub fn new(id: &str) -> Self {
        Self(id.to_lowercase().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl SetId {
    pub fn key(&self) -> SetKey {
        SetKey::new(&self.to_string())
    }

    /// The id of another resource in the same group.
    pub fn sibling(&self, kind: &str, name: &str) -> String {
        format!("/subscriptions/{}/resourceGroups/{}/providers/{kind}/{name}", self.subscription, self.group)
    }
}

/// A subscription, or one resource group in it.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub subscription: String,
    pub group: Option<String>,
}

impl Scope {
    pub fn contains(&self, id: &SetId) -> bool {
        self.holds(&id.subscription, &id.group)
    }

    pub fn holds(&self, subscription: &str, group: &str) -> bool {
        self.subscription.eq_ignore_ascii_case(subscription)
            && self.group.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(group))
    }
}

/// `id` with its resource group in upper case, as Compute often returns it.
pub(crate) fn upper_case_group(id: &str) -> String {
    let mut segments: Vec<_> = id.split('/').map(str::to_owned).collect();
    if let [_, _, _, label, group, ..] = segments.as_mut_slice()
        && label.eq_ignore_ascii_case("resourceGroups")
    {
        *group = group.to_uppercase();
    }
    segments.join("/")
}
