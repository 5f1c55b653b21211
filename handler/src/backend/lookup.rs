//! Finds the scale set or campaign that a user has named.

use rollset_compute::{CampaignStatus, Status};
use rollset_spec::{CampaignId, ScaleSetId, TargetId};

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
        let known = self.statuses().await?.items.into_iter().map(|status| status.target);
        let mut found: Vec<_> = known
            .filter(|id| same(id.name(), name) && group.is_none_or(|group| same(id.resource_group(), group)))
            .collect();
        if found.len() > 1 {
            let ids: Vec<_> = found.iter().map(ToString::to_string).collect();
            return Err(Error::Usage(format!(
                "several scale sets are called {text:?}; give one of:\n  {}",
                ids.join("\n  ")
            )));
        }
        found.pop().ok_or_else(|| {
            Error::Usage(format!("this store knows no scale set called {text:?}; give its whole ARM id"))
        })
    }

    pub async fn require_set(&self, id: &ScaleSetId) -> Result<Status> {
        self.status(id, None).await?.ok_or_else(|| {
            Error::NotFound(format!(
                "this store has had no request for {id}; `rollset status` lists those that it has"
            ))
        })
    }

    pub async fn require_campaign(&self, id: &CampaignId) -> Result<CampaignStatus> {
        self.campaign(id).await?.ok_or_else(|| {
            Error::NotFound(format!(
                "there has been no campaign for {id}; `rollset history` of it says if its versions could not be read"
            ))
        })
    }
}
