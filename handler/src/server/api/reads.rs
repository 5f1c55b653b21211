//! The routes that change nothing. The first paragraph of a handler's doc comment is its OpenAPI summary.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::{Extension, Json};
use rollset_compute::{
    CampaignStatus, Diagnoses, Drift, HistoryRow, InstanceList, InventoryRow, Status, TargetSummary,
};
use rollset_engine::HistoryQuery;
use rollset_spec::{Converted, ScaleSetId, TargetId};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::paging::{PageParams, Paging};
use super::params::{
    InstanceFilter, OfName, OfScope, OfSet, OfTarget, Order, Params, RunFilter, ScopeFilter, SetFilter,
    TargetFilter, Timeline,
};
use super::{Api, ApiState, Reply};
use crate::backend::{Backend, LiveSets, SetName};
use crate::doctor::{Report, run_checks};
use crate::error::Error;
use crate::server::auth::{Caller, Role, SignInMethod};
use crate::wire::{AnyStatus, Items, Kind, LiveSet, OwnImage, Page, Problem};

/// Held by a handler for as long as it reads Azure.
pub struct AzurePermit(#[expect(dead_code, reason = "dropping it frees the permit")] OwnedSemaphorePermit);

impl FromRequestParts<Arc<Api>> for AzurePermit {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        let busy = |_| Problem::new(Kind::Busy, "other callers are reading Azure; ask again shortly");
        Arc::clone(&api.azure_reads).try_acquire_owned().map(Self).map_err(busy)
    }
}

#[derive(Serialize, ToSchema)]
pub struct Me {
    actor: Option<String>,
    actor_verified: bool,
    roles: Vec<Role>,
    sign_in: SignInMethod,
    allowed_actions: Vec<&'static str>,
    version: &'static str,
}

/// Who the caller is, and what it may do
#[utoipa::path(get, path = "/api/v1/me", responses((status = OK, body = Me)))]
pub(super) async fn me(api: ApiState, Extension(Caller { sender, roles }): Extension<Caller>) -> Json<Me> {
    Json(Me {
        actor: sender.actor,
        actor_verified: sender.actor_verified,
        roles,
        sign_in: api.auth.sign_in_method(),
        allowed_actions: api.app.rollset.allowed().actions().to_vec(),
        version: env!("CARGO_PKG_VERSION"),
    })
}

/// The server's own credential, roles and endpoints, with a cure for each fault
#[utoipa::path(get, path = "/api/v1/doctor", responses((status = OK, body = Report)))]
pub(super) async fn doctor(_permit: AzurePermit) -> Json<Report> {
    Json(run_checks(&[], &[]).await.into())
}

/// Every scale set in a line, from the store alone
#[utoipa::path(get, path = "/api/v1/fleet", params(PageParams), responses((status = OK, body = Page<TargetSummary>)))]
pub(super) async fn fleet(api: ApiState, paging: Paging) -> Reply<Page<TargetSummary>> {
    let settings = &api.app.settings;
    let mut cached = api.fleet.lock().await;
    let (at, found) = match cached.take() {
        // Cosmos DB charges for each set that is read, and runs move no faster than they poll.
        Some((at, found)) if settings.cosmos.is_some() && at.elapsed() < settings.poll / 2 => (at, found),
        _ => (Instant::now(), api.app.rollset.summaries().await?.into_iter().collect()),
    };
    *cached = Some((at, found.clone()));
    drop(cached);
    Ok(Json(paging.page_of(found, |set| set.target.key())))
}

/// Every scale set's status
#[utoipa::path(get, path = "/api/v1/sets", params(PageParams), responses((status = OK, body = Page<Status>)))]
pub(super) async fn sets(api: ApiState, paging: Paging) -> Reply<Page<Status>> {
    Ok(Json(paging.page_of(api.app.statuses().await?, |set| set.target.key())))
}

/// The current or last campaign of every name, image and scope
#[utoipa::path(get, path = "/api/v1/campaigns", params(PageParams),
    responses((status = OK, body = Page<CampaignStatus>)))]
