//! The backend of a process that has the store and an identity in Azure.

use std::collections::HashSet;
use std::fmt::Display;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use rollset_compute::{
    Admission, CampaignPlan, CampaignProgress, CampaignStatus, Diagnoses, Drift, DryRun, HistoryPage,
    HistoryRow, InventoryRow, RequestMeta, RunId, Status, target_of_any,
};
use rollset_engine::{HistoryQuery, Target, Trigger, after};
use rollset_spec::{
    AnyRequest, CampaignControl, CampaignId, CampaignRequest, Control, Converted, Image, Request, ScaleSetId,
    Scope, TargetId,
};

use super::{Backend, CONCURRENT_LISTINGS, Found, LOCAL_POLL, LiveSets, REMOTE_POLL, ScopeRequest, SetName};
use crate::app::{App, Steps};
use crate::error::{Error, Result};
use crate::wire::{Outcome, Page, Receipt};

#[async_trait]
impl Backend for App {
    async fn accept(&self, request: AnyRequest, meta: &RequestMeta) -> Result<Receipt> {
        self.require_lasting_store()?;
        self.require_shared_key(request.key_to_seal())?;
        let is_allowed = self.rollset.allowed().ask(&request).is_ok();
        let target = request.target_id();
        let action = request.action();
        let request_id = request.request_id().unwrap_or(&meta.default_id).to_owned();
        let attempt = match &target {
            TargetId::Set(id) => format!("{action} {}", id.short_name()),
            TargetId::Campaign(id) if matches!(request, AnyRequest::Campaign(_)) => format!("start {id}"),
            TargetId::Campaign(id) => format!("{action} {id}"),
        };
        let (run_id, outcome) = match self.admit(request, meta).await? {
            Admission::Refused(reason) => Err(refusal(is_allowed, refused(&target, reason))),
            other => admitted(other, is_allowed, &attempt),
        }?;
        Ok(Receipt { target, request_id, run_id, outcome })
    }

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun> {
        self.authorize(&AnyRequest::Set(request.clone()))?;
        Ok(self.rollset.preview(request, meta).await?)
    }

    async fn preview_control(&self, request: &CampaignControl, meta: &RequestMeta) -> Result<CampaignStatus> {
        let CampaignControl { target, control, .. } = request;
        self.authorize(&AnyRequest::CampaignControl(request.clone()))?;
        let admission = self.rollset.control_campaign(request, meta, true).await?;
        admitted(admission, true, &format!("{control} {target}"))?;
        if *control == Control::Rollback
            && let Some(status) = self.rollset.campaign_to_roll_back(request).await?
        {
            return Ok(status);
        }
        self.require_campaign(target).await
    }

    async fn plan_campaign(&self, request: &CampaignRequest, meta: &RequestMeta) -> Result<CampaignPlan> {
        Ok(self.rollset.plan_campaign(request, meta).await?)
    }

    async fn start_campaign(&self, campaign: &ScopeRequest, meta: &RequestMeta) -> Result<Receipt> {
        self.require_lasting_store()?;
        self.require_shared_key(campaign.each.key_to_seal())?;
        let roll = &campaign.roll;
        let meta = campaign.meta(meta);
        let admission = self.rollset.start_campaign(roll, &meta).await?;
        let (run_id, outcome) =
            admitted(admission, roll.authorize(self.rollset.allowed()).is_ok(), "start the campaign")?;
        Ok(Receipt { target: TargetId::Campaign(roll.id()), request_id: meta.default_id, run_id, outcome })
    }

    async fn preview_campaign(&self, campaign: &ScopeRequest, meta: &RequestMeta) -> Result<CampaignStatus> {
        Ok(self.rollset.preview_campaign(&campaign.roll, &campaign.meta(meta)).await?)
    }

    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>> {
        Ok(match run {
            Some(run) => self.rollset.status_of(id, run).await?,
            None => self.rollset.status(id).await?,
        })
    }

    async fn statuses(&self) -> Result<Found<Status>> {
        Ok(self.rollset.statuses().await?.into_iter().collect())
    }

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>> {
        Ok(self.rollset.campaign(id).await?)
    }

    async fn campaign_progress(&self, id: &CampaignId) -> Result<Option<CampaignProgress>> {
        Ok(self.rollset.campaign_progress(id).await?)
    }

