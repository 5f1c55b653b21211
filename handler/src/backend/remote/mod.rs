//! The backend of a command with `--server`.

mod client;

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use rollset_compute::{
    CampaignPlan, CampaignStatus, Diagnoses, Drift, DryRun, HistoryRow, InventoryRow, RequestMeta, RunId,
    Status,
};
use rollset_engine::{HistoryQuery, Order, Target};
use rollset_spec::{
    AnyRequest, CampaignControl, CampaignId, CampaignRequest, Converted, Image, Request, ScaleSetId, Scope,
    TargetId,
};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::client::ApiClient;
use self::client::Parameter;
use super::{Backend, Found, LOCAL_POLL, REMOTE_POLL, ScopeRequest, SetName};
use crate::error::{Error, Result};
use crate::wire::{Items, Kind, LiveSet, MAX_PAGE, OwnImage, Page, Receipt};

/// The page size where the server calls Azure for each item, and must reply within App Service's 230 s.
const COSTLY_PAGE: usize = 50;

fn parameter(name: &'static str, value: Option<&impl ToString>) -> Parameter {
    (name, value.map(ToString::to_string))
}

impl ApiClient {
    pub async fn live_sets(&self, scope: &Scope) -> Result<Vec<LiveSet>> {
        Ok(self.pages("live-sets", &[parameter("scope", Some(scope))], COSTLY_PAGE).await?.items)
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[Parameter],
        limit: usize,
    ) -> Result<Found<T>> {
        let mut found = Found::from(Vec::new());
        let mut after = None;
        loop {
            let paging = [parameter("limit", Some(&limit)), ("after", after)];
            let page: Page<T> = self.get(path, &[query, &paging].concat()).await?;
            found.items.extend(page.items);
            found.unreadable.extend(page.unreadable);
            after = page.next;
            if after.is_none() {
                return Ok(found);
            }
        }
    }

    async fn find_status<T: DeserializeOwned>(&self, query: &[Parameter]) -> Result<Option<T>> {
        match self.get("status", query).await {
            Err(problem) if problem.kind == Kind::Unknown => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    /// Posts one request to a route that takes several.
    async fn post_one<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &AnyRequest,
        meta: &RequestMeta,
    ) -> Result<T> {
        let body = request.to_message();
        let Items { mut items } = self.post(path, body.expose_secret(), meta).await?;
        items.pop().ok_or_else(|| Error::other("the server's answer is empty"))
    }
}

fn campaign_body(ScopeRequest { roll, each }: &ScopeRequest) -> Result<String> {
    let each: Value = serde_json::from_str(each.to_message().expose_secret()).map_err(Error::other)?;
    let tags: Vec<_> = roll.tags.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut body =
        json!({ "scope": roll.scope.to_string(), "tags": tags, "change_image": roll.changes_image });
    for key in ["image", "rollout", "emergency", "allow_managed", "note", "request_id"] {
        body[key] = each[key].clone();
    }
    Ok(body.to_string())
}

#[async_trait]
impl Backend for ApiClient {
    async fn accept(&self, request: AnyRequest, meta: &RequestMeta) -> Result<Receipt> {
        self.post_one("requests", &request, meta).await
    }

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun> {
        self.post_one("plan", &AnyRequest::Set(request), meta).await
    }

    async fn preview_control(&self, control: &CampaignControl, meta: &RequestMeta) -> Result<CampaignStatus> {
        self.post_one("plan", &AnyRequest::CampaignControl(control.clone()), meta).await
    }

    async fn plan_campaign(&self, request: &CampaignRequest, meta: &RequestMeta) -> Result<CampaignPlan> {
        self.post_one("plan", &AnyRequest::Campaign(request.clone()), meta).await
    }

    async fn start_campaign(&self, roll: &ScopeRequest, meta: &RequestMeta) -> Result<Receipt> {
        Ok(self.post("campaigns", &campaign_body(roll)?, meta).await?)
    }

    async fn preview_campaign(&self, roll: &ScopeRequest, meta: &RequestMeta) -> Result<CampaignStatus> {
        Ok(self.post("campaigns/plan", &campaign_body(roll)?, meta).await?)
    }

    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>> {
        self.find_status(&[parameter("target", Some(id)), parameter("run_id", run)]).await
    }

    async fn statuses(&self) -> Result<Found<Status>> {
        self.pages("sets", &[], MAX_PAGE).await
    }

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>> {
        self.find_status(&[parameter("target", Some(id))]).await
    }

    async fn campaigns(&self) -> Result<Found<CampaignStatus>> {
        self.pages("campaigns", &[], MAX_PAGE).await
    }

    async fn history(&self, query: &HistoryQuery<TargetId, RunId>) -> Result<Page<HistoryRow>> {
        let query = [
            parameter("target", query.target.as_ref()),
            parameter("run_id", query.run.as_ref()),
            parameter("since", query.since.as_ref()),
            parameter("order", (query.order == Order::Newest).then_some(&"newest")),
            parameter("after", query.after.as_ref()),
            parameter("limit", Some(&query.limit)),
        ];
        Ok(self.get("history", &query).await?)
    }

    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Found<Drift>> {
        self.pages("drift", &[parameter("target", id)], COSTLY_PAGE).await
    }

    async fn diagnose(&self, id: &ScaleSetId, instance: Option<&str>) -> Result<Diagnoses> {
        let query = [parameter("target", Some(id)), parameter("instance", instance.as_ref())];
        Ok(self.get("diagnoses", &query).await?)
    }

    async fn export(&self, id: &ScaleSetId) -> Result<Converted> {
        Ok(self.get("export", &[parameter("target", Some(id))]).await?)
    }

    async fn find(&self, SetName { subscription, group, name }: SetName<'_>) -> Result<Vec<ScaleSetId>> {
        let query = [
            parameter("name", Some(&name)),
            parameter("resource_group", group.as_ref()),
            parameter("subscription", subscription.as_ref()),
        ];
        Ok(self.get::<Items<_>>("find", &query).await?.items)
    }

    async fn inventory(&self, id: &ScaleSetId) -> Result<Vec<InventoryRow>> {
        Ok(self.pages("inventory", &[parameter("target", Some(id))], COSTLY_PAGE).await?.items)
    }

    async fn inventory_of_scope(&self, scope: &Scope) -> Result<Vec<InventoryRow>> {
        Ok(self.pages("inventory", &[parameter("scope", Some(scope))], COSTLY_PAGE).await?.items)
    }

    async fn own_image(&self, id: &ScaleSetId) -> Result<Option<Image>> {
        let OwnImage { image } = self.get("image", &[parameter("target", Some(id))]).await?;
        image.map(|image| image.parse().map_err(Error::other)).transpose()
    }

    async fn step(&self, _: &TargetId) -> Result<Duration> {
        Ok(if self.server.is_loopback() { LOCAL_POLL } else { REMOTE_POLL })
    }

    async fn step_due(&self, _: &HashSet<Target>) -> Result<Option<Duration>> {
        Ok(None)
    }

    fn has_workers(&self) -> bool {
        true
    }
}
