//! A secondary index, to find sets without reading every checkpoint: which get drift checks, and which follow an image.
//!
//! An entry is written before the settings that it stands for. So an entry is only a hint, and the set's own checkpoint
//! decides. A follower's entry names the day of its writing, so that removing an old one can never undo a new one.

use jiff::Timestamp;
use rollset_engine::{EngineError, Item, Store, StoreError};
use rollset_spec::{CampaignId, Image, ScaleSetId, TargetId};

use super::items;
use crate::secrets::short_hash;

const WATCHED: &str = "watched-";

fn followers_prefix(campaign: &CampaignId) -> String {
    format!("follower-{}-", short_hash(&campaign.key()))
}

fn campaigns_prefix(image: &CampaignId) -> String {
    format!("campaign-{}-", short_hash(&image.key()))
}

const DAY: &str = "-day-";

fn day(time: Timestamp) -> i64 {
    time.as_second() / 86_400
}

/// Says that a set has followed an image, or is about to.
pub struct FollowerEntry {
    pub key: String,
    /// `None` if the entry is damaged.
    pub set: Option<ScaleSetId>,
}

impl FollowerEntry {
    /// Whether a whole day has passed, by when the step that wrote the entry has committed its settings or never will.
    pub fn is_settled(&self, now: Timestamp) -> bool {
        let written = self.key.split_once(DAY).and_then(|(_, day)| day.parse::<i64>().ok());
        written.is_none_or(|written| written < day(now) - 1)
    }

    pub async fn remove(&self, store: &dyn Store) -> Result<(), EngineError> {
        Ok(store.remove(&items::common(), &self.key).await?)
    }
}

/// Adds a set for drift checks, and as a follower if it has a campaign. Adding it twice changes nothing.
pub async fn add(
    store: &dyn Store,
    id: &ScaleSetId,
    follows: Option<&CampaignId>,
    now: Timestamp,
) -> Result<(), EngineError> {
    let set = short_hash(&id.key());
    let mut entries = vec![(format!("{WATCHED}{set}"), TargetId::from(id))];
    if let Some(campaign) = follows {
        entries.push((format!("{}{set}{DAY}{}", followers_prefix(campaign), day(now)), id.into()));
        entries.push((format!("{WATCHED}{}", short_hash(&campaign.key())), campaign.into()));
    }
    insert(store, entries).await
}

/// Adds a campaign from a file as a follower of its images, and for the scheduled check of their galleries.
pub async fn add_campaign(store: &dyn Store, id: &CampaignId, images: &[Image]) -> Result<(), EngineError> {
    let prefixes = images.iter().map(|image| campaigns_prefix(&image.into())).chain([WATCHED.to_owned()]);
    insert(store, prefixes.map(|prefix| (prefix + &short_hash(&id.key()), id.into())).collect()).await
}

/// The campaigns from files that may follow the image.
pub async fn following_campaigns(
    store: &dyn Store,
    image: &CampaignId,
) -> Result<Vec<CampaignId>, EngineError> {
    let entries = store.items(Some(&items::common()), &campaigns_prefix(image)).await?;
    // The scheduled check still finds a campaign whose entry is damaged.
    Ok(entries.into_iter().filter_map(|entry| items::read(&items::common(), entry.body).ok()).collect())
}

async fn insert(store: &dyn Store, entries: Vec<(String, TargetId)>) -> Result<(), EngineError> {
    for (key, target) in entries {
        match store.insert(&items::common(), &items::item(key, &target)).await {
            Ok(()) | Err(StoreError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Whether any set may follow the image.
pub async fn is_followed(store: &dyn Store, campaign: &CampaignId) -> Result<bool, EngineError> {
    Ok(!store.page(&items::common(), &followers_prefix(campaign), "", 1).await?.is_empty())
}

/// A page of the sets that may follow the image. An entry's key serves as the cursor.
pub async fn followers(
    store: &dyn Store,
    campaign: &CampaignId,
    cursor: &str,
    limit: usize,
) -> Result<Vec<FollowerEntry>, EngineError> {
    let entries = store.page(&items::common(), &followers_prefix(campaign), cursor, limit).await?;
    let read = |Item { id, body }| {
        let set = items::read(&items::common(), body);
        let set =
            set.inspect_err(|error| tracing::warn!(entry = id, "passing over a follower: {error}")).ok();
        FollowerEntry { key: id, set }
    };
    Ok(entries.into_iter().map(read).collect())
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
