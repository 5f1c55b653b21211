//! The backend of a command with `--server`.

mod client;

use std::time::Duration;

use async_trait::async_trait;
use rollset_compute::{CampaignStatus, Drift, DryRun, HistoryRow, RequestMeta, RunId, Status};
use rollset_spec::{
    AnyRequest, CampaignControl, CampaignId, Converted, Request, ScaleSetId, Scope, TargetId,
};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::client::ApiClient;
use super::{Backend, CampaignRequest, Found, LOCAL_POLL, REMOTE_POLL};
use crate::error::{Error, Result};
use crate::wire::{Items, Kind, LiveSet, MAX_PAGE, Page, Receipt};

/// The page size where the server calls Azure for each item, and must reply within App Service's 230 s.
const COSTLY_PAGE: usize = 50;

pub struct RemoteBackend(ApiClient);

type Query = Vec<(&'static str, String)>;

fn about(target: Option<&impl ToString>) -> Query {
    target.map(|target| ("target", target.to_string())).into_iter().collect()
}

impl RemoteBackend {
    pub fn new(server: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        ApiClient::new(server, env).map(Self)
    }

    /// Gets a route that takes no parameters.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(self.0.get(path, &[]).await?)
    }

    pub async fn live_sets(&self, scope: &Scope) -> Result<Vec<LiveSet>> {
        Ok(self.pages("live-sets", vec![("scope", scope.to_string())], COSTLY_PAGE).await?.items)
    }

    async fn pages<T: DeserializeOwned>(&self, path: &str, query: Query, limit: usize) -> Result<Found<T>> {
        let mut found = Found::from(Vec::new());
        let mut after = None;
        loop {
            let mut query = query.clone();
            query.push(("limit", limit.to_string()));
            if let Some(cursor) = after {
                query.push(("after", cursor));
            }
            let page: Page<T> = self.0.get(path, &query).await?;
            found.items.extend(page.items);
            found.unreadable.extend(page.unreadable);
            after = page.next;
            if after.is_none() {
                return Ok(found);
            }
        }
    }

    async fn find<T: DeserializeOwned>(&self, query: Query) -> Result<Option<T>> {
        match self.0.get("status", &query).await {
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
        let body = match request {
            AnyRequest::Set(request) => request.to_message(),
            AnyRequest::Campaign(CampaignControl { target, control, run_id, request_id, note }) => {
                json!({ "action": control, "target": target, "run_id": run_id, "request_id": request_id, "note": note })
                    .to_string()
                    .into()
            }
        };
        let Items { mut items } = self.0.post(path, &body, meta).await?;
        items.pop().ok_or_else(|| Error::other("the server's answer is empty"))
    }
}

fn campaign_body(CampaignRequest { roll, each }: &CampaignRequest) -> Result<SecretString> {
    let each: Value = serde_json::from_str(each.to_message().expose_secret()).map_err(Error::other)?;
    let tags: Vec<_> = roll.tags.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut body = json!({ "scope": roll.scope.to_string(), "tags": tags });
    for key in ["image", "rollout", "note", "request_id"] {
        body[key] = each[key].clone();
    }
    Ok(body.to_string().into())
}

#[async_trait]
impl Backend for RemoteBackend {
    async fn accept(&self, request: AnyRequest, meta: &RequestMeta) -> Result<Receipt> {
        self.post_one("requests", &request, meta).await
    }

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun> {
        self.post_one("plan", &AnyRequest::Set(request), meta).await
    }

    async fn preview_control(&self, control: &CampaignControl, meta: &RequestMeta) -> Result<CampaignStatus> {
        self.post_one("plan", &AnyRequest::Campaign(control.clone()), meta).await
    }

    async fn start_campaign(&self, roll: &CampaignRequest, meta: &RequestMeta) -> Result<Receipt> {
        Ok(self.0.post("campaigns", &campaign_body(roll)?, meta).await?)
    }

    async fn preview_campaign(&self, roll: &CampaignRequest, meta: &RequestMeta) -> Result<CampaignStatus> {
        Ok(self.0.post("campaigns/plan", &campaign_body(roll)?, meta).await?)
    }

    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>> {
        let mut query = about(Some(id));
        if let Some(run) = run {
            query.push(("run_id", run.to_string()));
        }
        self.find(query).await
    }

    async fn statuses(&self) -> Result<Found<Status>> {
        self.pages("sets", Vec::new(), MAX_PAGE).await
    }

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>> {
        self.find(about(Some(id))).await
    }

    async fn campaigns(&self) -> Result<Found<CampaignStatus>> {
        self.pages("campaigns", Vec::new(), MAX_PAGE).await
    }

    async fn history(&self, id: Option<&TargetId>) -> Result<Vec<HistoryRow>> {
        Ok(self.pages("history", about(id), MAX_PAGE).await?.items)
    }

    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Vec<Drift>> {
        Ok(self.pages("drift", about(id), COSTLY_PAGE).await?.items)
    }

    async fn export(&self, id: &ScaleSetId) -> Result<Converted> {
        Ok(self.0.get("export", &about(Some(id))).await?)
    }

    async fn step(&self, _: &TargetId) -> Result<Duration> {
        Ok(if self.0.is_loopback() { LOCAL_POLL } else { REMOTE_POLL })
    }

    fn has_workers(&self) -> bool {
        true
    }

    fn warning(&self) -> Option<&'static str> {
        None
    }
}
