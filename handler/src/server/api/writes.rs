//! The routes that store requests, and those that say what the same requests would do.

use axum::http::StatusCode;
use axum::{Extension, Json};
use rollset_compute::{ActionPreview, CampaignPlan, CampaignStatus, ChangePreview, DryRun, RequestMeta};
use rollset_spec::{AnyRequest, Control};
use serde::Serialize;
use utoipa::ToSchema;

use super::bodies::{self, ApproveBody, CampaignBody, ControlBody, Requests, ResumeBody, RollbackBody};
use super::guard::{Call, IdempotencyKey};
use super::{Api, ApiState, Reply};
use crate::backend::{Backend, meta_for_each};
use crate::server::auth::Role;
use crate::wire::{Items, Problem, Receipt};

type Accepted<T> = Result<(StatusCode, Json<T>), Problem>;

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum AnyPlan {
    Change(Box<ChangePreview>),
    Action(ActionPreview),
    Campaign(Box<CampaignPlan>),
    CampaignControl(Box<CampaignStatus>),
}

/// Stores up to 100 requests
///
/// `approve` needs Approver, and every other action Operator. An `emergency` needs both, and so does a request that
/// drops an approval which the set's policy holds.
#[utoipa::path(post, path = "/api/v1/requests", params(IdempotencyKey),
    request_body(content((Requests = "application/json"), (Requests = "application/yaml"))),
    responses((status = ACCEPTED, body = Items<Receipt>)))]
pub(super) async fn submit(api: ApiState, call: Extension<Call>) -> Accepted<Items<Receipt>> {
    let items = store(&api, bodies::requests(&call.body)?, &call).await?;
    Ok((StatusCode::ACCEPTED, Json(Items { items })))
}

/// Says what up to 100 requests would do
///
/// Each needs the role that submitting it would, because a plan tells whether a secret is the one in use.
#[utoipa::path(post, path = "/api/v1/plan",
    request_body(content((Requests = "application/json"), (Requests = "application/yaml"))),
    responses((status = OK, body = Items<AnyPlan>)))]
pub(super) async fn plan(api: ApiState, call: Extension<Call>) -> Reply<Items<AnyPlan>> {
    let requests = bodies::requests(&call.body)?;
    requests.iter().try_for_each(|request| authorize(&api, request, &call))?;
    let mut items = Vec::new();
    for request in requests {
        items.push(match request {
            AnyRequest::Set(request) => match api.app.preview(request, &call.meta).await? {
                DryRun::Change(change) => AnyPlan::Change(change),
                DryRun::Other(action) => AnyPlan::Action(action),
            },
            AnyRequest::Campaign(request) => {
                AnyPlan::Campaign(api.app.plan_campaign(&request, &call.meta).await?.into())
            }
            AnyRequest::CampaignControl(control) => {
                AnyPlan::CampaignControl(api.app.preview_control(&control, &call.meta).await?.into())
            }
        });
    }
    Ok(Json(Items { items }))
}

/// Rolls the sets of a scope, as one campaign
#[utoipa::path(post, path = "/api/v1/campaigns", operation_id = "startCampaign", params(IdempotencyKey),
    request_body = inline(CampaignBody), responses((status = ACCEPTED, body = Receipt)))]
pub(super) async fn start_campaign(api: ApiState, call: Extension<Call>) -> Accepted<Receipt> {
    let campaign = bodies::campaign(&call.body)?;
    if api.app.rollset.campaign_waives_approval(&campaign.roll, &call.meta).await? {
        call.caller.needs_one_of(&[Role::Approver])?;
    }
    let started = api.app.start_campaign(&campaign, &call.meta).await;
    Ok((StatusCode::ACCEPTED, Json(started.map_err(|error| Problem::from(error).audited_as(None))?)))
}

/// Says which sets such a campaign would take in, and in which waves
#[utoipa::path(post, path = "/api/v1/campaigns/plan", operation_id = "planCampaign",
    request_body = inline(CampaignBody), responses((status = OK, body = CampaignStatus)))]
pub(super) async fn plan_campaign(api: ApiState, call: Extension<Call>) -> Reply<CampaignStatus> {
    Ok(Json(api.app.preview_campaign(&bodies::campaign(&call.body)?, &call.meta).await?))
}

/// Each control has a route of its own, because its role and its summary are its own.
macro_rules! control_route {
    ($name:ident, $control:ident, $body:ident, $summary:literal) => {
        #[utoipa::path(post, path = concat!("/api/v1/controls/", stringify!($name)), summary = $summary,
            params(IdempotencyKey), request_body = inline($body), responses((status = ACCEPTED, body = Receipt)))]
        pub(super) async fn $name(api: ApiState, call: Extension<Call>) -> Accepted<Option<Receipt>> {
            let mut receipts = store(&api, bodies::control::<$body>(&call.body, Control::$control)?, &call).await?;
            Ok((StatusCode::ACCEPTED, Json(receipts.pop())))
        }
    };
}

control_route!(pause, Pause, ControlBody, "Starts no more instances");
control_route!(resume, Resume, ResumeBody, "Goes on from a pause or a halt");
control_route!(approve, Approve, ApproveBody, "Goes on past the canary, a stage or a wave");
control_route!(cancel, Cancel, ControlBody, "Stops a run for good, leaving the model as it is");
control_route!(rollback, Rollback, RollbackBody, "Goes back to the newest model that was seen to work");

fn authorize(api: &Api, request: &AnyRequest, call: &Call) -> Result<(), Problem> {
    let role = if request.action() == Control::Approve.name() { Role::Approver } else { Role::Operator };
    call.caller.needs_one_of(&[role])?;
    Ok(api.app.authorize(request)?)
}

async fn waives_approval(api: &Api, request: &AnyRequest, meta: &RequestMeta) -> Result<bool, Problem> {
    Ok(match request {
        AnyRequest::Set(request) => api.app.rollset.waives_approval(request, meta).await?,
        AnyRequest::Campaign(request) => api.app.rollset.file_waives_approval(request, meta).await?,
        AnyRequest::CampaignControl(_) => false,
    })
}

/// Stores no request unless the caller's roles and the allow-lists admit them all. A refusal is recorded in
/// its target's history here, so the guard does not record it again.
async fn store(api: &Api, requests: Vec<AnyRequest>, call: &Call) -> Result<Vec<Receipt>, Problem> {
    let metas = meta_for_each(&requests, &call.meta);
    for (request, meta) in requests.iter().zip(&metas) {
        let mut authorized = authorize(api, request, call);
        if authorized.is_ok() && waives_approval(api, request, meta).await? {
            authorized = call.caller.needs_one_of(&[Role::Approver]);
        }
        if let Err(problem) = authorized {
            api.app.rollset.reject(request, meta, &problem.detail).await?;
            return Err(problem.audited_as(None));
        }
    }
    let mut stored = Vec::new();
    for (request, meta) in requests.into_iter().zip(&metas) {
        match api.app.accept(request, meta).await {
            Ok(receipt) => stored.push(receipt),
            Err(error) => return Err(Problem::from(error).audited_as(None).with("stored", stored)),
        }
    }
    Ok(stored)
}
