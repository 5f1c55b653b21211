//! Finds the scale set or campaign that a user has named.

use rollset_spec::{ScaleSetId, TargetId};

use super::Backend;
use crate::error::{Error, Result};

impl dyn Backend + '_ {
    /// Like [`resolve`](Self::resolve), but also accepts the image or scope of a campaign.
    pub async fn resolve_target(&self, text: &str) -> Result<TargetId> {
        if text.starts_with('/') || text.contains(':') {
            return text.parse().map_err(|error| Error::Usage(format!("ID: {error}")));
        }
        self.resolve(text).await.map(TargetId::Set)
    }

    /// Reads an ARM id, or finds the one set in the store that has this name.
    pub async fn resolve(&self, text: &str) -> Result<ScaleSetId> {
        if text.starts_with('/') {
            return text.parse().map_err(|error| Error::Usage(format!("ID: {error}")));
        }
        let (group, name) = text.split_once('/').map_or((None, text), |(group, name)| (Some(group), name));
        let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
        let mut found = self.statuses().await?.items;
        found.retain(|set| same(set.target.name(), name));
        found.retain(|set| group.is_none_or(|group| same(set.target.resource_group(), group)));
        Err(Error::Usage(match &found[..] {
            [only] => return Ok(only.target.clone()),
            [] => format!("this store knows no scale set called {text:?}; give its whole ARM id"),
            several => {
                let ids: Vec<_> = several.iter().map(|set| set.target.to_string()).collect();
                format!("several scale sets are called {text:?}; give one of:\n  {}", ids.join("\n  "))
            }
        }))
    }
}
