//! The desk of a command with `--server`.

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

use self::client::Line;
use super::{Desk, Found, LOOK_NEARBY, LOOK_SHARED, RollOfMany};
use crate::error::Failure;
use crate::wire::{Items, Kind, LiveSet, MAX_PAGE, Page, Receipt};

/// A page that costs the server calls to Azure for each item must be ready well before the platform's 230 s.
const COSTLY_PAGE: usize = 50;

pub struct Remote(Line);

type Query = Vec<(&'static str, String)>;

fn about(target: Option<&impl ToString>) -> Query {
    target.map(|target| ("target", target.to_string())).into_iter().collect()
}

impl Remote {
    pub fn new(server: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<Self, Failure> {
        Line::new(server, env).map(Self)
    }

    /// What a route that takes no parameters answers.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        Ok(self.0.get(path, &[]).await??)
    }

    pub async fn live_sets(&self, scope: &Scope) -> Result<Vec<LiveSet>, Failure> {
        Ok(self.pages("live-sets", vec![("scope", scope.to_string())], COSTLY_PAGE).await?.items)
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        query: Query,
        limit: usize,
    ) -> Result<Found<T>, Failure> {
        let (mut found, mut after) = (Found::from(Vec::new()), None);
        loop {
            let mut query = query.clone();
            query.push(("limit", limit.to_string()));
            query.extend(after.map(|cursor| ("after", cursor)));
            let page: Page<T> = self.0.get(path, &query).await??;
            found.items.extend(page.items);
            found.unreadable.extend(page.unreadable);
            after = page.next;
            if after.is_none() {
                return Ok(found);
            }
        }
    }

    async fn find<T: DeserializeOwned>(&self, query: Query) -> Result<Option<T>, Failure> {
        match self.0.get("status", &query).await? {
            Err(problem) if problem.kind == Kind::Unknown => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    /// Posts one request to a route that takes several.
    async fn post_one<T: DeserializeOwned>(
        &self,
        path: &str,
        ask: &AnyRequest,
        meta: &RequestMeta,
    ) -> Result<T, Failure> {
        let body = match ask {
            AnyRequest::Set(request) => request.to_message(),
            AnyRequest::Campaign(CampaignControl { target, control, run_id, request_id, note }) => {
                json!({ "action": control, "target": target, "run_id": run_id, "request_id": request_id, "note": note })
                    .to_string()
                    .into()
            }
        };
        let Items { mut items } = self.0.post(path, &body, meta).await??;
        items.pop().ok_or_else(|| Failure::Stopped("the server's answer is empty".to_owned()))
    }
}

fn campaign_body(RollOfMany { roll, each }: &RollOfMany) -> Result<SecretString, Failure> {
    let each: Value = serde_json::from_str(each.to_message().expose_secret()).map_err(Failure::stopped)?;
    let tags: Vec<_> = roll.tags.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut body = json!({ "scope": roll.scope.to_string(), "tags": tags });
    for key in ["image", "rollout", "note", "request_id"] {
        body[key] = each[key].clone();
    }
    Ok(body.to_string().into())
}

#[async_trait]
impl Desk for Remote {
    async fn accept(&self, ask: AnyRequest, meta: &RequestMeta) -> Result<Receipt, Failure> {
        self.post_one("requests", &ask, meta).await
    }

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun, Failure> {
        self.post_one("plan", &AnyRequest::Set(request), meta).await
    }

    async fn preview_control(
        &self,
        control: &CampaignControl,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Failure> {
        self.post_one("plan", &AnyRequest::Campaign(control.clone()), meta).await
    }

    async fn start_campaign(&self, roll: &RollOfMany, meta: &RequestMeta) -> Result<Receipt, Failure> {
        Ok(self.0.post("campaigns", &campaign_body(roll)?, meta).await??)
    }

    async fn preview_campaign(
        &self,
        roll: &RollOfMany,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Failure> {
        Ok(self.0.post("campaigns/plan", &campaign_body(roll)?, meta).await??)
    }

    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>, Failure> {
        let mut query = about(Some(id));
        query.extend(run.map(|run| ("run_id", run.to_string())));
        self.find(query).await
    }

    async fn statuses(&self) -> Result<Found<Status>, Failure> {
        self.pages("sets", Vec::new(), MAX_PAGE).await
    }

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>, Failure> {
        self.find(about(Some(id))).await
    }

    async fn campaigns(&self) -> Result<Found<CampaignStatus>, Failure> {
        self.pages("campaigns", Vec::new(), MAX_PAGE).await
    }

    async fn history(&self, id: Option<&TargetId>) -> Result<Vec<HistoryRow>, Failure> {
        Ok(self.pages("history", about(id), MAX_PAGE).await?.items)
    }

    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Vec<Drift>, Failure> {
        Ok(self.pages("drift", about(id), COSTLY_PAGE).await?.items)
    }

    async fn export(&self, id: &ScaleSetId) -> Result<Converted, Failure> {
        Ok(self.0.get("export", &about(Some(id))).await??)
    }

    async fn step(&self, _: &TargetId) -> Result<Duration, Failure> {
        Ok(if self.0.is_nearby() { LOOK_NEARBY } else { LOOK_SHARED })
    }

    fn is_staffed(&self) -> bool {
        true
    }

    fn caveat(&self) -> Option<&'static str> {
        None
    }
}
