//! Finding sets without reading them all: which are to be checked, and which follow an image.
//!
//! An entry is written before the orders that it stands for, and never removed. So it is only a hint, and
//! the set's own checkpoint has the last word.

use rollset_engine::{EngineError, Store, StoreError};
use rollset_spec::{CampaignId, ScaleSetId, TargetId};

use super::items;
use crate::secrets::short_hash;

const WATCHED: &str = "watched-";

fn followers_prefix(campaign: &CampaignId) -> String {
    format!("follower-{}-", short_hash(&campaign.key()))
}

pub(crate) async fn add_to_index(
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
    for (id, subject) in entries {
        match store.insert(&items::common(), &items::item(id, &subject)).await {
            Ok(()) | Err(StoreError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Whether any set has ever followed the image.
pub(crate) async fn is_followed(store: &dyn Store, campaign: &CampaignId) -> Result<bool, EngineError> {
    Ok(!store.page(&items::common(), &followers_prefix(campaign), "", 1).await?.is_empty())
}

/// All the sets that have ever followed the image.
pub(crate) async fn followers(
    store: &dyn Store,
    campaign: &CampaignId,
) -> Result<Vec<ScaleSetId>, EngineError> {
    let items = store.items(Some(&items::common()), &followers_prefix(campaign)).await?;
    items.into_iter().map(|item| items::read(&items::common(), item.body)).collect()
}

/// The next sets and images to check, each with the place to go on from.
pub(crate) async fn watched(
    store: &dyn Store,
    after: &str,
    limit: usize,
) -> Result<Vec<(String, Result<TargetId, EngineError>)>, EngineError> {
    let items = store.page(&items::common(), WATCHED, after, limit).await?;
    Ok(items.into_iter().map(|item| (item.id, items::read(&items::common(), item.body))).collect())
}
