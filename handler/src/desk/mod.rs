//! Where commands take their business: to the store itself, or to a server that has it.
//!
//! The API answers by calling the first kind of [`Desk`], and the second kind calls the API. So a command
//! prints the same and ends the same with `--server` as without.

mod direct;
mod remote;
mod survey;

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use rollset_compute::{
    CampaignStatus, Drift, DryRun, HistoryRow, RequestMeta, RunId, ScopeRoll, Status, target_of_any,
};
use rollset_spec::{
    Action, AnyRequest, CampaignControl, CampaignId, Converted, Request, ScaleSetId, Scope, TargetId,
};
use serde::{Deserialize, Serialize};

pub use self::remote::Remote;
pub use self::survey::{LiveSet, Survey};
use crate::app::{self, App};
use crate::failure::Failure;
use crate::settings::variable;

#[async_trait]
pub trait Desk: Send + Sync {
    /// Stores a request or a control. One that makes no run is an error, and is in the history.
    async fn accept(&self, ask: AnyRequest, meta: &RequestMeta) -> Result<Receipt, Failure>;

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun, Failure>;

    /// The campaign that a control would steer, if the control applies to it.
    async fn preview_control(
        &self,
        control: &CampaignControl,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Failure>;

    async fn start_campaign(&self, roll: &RollOfMany, meta: &RequestMeta) -> Result<Receipt, Failure>;

    async fn preview_campaign(
        &self,
        roll: &RollOfMany,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Failure>;

    /// With `run` in the leading place, if one is named.
    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>, Failure>;

    async fn statuses(&self) -> Result<Found<Status>, Failure>;

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>, Failure>;

    async fn campaigns(&self) -> Result<Found<CampaignStatus>, Failure>;

    async fn history(&self, id: Option<&TargetId>) -> Result<Vec<HistoryRow>, Failure>;

    /// Checks one set now, or every set that is watched.
    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Vec<Drift>, Failure>;

    async fn export(&self, id: &ScaleSetId) -> Result<Converted, Failure>;

    /// Makes a step if that is this process's job, and says how long to pause before the next look.
    async fn step(&self, subject: &TargetId) -> Result<Duration, Failure>;

    /// Whether runs go on when this process has ended.
    fn is_staffed(&self) -> bool;

    /// What whoever stores a request here should first be warned of.
    fn caveat(&self) -> Option<&'static str>;
}

/// How often a follower looks for the work of other processes. A read of Cosmos DB is paid for, and one of
/// SQLite is not.
const LOOK_NEARBY: Duration = Duration::from_millis(200);
const LOOK_SHARED: Duration = Duration::from_secs(2);

/// Sets whose instances are listed at once. Listings have the scarcest of Azure's allowances.
const AT_ONCE: usize = 4;

/// Which desk: `--server`, if it was given.
pub struct Venue(pub Option<String>);

impl Venue {
    pub fn server(&self) -> Option<&str> {
        self.0.as_deref().map(str::trim).filter(|server| !server.is_empty())
    }

    pub fn open(&self) -> Result<Box<dyn Desk>, Failure> {
        Ok(match self.server() {
            Some(server) => Box::new(Remote::new(server, &variable)?),
            None => Box::new(App::open()?),
        })
    }

    /// The sets that Azure has in a scope. This needs no store, and so creates none.
    pub async fn live_sets(&self, scope: &Scope) -> Result<Vec<LiveSet>, Failure> {
        if let Some(server) = self.server() {
            return Remote::new(server, &variable)?.live_sets(scope).await;
        }
        let (settings, tokens) = app::connect()?;
        let arm = rollset_adapters::Arm::new(settings.arm, tokens);
        let survey = Survey { arm: &arm, allowed: &settings.allowed };
        survey.describe(survey.sets(scope).await?).await
    }
}

impl dyn Desk + '_ {
    /// As [`resolve`](Self::resolve), where the image or scope of a campaign will do too.
    pub async fn resolve_subject(&self, text: &str) -> Result<TargetId, Failure> {
        if text.starts_with('/') || text.contains(':') {
            return text.parse().map_err(|error| Failure::Usage(format!("ID: {error}")));
        }
        self.resolve(text).await.map(TargetId::Set)
    }

    /// Reads an ARM id, or finds the one set in the store that has this name.
    pub async fn resolve(&self, text: &str) -> Result<ScaleSetId, Failure> {
        if text.starts_with('/') {
            return text.parse().map_err(|error| Failure::Usage(format!("ID: {error}")));
        }
        let (group, name) = text.split_once('/').map_or((None, text), |(group, name)| (Some(group), name));
        let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
        let known = self.statuses().await?.items.into_iter().map(|status| status.target);
        let mut found: Vec<_> = known
            .filter(|id| same(id.name(), name) && group.is_none_or(|group| same(id.resource_group(), group)))
            .collect();
        if found.len() > 1 {
            let ids: Vec<_> = found.iter().map(ToString::to_string).collect();
            return Err(Failure::Usage(format!(
                "several scale sets are called {text:?}; give one of:\n  {}",
                ids.join("\n  ")
            )));
        }
        found.pop().ok_or_else(|| {
            Failure::Usage(format!("this store knows no scale set called {text:?}; give its whole ARM id"))
        })
    }

    pub async fn known_set(&self, id: &ScaleSetId) -> Result<Status, Failure> {
        self.status(id, None).await?.ok_or_else(|| {
            Failure::Unknown(format!(
                "this store has had no request for {id}; `rollset status` lists those that it has"
            ))
        })
    }

    pub async fn known_campaign(&self, id: &CampaignId) -> Result<CampaignStatus, Failure> {
        self.campaign(id).await?.ok_or_else(|| {
            Failure::Unknown(format!(
                "there has been no campaign for {id}; `rollset history` of it says if its versions could not be read"
            ))
        })
    }
}

/// An arrival for each request of one message or call. Ids are per target, so only a second request for the same
/// one needs an id of its own.
pub fn metas(asks: &[AnyRequest], whole: &RequestMeta) -> Vec<RequestMeta> {
    let mut counts = HashMap::new();
    let meta = |ask: &AnyRequest| {
        let count = counts.entry(target_of_any(&ask.subject())).and_modify(|count| *count += 1);
        match *count.or_insert(1_usize) {
            1 => whole.clone(),
            nth => RequestMeta { default_id: format!("{}#{nth}", whole.default_id), ..whole.clone() },
        }
    };
    asks.iter().map(meta).collect()
}

/// Proof that a request is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub target: TargetId,
    pub request_id: String,
    /// The run that it made, joined or steered.
    pub run_id: RunId,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Accepted,
    /// It was here already.
    Known,
}

