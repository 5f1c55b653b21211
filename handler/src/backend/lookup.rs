//! Finds the scale set or campaign that a user has named.

use rollset_spec::{CampaignId, ScaleSetId, TargetId};

use super::{Backend, Found};
use crate::error::{Error, Result};

impl dyn Backend + '_ {
    /// Like [`resolve`](Self::resolve), but also accepts the name, image or scope of a campaign.
    pub async fn resolve_target(&self, text: &str) -> Result<TargetId> {
        if text.starts_with('/') || text.contains(':') {
            return text.parse().map_err(|error| Error::Usage(format!("ID: {error}")));
        }
        let named = CampaignId::named(text.strip_prefix("campaign/").unwrap_or(text)).ok();
        // A resource group may be called `campaign`, and a set may have a campaign's name.
        match (self.find_sets(text).await?, named) {
            (sets, Some(id))
                if text.contains('/')
                    && (sets.is_empty() || self.campaign_progress(&id).await?.is_some()) =>
            {
                Ok(TargetId::Campaign(id))
            }
            (sets, Some(id)) if sets.is_empty() && self.campaign_progress(&id).await?.is_some() => {
                Ok(TargetId::Campaign(id))
            }
            (sets, _) => only(text, &sets).map(TargetId::Set),
        }
    }

    /// Reads an ARM id, or finds the one set in the store that has this name.
    pub async fn resolve(&self, text: &str) -> Result<ScaleSetId> {
        if text.starts_with('/') {
            return text.parse().map_err(|error| Error::Usage(format!("ID: {error}")));
        }
        only(text, &self.find_sets(text).await?)
    }

    async fn find_sets(&self, text: &str) -> Result<Vec<ScaleSetId>> {
        let (group, name) = text.split_once('/').map_or((None, text), |(group, name)| (Some(group), name));
        let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
        let Found { items, unreadable } = self.statuses().await?;
        // A set that cannot be read still has its name, which must not pass to another set.
        let words = unreadable.iter().flat_map(|error| error.split_whitespace());
        let ids = items.into_iter().map(|set| set.target).chain(words.filter_map(|word| word.parse().ok()));
        let is_meant = |id: &ScaleSetId| {
            same(id.name(), name) && group.is_none_or(|group| same(id.resource_group(), group))
        };
        Ok(ids.filter(is_meant).collect())
    }
}

fn only(text: &str, found: &[ScaleSetId]) -> Result<ScaleSetId> {
    Err(Error::Usage(match found {
        [only] => return Ok(only.clone()),
        [] => format!("this store knows no scale set called {text:?}; give its whole ARM id"),
        several => {
            let ids: Vec<_> = several.iter().map(ScaleSetId::to_string).collect();
            format!("several scale sets are called {text:?}; give one of:\n  {}", ids.join("\n  "))
        }
    }))
}