pub(super) async fn campaigns(api: ApiState, paging: Paging) -> Reply<Page<CampaignStatus>> {
    Ok(Json(paging.page_of(api.app.campaigns().await?, |campaign| campaign.target.key())))
}

/// The status of one scale set or campaign, as `rollset status ID --json` prints it
#[utoipa::path(get, path = "/api/v1/status", params(OfTarget, RunFilter),
    responses((status = OK, body = inline(AnyStatus))))]
pub(super) async fn status(
    api: ApiState,
    Params(OfTarget { target }): Params<OfTarget>,
    Params(RunFilter { run_id }): Params<RunFilter>,
) -> Reply<AnyStatus> {
    let app = &api.app;
    let no_run = || Problem::new(Kind::Unknown, format!("run_id: {target} has no such run to show"));
    Ok(Json(match (&target, &run_id) {
        (TargetId::Set(id), None) => AnyStatus::Set(app.require_set(id).await?.into()),
        (TargetId::Set(id), run) => {
            AnyStatus::Set(app.status(id, run.as_ref()).await?.ok_or_else(no_run)?.into())
        }
        (TargetId::Campaign(id), None) => AnyStatus::Campaign(app.require_campaign(id).await?.into()),
        (TargetId::Campaign(id), Some(run)) => {
            AnyStatus::Campaign(app.rollset.campaign_of(id, run).await?.ok_or_else(no_run)?.into())
        }
    }))
}

/// One set's instances, and where each stands in its run
///
/// Azure's listing is shared for one poll interval, and rate-limited. The stages are always current.
#[utoipa::path(get, path = "/api/v1/instances", params(OfSet), responses((status = OK, body = InstanceList)))]
pub(super) async fn instances(api: ApiState, Params(OfSet { target }): Params<OfSet>) -> Reply<InstanceList> {
    let rollset = &api.app.rollset;
    rollset.allowed().set(&target).map_err(Error::from)?;
    api.app.require_set(&target).await?;
    let listing = api.listings.of(&target, rollset.listing(&target)).await?;
    Ok(Json(rollset.instance_list(&target, &listing).await?))
}

/// Why a set's instances failed, as `rollset diagnose --json` prints it
///
/// It needs Operator, because a serial log holds whatever the guest has printed. Each call reads Azure.
#[utoipa::path(get, path = "/api/v1/diagnoses", params(OfSet, InstanceFilter),
    responses((status = OK, body = Diagnoses)))]
pub(super) async fn diagnoses(
    api: ApiState,
    _permit: AzurePermit,
    Params(OfSet { target }): Params<OfSet>,
    Params(InstanceFilter { instance }): Params<InstanceFilter>,
) -> Reply<Diagnoses> {
    Ok(Json(api.app.diagnose(&target, instance.as_deref()).await?))
}

/// Who asked for what, and what came of it
#[utoipa::path(get, path = "/api/v1/history", params(TargetFilter, RunFilter, Timeline, PageParams),
    responses((status = OK, body = Page<HistoryRow>)))]
pub(super) async fn history(
    api: ApiState,
    Params(Timeline { since, order }): Params<Timeline>,
    Paging { limit, after }: Paging,
    Params(RunFilter { run_id }): Params<RunFilter>,
    Params(TargetFilter { target }): Params<TargetFilter>,
) -> Reply<Page<HistoryRow>> {
    let order = if order == Some(Order::Newest) {
        rollset_engine::Order::Newest
    } else {
        rollset_engine::Order::Oldest
    };
    let page = api.app.history(&HistoryQuery { target, run: run_id, since, order, after, limit }).await?;
    Ok(Json(Page { next: page.next.map(Paging::cursor), ..page }))
}