/// What the store holds. A document that cannot be read is named, and hides no other.
#[derive(Clone)]
pub struct Found<T> {
    pub items: Vec<T>,
    pub unreadable: Vec<String>,
}

impl<T> From<Vec<T>> for Found<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, unreadable: Vec::new() }
    }
}

impl<T, E: ToString> FromIterator<Result<T, E>> for Found<T> {
    fn from_iter<I: IntoIterator<Item = Result<T, E>>>(results: I) -> Self {
        let mut found = Self::from(Vec::new());
        for result in results {
            match result {
                Ok(item) => found.items.push(item),
                Err(error) => found.unreadable.push(error.to_string()),
            }
        }
        found
    }
}

/// One `roll` request, for the sets of a scope that have some tags.
pub struct RollOfMany {
    pub roll: ScopeRoll,
    /// The request that each set would get, but for its target.
    pub each: Request,
}

impl RollOfMany {
    /// The target of `each`. Its keys are judged as one set's request, and which set is all the same.
    pub fn any_set() -> Result<ScaleSetId, Failure> {
        ScaleSetId::new(&uuid::Uuid::nil().to_string(), "any", "any").map_err(Failure::stopped)
    }

    pub fn new(each: Request, scope: Scope, tags: Vec<(String, String)>) -> Result<Self, Failure> {
        let Action::Roll { image, rollout, .. } = each.action.clone() else {
            return Err(Failure::Usage("only a roll can be given to many sets".to_owned()));
        };
        Ok(Self { roll: ScopeRoll { scope, tags, image, rollout: *rollout, note: each.note.clone() }, each })
    }

    /// A campaign goes by its arrival's id.
    fn meta(&self, meta: &RequestMeta) -> RequestMeta {
        let default_id = self.each.request_id.as_ref().unwrap_or(&meta.default_id).clone();
        RequestMeta { default_id, ..meta.clone() }
    }
}