    async fn campaigns(&self) -> Result<Found<CampaignStatus>> {
        Ok(self.rollset.campaigns().await?.into_iter().collect())
    }

    async fn history(&self, query: &HistoryQuery<TargetId, RunId>) -> Result<Page<HistoryRow>> {
        let HistoryPage { rows, next } = self.rollset.history(query).await?;
        let Found { items, unreadable } = rows.into_iter().collect();
        Ok(Page { items, next, unreadable })
    }

    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Found<Drift>> {
        let Some(id) = id else {
            let Found { items, unreadable } = self.rollset.watched().await?.into_iter().collect();
            return Ok(Found { items: self.check_for_drift(items).await?, unreadable });
        };
        let cure = "`apply` it, or `configure` it with --drift report";
        let unknown =
            || Error::NotFound(format!("rollset wants nothing of {id}, so it cannot drift; {cure}"));
        Ok(vec![self.rollset.drift(id).await?.ok_or_else(unknown)?].into())
    }

    async fn diagnose(&self, id: &ScaleSetId, instance: Option<&str>) -> Result<Diagnoses> {
        let found = self.rollset.diagnose(id, instance).await?;
        if !found.items.is_empty() {
            return Ok(found);
        } else if let Some(instance) = instance {
            return Err(Error::NotFound(format!(
                "{} has no instance {instance:?}, and no failure of one is on record; give an instance's id or \
                 name, or leave it out",
                id.short_name()
            )));
        }
        // A mistyped id must not pass for a set in which nothing has failed.
        if self.rollset.status(id).await?.is_none() {
            let listing = self.rollset.listing(id).await?;
            if self.rollset.instance_list(id, &listing).await?.items.is_empty() {
                let unknown =
                    format!("Azure has no instances of {id}, and this store has had no request for it");
                return Err(Error::NotFound(format!("{unknown}; check the id")));
            }
        }
        Ok(found)
    }

    async fn export(&self, id: &ScaleSetId) -> Result<Converted> {
        self.rollset.allowed().set(id)?;
        if id.is_group() {
            let cure =
                "export is for scale sets; a group's spec is its Terraform module's inputs, as they are";
            return Err(Error::Usage(cure.to_owned()));
        }
        self.rollset.export(id).await?.ok_or_else(|| Error::Declined(format!("Azure has no scale set {id}")))
    }

    async fn find(&self, SetName { subscription, group, name }: SetName<'_>) -> Result<Vec<ScaleSetId>> {
        Ok(self.rollset.find_in_azure(subscription, group, name).await?)
    }

    async fn inventory(&self, id: &ScaleSetId) -> Result<Vec<InventoryRow>> {
        let rows = self.rollset.inventory(id).await?;
        // A mistyped id must not pass for a set with no instances.
        if rows.is_empty() && !id.is_group() && self.rollset.own_image(id).await?.is_none() {
            return Err(Error::NotFound(format!("Azure has no scale set {id}, or it has no VM profile")));
        }
        Ok(rows)
    }

    async fn inventory_of_scope(&self, scope: &Scope) -> Result<Vec<InventoryRow>> {
        self.inventory_of(self.targets_in(scope).await?).await
    }

    async fn own_image(&self, id: &ScaleSetId) -> Result<Option<Image>> {
        Ok(self.rollset.own_image(id).await?)
    }

    async fn step(&self, target: &TargetId) -> Result<Duration> {
        let interval =
            if self.settings.cosmos.is_some() { REMOTE_POLL.min(self.settings.poll) } else { LOCAL_POLL };
        let due = match self.steps {
            Steps::Here(_) => self.rollset.step(&target_of_any(target), Trigger::Poll).await?,
            Steps::Hosted(_) => None,
        };
        Ok(due.map_or(interval, |due| interval.min(time_until(due))))
    }

