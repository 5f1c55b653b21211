//! A secondary index, to find sets without reading every checkpoint: which get drift checks, and which follow an image.
//!
//! An entry is written before the settings that it stands for, and is never removed. So an entry is only a hint,
//! and the set's own checkpoint decides.

use rollset_engine::{EngineError, Store, StoreError};
use rollset_spec::{CampaignId, ScaleSetId, TargetId};

use super::items;
use crate::secrets::short_hash;

const WATCHED: &str = "watched-";

fn followers_prefix(campaign: &CampaignId) -> String {
    format!("follower-{}-", short_hash(&campaign.key()))
}

/// Adds a set for drift checks, and as a follower if it has a campaign. Adding it twice changes nothing.
pub async fn add(
    store: &dyn Store,
    id: &ScaleSetId,
    follows: Option<&CampaignId>,
) -> Result<(), EngineError> {
    let set = short_hash(&id.key());
    let mut entries = vec![(format!("{WATCHED}{set}"), TargetId::from(id))];
    if let Some(campaign) = follows {
        entries.push((format!("{}{set}", followers_prefix(campaign)), id.into()));
        entries.push((format!("{WATCHED}{}", short_hash(&campaign.key())), campaign.into()));
    }
    for (key, target) in entries {
        match store.insert(&items::common(), &items::item(key, &target)).await {
            Ok(()) | Err(StoreError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Whether any set has ever followed the image.
pub async fn is_followed(store: &dyn Store, campaign: &CampaignId) -> Result<bool, EngineError> {
    Ok(!store.page(&items::common(), &followers_prefix(campaign), "", 1).await?.is_empty())
}

/// All the sets that have ever followed the image.
pub async fn followers(store: &dyn Store, campaign: &CampaignId) -> Result<Vec<ScaleSetId>, EngineError> {
    let entries = store.items(Some(&items::common()), &followers_prefix(campaign)).await?;
    entries.into_iter().map(|item| items::read(&items::common(), item.body)).collect()
}

/// A page of the sets and images to check, each with its key, which serves as the cursor.
pub async fn watched(
    store: &dyn Store,
    cursor: &str,
    limit: usize,
) -> Result<Vec<(String, Result<TargetId, EngineError>)>, EngineError> {
    let entries = store.page(&items::common(), WATCHED, cursor, limit).await?;
    Ok(entries.into_iter().map(|item| (item.id, items::read(&items::common(), item.body))).collect())
}
