//! Finds the scale set or campaign that a user has named.

use rollset_spec::{CampaignId, ScaleSetId, SetNames, TargetId};

use super::{Backend, Found};
use crate::error::{Error, Result};

/// What a user has typed for an `ID`, with `--resource-group` and `--subscription`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lookup<'a> {
    pub id: &'a str,
    pub group: Option<&'a str>,
    pub subscription: Option<&'a str>,
}

/// `[[SUBSCRIPTION/]GROUP/]NAME`, taken apart.
#[derive(Clone, Copy, Debug)]
pub struct SetName<'a> {
    pub subscription: Option<&'a str>,
    pub group: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Lookup<'a> {
    fn set_name(self) -> Result<SetName<'a>> {
        let mut parts = self.id.rsplitn(3, '/');
        let (name, group, subscription) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
        let agreed = |flag, typed: Option<&'a str>, given: Option<&'a str>| match typed.zip(given) {
            Some((typed, given)) if !is_same(typed, given) => Err(Error::Usage(format!(
                "{flag}: is {given:?}, and the ID says {typed:?}; give one of them"
            ))),
            _ => Ok(typed.or(given)),
        };
        let group = agreed("--resource-group", group, self.group)?;
        Ok(SetName { subscription: agreed("--subscription", subscription, self.subscription)?, group, name })
    }

    /// An ARM id, which the flags may only repeat.
    fn whole_id(self) -> Result<TargetId> {
        let target = self.id.parse().map_err(|error| Error::Usage(format!("ID: {error}")))?;
        let Self { group, subscription, .. } = self;
        match &target {
            TargetId::Set(id) if !(SetName { subscription, group, name: id.name() }).means(id) => {
                Err(Error::usage(
                    "ID: is in another resource group or subscription than the flags say; give one of them",
                ))
            }
            _ => Ok(target),
        }
    }
}

impl SetName<'_> {
    fn means(self, id: &ScaleSetId) -> bool {
        is_same(id.name(), self.name)
            && self.group.is_none_or(|group| is_same(id.resource_group(), group))
            && self.subscription.is_none_or(|subscription| is_same(id.subscription(), subscription))
    }
}

fn is_same(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

impl dyn Backend + '_ {
    /// Like [`resolve`](Self::resolve), but also accepts the name, image or scope of a campaign.
    pub async fn resolve_target(&self, lookup: Lookup<'_>) -> Result<TargetId> {
        if lookup.id.starts_with('/') || lookup.id.contains(':') {
            return lookup.whole_id();
        }
        let name = lookup.set_name()?;
        let sets = self.known_sets_called(name).await?;
        // A resource group may be called `campaign`, and a set may have a campaign's name.
        let may_be_campaign = name.subscription.or(lookup.group).is_none()
            && name.group.map_or(sets.is_empty(), |it| it == "campaign");
        if let Some(id) = CampaignId::named(name.name).ok().filter(|_| may_be_campaign) {
            // A campaign that is still on the queue is not in the store.
            if self.campaign_progress(&id).await?.is_some() || (name.group.is_some() && sets.is_empty()) {
                return Ok(TargetId::Campaign(id));
            }
        }
        self.only(lookup.id, name, sets).await.map(TargetId::Set)
    }

    /// Reads an ARM id, or finds the one set that has this name: in the store, or else in Azure.
    pub async fn resolve(&self, lookup: Lookup<'_>) -> Result<ScaleSetId> {
        if lookup.id.starts_with('/') {
            lookup.id.parse::<ScaleSetId>().map_err(|error| Error::Usage(format!("ID: {error}")))?;
        }
        match self.resolve_target(lookup).await? {
            TargetId::Set(id) => Ok(id),
            TargetId::Campaign(id) => Err(Error::Usage(format!(
                "{id} is a campaign, and this is for one scale set; `rollset status '{id}'` lists its sets"
            ))),
        }
    }

    /// Every set in the store.
    pub async fn known_sets(&self) -> Result<Vec<ScaleSetId>> {
        let Found { items, unreadable } = self.statuses().await?;
        // A set that cannot be read still has its name, which must not pass to another set.
        let words = unreadable.iter().flat_map(|error| error.split_whitespace());
        Ok(items
            .into_iter()
            .map(|set| set.target)
            .chain(words.filter_map(|word| word.parse().ok()))
            .collect())
    }

    async fn known_sets_called(&self, name: SetName<'_>) -> Result<Vec<ScaleSetId>> {
        let mut sets: Vec<_> = self.known_sets().await?.into_iter().filter(|id| name.means(id)).collect();
        // Nothing but its whole id is more exact, and that is how a group of VMs is then named.
        if name.subscription.and(name.group).is_some() && sets.len() > 1 {
            sets.retain(|id| !id.is_group());
        }
        Ok(sets)
    }

    async fn only(&self, text: &str, name: SetName<'_>, mut found: Vec<ScaleSetId>) -> Result<ScaleSetId> {
        // A bare name is too little to search every subscription by.
        let may_search = found.is_empty() && name.group.or(name.subscription).is_some();
        if may_search {
            found = self.find(name).await?;
        }
        Err(Error::Usage(match &found[..] {
            [only] => return Ok(only.clone()),
            [] if may_search => format!(
                "neither this store nor Azure has a scale set called {text:?} there; `rollset list --scope` shows those \
                 that you can see"
            ),
            [] => format!(
                "this store knows no scale set called {text:?}; add `-g GROUP`, or give its whole ARM id"
            ),
            several => {
                let names = SetNames::of(several);
                let names: Vec<_> = several.iter().map(|id| names.name(id)).collect();
                format!("several scale sets are called {text:?}; give one of:\n  {}", names.join("\n  "))
            }
        }))
    }
}