/// Checks the watched sets against Azure now, and neither stores nor repairs anything
#[utoipa::path(get, path = "/api/v1/drift", params(SetFilter, PageParams), responses((status = OK, body = Page<Drift>)))]
pub(super) async fn drift(
    api: ApiState,
    _permit: AzurePermit,
    paging: Paging,
    Params(SetFilter { target }): Params<SetFilter>,
) -> Reply<Page<Drift>> {
    if let Some(id) = target {
        return Ok(Json(paging.page_of(api.app.drift(Some(&id)).await?, |_| id.key())));
    }
    let Page { items, next, unreadable } =
        paging.page_of(api.app.rollset.watched().await?.into_iter().collect(), ScaleSetId::key);
    Ok(Json(Page { items: api.app.check_for_drift(items).await?, next, unreadable }))
}

/// The scale sets that Azure has in a scope, whoever manages them
#[utoipa::path(get, path = "/api/v1/live-sets", operation_id = "liveSets", params(OfScope, PageParams),
    responses((status = OK, body = Page<LiveSet>)))]
pub(super) async fn live_sets(
    api: ApiState,
    _permit: AzurePermit,
    paging: Paging,
    Params(OfScope { scope }): Params<OfScope>,
) -> Reply<Page<LiveSet>> {
    let live = LiveSets { arm: &api.app.arm, settings: &api.app.settings };
    let Page { items, next, unreadable } =
        paging.page_of(live.sets(&scope).await?.into(), |(id, _)| id.key());
    Ok(Json(Page { items: live.describe(items).await?, next, unreadable }))
}

/// What each instance runs and how old that is, for one `target` or a whole `scope`
///
/// Each call reads Azure. `limit` counts sets, and not their instances.
#[utoipa::path(get, path = "/api/v1/inventory", params(SetFilter, ScopeFilter, PageParams),
    responses((status = OK, body = Page<InventoryRow>)))]
pub(super) async fn inventory(
    api: ApiState,
    _permit: AzurePermit,
    paging: Paging,
    Params(SetFilter { target }): Params<SetFilter>,
    Params(ScopeFilter { scope }): Params<ScopeFilter>,
) -> Reply<Page<InventoryRow>> {
    let (items, next) = match (target, scope) {
        (Some(id), None) => (api.app.inventory(&id).await?, None),
        (None, Some(scope)) => {
            let sets = paging.page_of(api.app.targets_in(&scope).await?.into(), ScaleSetId::key);
            (api.app.inventory_of(sets.items).await?, sets.next)
        }
        _ => return Err(Problem::bad_input("target: give it or `scope`, and not both")),
    };
    Ok(Json(Page { items, next, unreadable: Vec::new() }))
}

/// The ids of the scale sets in Azure that have a name
#[utoipa::path(get, path = "/api/v1/find", params(OfName), responses((status = OK, body = Items<ScaleSetId>)))]
pub(super) async fn find(
    api: ApiState,
    _permit: AzurePermit,
    Params(named): Params<OfName>,
) -> Reply<Items<ScaleSetId>> {
    let (subscription, group) = (named.subscription.as_deref(), named.resource_group.as_deref());
    if subscription.or(group).is_none() {
        return Err(Problem::bad_input("resource_group: give it, or `subscription`"));
    }
    Ok(Json(Items { items: api.app.find(SetName { subscription, group, name: &named.name }).await? }))
}

/// The image in a live scale set's model
#[utoipa::path(get, path = "/api/v1/image", params(OfSet), responses((status = OK, body = OwnImage)))]
pub(super) async fn image(api: ApiState, _permit: AzurePermit, set: Params<OfSet>) -> Reply<OwnImage> {
    Ok(Json(OwnImage { image: api.app.own_image(&set.0.target).await?.map(|image| image.to_string()) }))
}

/// A live scale set as a request
#[utoipa::path(get, path = "/api/v1/export", params(OfSet), responses((status = OK, body = Converted)))]
pub(super) async fn export(api: ApiState, _permit: AzurePermit, set: Params<OfSet>) -> Reply<Converted> {
    Ok(Json(api.app.export(&set.0.target).await?))
}
