//! The routes that take requests, and those that say what the same requests would do.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use rollset_spec::{AnyRequest, Control, Origin, Problems};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::reads::ok;
use super::{Api, Kind, Problem};
use crate::backend::{Backend, CampaignRequest, meta_for_each};
use crate::server::auth::Role;
use crate::wire::{Items, Receipt};

/// Each costs a write to the store or some reads of Azure, and all must be over within the platform's 230 s.
const MAX_REQUESTS: usize = 100;

/// Azure's limit on the tags of one resource.
const MAX_TAGS: usize = 50;

impl Api {
    pub(super) async fn submit(&self, call: &Call<'_>) -> Result<Response, Problem> {
        Ok(accepted(Items { items: self.store(read(&call.body)?, call).await? }))
    }

    pub(super) async fn steer(&self, control: Control, call: &Call<'_>) -> Result<Response, Problem> {
        let mut keys = object(&call.body, &["target", "run_id", "note", "request_id"])?;
        keys.insert("action".to_owned(), json!(control));
        Ok(accepted(self.store(read(json!(keys).to_string().as_bytes())?, call).await?.pop()))
    }

    /// A plan tells whether a secret is the one in use, so it needs the role that carrying it out would.
    pub(super) async fn plan(&self, call: &Call<'_>) -> Result<Response, Problem> {
        let requests = read(&call.body)?;
        requests.iter().try_for_each(|request| self.authorize(request, call))?;
        let mut items = Vec::new();
        for request in requests {
            items.push(match request {
                AnyRequest::Set(request) => json!(self.app.preview(request, &call.meta()).await?),
                AnyRequest::Campaign(control) => {
                    json!(self.app.preview_control(&control, &call.meta()).await?)
                }
            });
        }
        ok(Items { items })
    }

    pub(super) async fn start_campaign(&self, call: &Call<'_>) -> Result<Response, Problem> {
        let started = self.app.start_campaign(&campaign_request(&call.body)?, &call.meta()).await;
        Ok(accepted(started.map_err(|error| Problem::from(error).audited_as(None))?))
    }

    pub(super) async fn plan_campaign(&self, call: &Call<'_>) -> Result<Response, Problem> {
        ok(self.app.preview_campaign(&campaign_request(&call.body)?, &call.meta()).await?)
    }

    fn authorize(&self, request: &AnyRequest, call: &Call<'_>) -> Result<(), Problem> {
        let role = if request.action() == Control::Approve.name() { Role::Approver } else { Role::Operator };
        call.caller.needs_one_of(&[role])?;
        Ok(self.app.authorize(request)?)
    }

    /// Stores none unless the caller's roles and the lists admit all. Each refusal is in its target's history.
    async fn store(&self, requests: Vec<AnyRequest>, call: &Call<'_>) -> Result<Vec<Receipt>, Problem> {
        let metas = meta_for_each(&requests, &call.meta());
        for (request, meta) in requests.iter().zip(&metas) {
            if let Err(problem) = self.authorize(request, call) {
                self.app.rollset.reject(request, meta, &problem.detail).await?;
                return Err(problem.audited_as(None));
            }
        }
        let mut stored = Vec::new();
        for (request, meta) in requests.into_iter().zip(&metas) {
            match self.app.accept(request, meta).await {
                Ok(receipt) => stored.push(receipt),
                Err(error) => return Err(Problem::from(error).audited_as(None).with("stored", stored)),
            }
        }
        Ok(stored)
    }
}

fn accepted(data: impl Serialize) -> Response {
    (StatusCode::ACCEPTED, Json(data)).into_response()
}

/// As a message is read, so `env` and `file` are refused: they would name the server's own.
fn read(body: &[u8]) -> Result<Vec<AnyRequest>, Problem> {
    let invalid = |problems: Problems| {
        Problem::new(Kind::BadInput, problems.to_string())
            .with("problems", problems.iter().collect::<Vec<_>>())
            .audited_as(Some(problems.without_values()))
    };
    let requests = rollset_spec::read_all(body, Origin::Message).map_err(invalid)?;
    if requests.len() > MAX_REQUESTS {
        return Err(Problem::new(
            Kind::TooLarge,
            format!("a body has at most {MAX_REQUESTS} requests; send several"),
        ));
    }
    Ok(requests)
}

/// `rule` must quote nothing from the body.
fn bad_body(rule: String) -> Problem {
    Problem::new(Kind::BadInput, rule.clone()).audited_as(Some(rule))
}

fn object(body: &[u8], keys: &[&str]) -> Result<Map<String, Value>, Problem> {
    let object = serde_json::from_slice::<Map<_, _>>(body).ok();
    let object = object.filter(|object| object.keys().all(|key| keys.contains(&key.as_str())));
    object.ok_or_else(|| {
        bad_body(format!("the body must be a JSON object with no keys but {}", keys.join(", ")))
    })
}

fn campaign_request(body: &[u8]) -> Result<CampaignRequest, Problem> {
    let mut keys = object(body, &["scope", "tags", "image", "rollout", "note", "request_id"])?;
    let scope = keys.remove("scope").unwrap_or_default();
    let scope =
        scope.as_str().unwrap_or_default().parse().map_err(|rule| bad_body(format!("scope: {rule}")))?;
    let tags = serde_json::from_value::<Option<Vec<String>>>(keys.remove("tags").unwrap_or_default()).ok();
    let tags = tags.map(Option::unwrap_or_default).filter(|tags| tags.len() <= MAX_TAGS);
    let tags = tags.and_then(|tags| tags.iter().map(|tag| crate::wire::tag(tag).ok()).collect());
    let tags =
        tags.ok_or_else(|| bad_body(format!("tags: give a list of at most {MAX_TAGS}, each as NAME=VALUE")))?;

    keys.extend([
        ("action".to_owned(), json!("roll")),
        ("target".to_owned(), json!(CampaignRequest::any_set()?)),
    ]);
    match read(json!(keys).to_string().as_bytes())?.pop() {
        Some(AnyRequest::Set(each)) => Ok(CampaignRequest::new(each, scope, tags)?),
        _ => Err(bad_body("the body makes no roll".to_owned())),
    }
}