    async fn step_due(&self, targets: &HashSet<Target>) -> Result<Option<Duration>> {
        if self.has_workers() {
            return Ok(None);
        }
        // A checkpoint under a claim is due when that runs out, or at once if its worker is known to be dead.
        let soon = self.rollset.due(after(Timestamp::now(), self.settings.timing.claim)).await?;
        let step = async |target: Target| match self.rollset.step(&target, Trigger::Poll).await {
            // Its campaign names it, and goes on without it.
            Err(error) if error.is_unreadable() => Ok(None),
            due => due,
        };
        let steps: Vec<_> = soon.into_iter().filter(|target| targets.contains(target)).map(step).collect();
        Ok(try_join_all(steps).await?.into_iter().flatten().min().map(time_until))
    }

    fn has_workers(&self) -> bool {
        matches!(self.steps, Steps::Hosted(_))
    }
}

impl App {
    /// Only the store knows what an instance still owes, so a job that loses it could later report a false success.
    fn require_lasting_store(&self) -> Result<()> {
        if !self.settings.is_ephemeral {
            return Ok(());
        }
        Err(Error::usage(
            "this is a CI job with no store named, so what rollset knows of the run would be lost with the runner. \
             Use --server, set ROLLSET_COSMOS_ENDPOINT, or set ROLLSET_STATE_DIR to a folder that is kept between jobs.",
        ))
    }

    fn require_shared_key(&self, key_to_seal: Option<String>) -> Result<()> {
        let Some(key) = key_to_seal.filter(|_| self.settings.is_key_unshared) else {
            return Ok(());
        };
        Err(Error::Usage(format!(
            "{key}: would be sealed with a key of this machine's, which the other workers on Cosmos DB lack. Set \
             ROLLSET_SEALING_KEY to the key that they share, or use --server."
        )))
    }

    /// Stores a request or a control, or else its refusal.
    pub async fn admit(&self, request: AnyRequest, meta: &RequestMeta) -> Result<Admission> {
        Ok(match request {
            AnyRequest::Set(request) => self.rollset.accept(request, meta).await?,
            AnyRequest::Campaign(request) => Box::pin(self.rollset.accept_campaign(&request, meta)).await?,
            AnyRequest::CampaignControl(request) => {
                self.rollset.control_campaign(&request, meta, false).await?
            }
        })
    }

    /// Checks a request against the allow-lists, and records nothing.
    pub fn authorize(&self, request: &AnyRequest) -> Result<()> {
        let allowed = self.rollset.allowed().ask(request);
        allowed.map_err(|forbidden| Error::Forbidden(refused(&request.target_id(), forbidden)))
    }

    /// The scale sets that Azure has in a scope, and the groups of VMs that the store has there.
    pub async fn targets_in(&self, scope: &Scope) -> Result<Vec<ScaleSetId>> {
        let sets = LiveSets { arm: &self.arm, settings: &self.settings }.sets(scope).await?;
        let known = (self as &dyn Backend).known_sets().await?;
        let groups = known.into_iter().filter(|id| id.is_group() && scope.holds(id));
        Ok(sets.into_iter().map(|(id, _)| id).chain(groups).collect())
    }

    pub async fn inventory_of(&self, sets: Vec<ScaleSetId>) -> Result<Vec<InventoryRow>> {
        let listings = stream::iter(sets).map(|id| async move { self.rollset.inventory(&id).await });
        Ok(listings.buffered(CONCURRENT_LISTINGS).try_concat().await?)
    }

    pub async fn check_for_drift(&self, sets: Vec<ScaleSetId>) -> Result<Vec<Drift>> {
        let checks = stream::iter(sets).map(|id| async move { self.rollset.drift(&id).await });
        let found: Vec<_> = checks.buffered(CONCURRENT_LISTINGS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }
}

fn time_until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

fn admitted(admission: Admission, is_allowed: bool, attempt: &str) -> Result<(RunId, Outcome)> {
    match admission {
        Admission::Accepted(run) => Ok((run, Outcome::Accepted)),
        Admission::Known(run) => Ok((run, Outcome::Known)),
        Admission::Refused(reason) => Err(refusal(is_allowed, format!("cannot {attempt}: {reason}"))),
        Admission::Declined(reason) => Err(Error::Declined(format!("cannot {attempt}: {reason}"))),
    }
}

fn refused(target: &TargetId, reason: impl Display) -> String {
    format!("the request for {} is refused: {reason}", target.short_name())
}

fn refusal(is_allowed: bool, message: String) -> Error {
    if is_allowed { Error::Usage(message) } else { Error::Forbidden(message) }
}
