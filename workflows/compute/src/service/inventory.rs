//! What runs where, and how old it is, for any set. Nothing here writes, to Azure or to the store.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use rollset_spec::{Image, ScaleSetId, Scope};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Rollset;
use super::instances::{InstanceState, InstanceStatus};
use crate::ports::{ErrorClass, Health, Instance, InstanceId, Power, exact_image};
use crate::run::{Error, PortError};

/// How many subscriptions are asked at once for a set.
const CONCURRENT_SEARCHES: usize = 8;

/// One instance, as `rollset instances` shows it. The JSON form is a contract with users.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InventoryRow {
    /// Its scale set or group.
    pub target: ScaleSetId,
    /// The id by which calls name it.
    pub id: InstanceId,
    /// Its name in Azure.
    pub name: String,
    /// Its host name.
    pub computer_name: Option<String>,
    /// Its availability zone.
    pub zone: Option<String>,
    /// The exact image that it runs.
    pub image: Option<String>,
    /// That image's version.
    pub version: Option<String>,
    /// When the version was published. The marketplace does not say, nor does a gallery that may not be read.
    pub published_at: Option<Timestamp>,
    /// What is known of its health.
    pub health: ReportedHealth,
    /// Its power state.
    pub power: Power,
    /// Its state in the set's current or last run.
    pub stage: InstanceState,
    /// Why it failed or was skipped.
    pub reason: Option<String>,
    /// Whether a surge has added it, and will delete it.
    pub extra: bool,
}

/// An instance's health, in the three words that a person needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReportedHealth {
    /// It runs, and reports that it serves.
    Healthy,
    /// It reports that it does not serve, does not answer its probe, or has failed to provision.
    Unhealthy,
    /// Nothing reports its health, or it is off, starting or being worked on.
    Unknown,
}

impl ReportedHealth {
    fn of(instance: &Instance) -> Self {
        match instance.health.as_ref().map(|reading| reading.health) {
            _ if instance.has_failed() => Self::Unhealthy,
            _ if instance.is_stopped() || instance.is_busy() => Self::Unknown,
            Some(Health::Healthy) if instance.is_serving() => Self::Healthy,
            Some(Health::Unhealthy | Health::Unknown) => Self::Unhealthy,
            _ => Self::Unknown,
        }
    }
}

impl Rollset {
    /// Lists a set's instances now. A set that does not exist has none.
    pub async fn inventory(&self, id: &ScaleSetId) -> Result<Vec<InventoryRow>, Error> {
        let config = self.deployments.config();
        let listing = self.list_with(id, config.retry()).await?;
        let states = self.instance_list(id, &listing).await?.items;
        let mut published = BTreeMap::new();
        let mut rows = Vec::new();
        for (instance, InstanceStatus { stage, reason, extra, .. }) in listing.instances.iter().zip(states) {
            let image = instance.image.as_ref().map(|it| exact_image(it, instance.exact_version.as_deref()));
            let key = image.as_ref().map(Image::to_string);
            if let Some(image) = image.as_ref().filter(|_| !published.contains_key(&key)) {
                let read = || config.azure.published_at(id, image, &instance.guest.location);
                let at = match config.retry().read(read).await {
                    Err(error) if error.class() == ErrorClass::Permanent => None,
                    at => at?,
                };
                published.insert(key.clone(), at);
            }
            rows.push(InventoryRow {
                target: id.clone(),
                id: instance.id.clone(),
                name: instance.guest.name.clone(),
                computer_name: instance.guest.computer_name.clone(),
                zone: instance.zone.clone(),
                version: image.as_ref().and_then(Image::version).map(str::to_owned),
                published_at: published.get(&key).copied().flatten(),
                image: key,
                health: ReportedHealth::of(instance),
                power: instance.power,
                stage,
                reason,
                extra,
            });
        }
        Ok(rows)
    }

    /// The sets in Azure that have this name. With no subscription, it looks in each that it may.
    pub async fn find_in_azure(
        &self,
        subscription: Option<&str>,
        group: Option<&str>,
        name: &str,
    ) -> Result<Vec<ScaleSetId>, Error> {
        let config = self.deployments.config();
        let allowed = config.allowed.scopes();
        let subscriptions: BTreeSet<_> = match subscription {
            Some(only) => [only.to_owned()].into(),
            None if allowed.is_empty() => {
                config.retry().read(|| config.azure.subscriptions()).await?.into_iter().collect()
            }
            None => allowed.iter().map(|it| it.subscription().to_owned()).collect(),
        };
        let read = async |subscription: &str, group: &str| {
            let id =
                ScaleSetId::new(subscription, group, name).ok().filter(|id| config.allowed.set(id).is_ok());
            let Some(id) = id else { return Ok(None) };
            match config.retry().read(|| config.azure.scale_set(&id)).await {
                // A role on one resource group shows its subscription, and nothing else in it.
                Err(PortError::Azure(error)) if error.status == Some(403) => Ok(None),
                live => Ok::<_, PortError>(live?.map(|_| id)),
            }
        };
        let search = async |subscription: String| {
            let Ok(scope) = subscription.parse::<Scope>() else { return Ok(Vec::new()) };
            let allowed_here =
                allowed.iter().filter(|it| it.subscription().eq_ignore_ascii_case(&subscription));
            let groups: Vec<_> = match (group, config.allowed.scope(&scope)) {
                (Some(group), _) => vec![group],
                (None, Ok(())) => {
                    let sets = config.retry().read(|| config.azure.scale_sets(&scope)).await?;
                    let ids =
                        sets.iter().filter_map(|live| live.body()["id"].as_str()?.parse::<ScaleSetId>().ok());
                    return Ok(ids.filter(|id| id.name().eq_ignore_ascii_case(name)).collect());
                }
                (None, Err(forbidden)) if allowed_here.clone().next().is_none() => {
                    return Err(forbidden.into());
                }
                (None, Err(_)) => allowed_here.filter_map(Scope::resource_group).collect(),
            };
            let mut found = Vec::new();
            for group in groups {
                found.extend(read(&subscription, group).await?);
            }
            Ok::<_, PortError>(found)
        };
        Ok(stream::iter(subscriptions).map(search).buffered(CONCURRENT_SEARCHES).try_concat().await?)
    }

    /// The image in a set's model, or for a group of VMs that of its first.
    pub async fn own_image(&self, id: &ScaleSetId) -> Result<Option<Image>, Error> {
        let listing = self.list_with(id, self.retry()).await?;
        Ok(listing.image.or_else(|| listing.instances.into_iter().find_map(|instance| instance.image)))
    }
}
