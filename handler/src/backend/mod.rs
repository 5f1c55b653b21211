//! What commands run against: the store itself, or a server that has the store.
//!
//! The API's handlers call the local [`Backend`], and the remote one calls the API. So a command prints the
//! same and exits with the same code with `--server` as without.

mod live_sets;
mod local;
mod lookup;
mod remote;
mod requests;

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use rollset_compute::{
    CampaignPlan, CampaignProgress, CampaignStatus, Diagnoses, Drift, DryRun, HistoryRow, InventoryRow,
    RequestMeta, RunId, Status,
};
use rollset_engine::{HistoryQuery, Target};
use rollset_spec::{
    AnyRequest, CampaignControl, CampaignId, CampaignRequest, Converted, Image, Request, ScaleSetId, Scope,
    TargetId,
};

pub use self::live_sets::LiveSets;
pub use self::lookup::{Lookup, SetName};
pub use self::remote::ApiClient;
pub use self::requests::{ScopeRequest, meta_for_each};
use crate::app::{self, App};
use crate::error::{Error, Result};
use crate::wire::{LiveSet, Page, Receipt};

#[async_trait]
pub trait Backend: Send + Sync {
    /// Stores a request or a control. A refusal is recorded in the history and returned as an error.
    async fn accept(&self, request: AnyRequest, meta: &RequestMeta) -> Result<Receipt>;

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun>;

    /// The campaign that a control would act on, if the control applies to it.
    async fn preview_control(&self, control: &CampaignControl, meta: &RequestMeta) -> Result<CampaignStatus>;

    async fn plan_campaign(&self, request: &CampaignRequest, meta: &RequestMeta) -> Result<CampaignPlan>;

    async fn start_campaign(&self, roll: &ScopeRequest, meta: &RequestMeta) -> Result<Receipt>;

    async fn preview_campaign(&self, roll: &ScopeRequest, meta: &RequestMeta) -> Result<CampaignStatus>;

    /// The set's status, showing `run` in place of the current run if one is given.
    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>>;

    async fn statuses(&self) -> Result<Found<Status>>;

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>>;

    /// For a caller that polls.
    async fn campaign_progress(&self, id: &CampaignId) -> Result<Option<CampaignProgress>> {
        Ok(self.campaign(id).await?.map(CampaignProgress::from))
    }

    async fn campaigns(&self) -> Result<Found<CampaignStatus>>;

    /// One page. Its `next` is a cursor that only this backend can read.
    async fn history(&self, query: &HistoryQuery<TargetId, RunId>) -> Result<Page<HistoryRow>>;

    /// Checks one set now, or every set that is watched.
    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Found<Drift>>;

    /// What is known of one instance, or of those that failed last and those that are down.
    async fn diagnose(&self, id: &ScaleSetId, instance: Option<&str>) -> Result<Diagnoses>;

    async fn export(&self, id: &ScaleSetId) -> Result<Converted>;

    /// The sets in Azure that have this name, whether or not the store has met them.
    async fn find(&self, name: SetName<'_>) -> Result<Vec<ScaleSetId>>;

    /// The instances of one set, as they are now.
    async fn inventory(&self, id: &ScaleSetId) -> Result<Vec<InventoryRow>>;

    /// The same for every set in a scope.
    async fn inventory_of_scope(&self, scope: &Scope) -> Result<Vec<InventoryRow>>;

    /// The image in a set's model.
    async fn own_image(&self, id: &ScaleSetId) -> Result<Option<Image>>;

    /// Executes a step unless other workers do that, and returns how long to wait before the next poll.
    async fn step(&self, target: &TargetId) -> Result<Duration>;

    /// Like [`step`](Self::step) for many checkpoints, of which only those that are due cost anything. It returns how
    /// long it is until the first of them is due again, if that is soon.
    async fn step_due(&self, targets: &HashSet<Target>) -> Result<Option<Duration>>;

    /// Whether runs continue after this process exits.
    fn has_workers(&self) -> bool;

    async fn require_set(&self, id: &ScaleSetId) -> Result<Status> {
        let hint = "`rollset status` lists those that it has, and `rollset instances` shows any set";
        let unknown = || Error::NotFound(format!("this store has had no request for {id}; {hint}"));
        self.status(id, None).await?.ok_or_else(unknown)
    }

    async fn require_campaign(&self, id: &CampaignId) -> Result<CampaignStatus> {
        let hint = "`rollset history` of it says if its versions could not be read";
        let unknown = || Error::NotFound(format!("there has been no campaign for {id}; {hint}"));
        self.campaign(id).await?.ok_or_else(unknown)
    }
}

/// How often a waiting command polls for the work of other processes. Cosmos DB charges for each read, and
/// SQLite does not.
const LOCAL_POLL: Duration = Duration::from_millis(200);
const REMOTE_POLL: Duration = Duration::from_secs(2);

/// How many sets have their instances listed at once. Azure throttles listings more than any other read.
const CONCURRENT_LISTINGS: usize = 4;

/// The value of `--server`, which chooses between the local and the remote backend.
pub struct BackendChoice(pub Option<String>);

impl BackendChoice {
    pub fn server(&self) -> Option<&str> {
        self.0.as_deref().map(str::trim).filter(|server| !server.is_empty())
    }

    pub fn open(&self) -> Result<Box<dyn Backend>> {
        Ok(match self.server() {
            Some(server) => Box::new(ApiClient::new(server)?),
            None => Box::new(App::open()?),
        })
    }

    /// The sets in the store, without creating one.
    pub async fn known_sets(&self) -> Result<Vec<ScaleSetId>> {
        let has_store = self.server().is_some() || app::connect()?.0.has_store();
        if has_store { self.open()?.known_sets().await } else { Ok(Vec::new()) }
    }

    /// The sets that Azure has in a scope. Listing them needs no store, so none is created.
    pub async fn live_sets(&self, scope: &Scope) -> Result<Vec<LiveSet>> {
        if let Some(server) = self.server() {
            return ApiClient::new(server)?.live_sets(scope).await;
        }
        let (settings, tokens) = app::connect()?;
        let arm = rollset_adapters::Arm::new(settings.arm.clone(), tokens);
        let live_sets = LiveSets { arm: &arm, settings: &settings };
        live_sets.describe(live_sets.sets(scope).await?).await
    }
}

/// The documents of one kind in the store. Unreadable ones are named, so that they do not hide the rest.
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
