//! The routes that change nothing.

use axum::Json;
use axum::response::{IntoResponse, Response};
use rollset_spec::{ScaleSetId, TargetId};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::call::Call;
use super::{Api, Kind, Problem};
use crate::backend::{Backend, LiveSets};
use crate::error::Error;
use crate::server::auth::Caller;

type Reply = Result<Response, Problem>;

#[expect(clippy::unnecessary_wraps, reason = "it is each route's last expression")]
pub(super) fn ok(data: impl Serialize) -> Reply {
    Ok(Json(data).into_response())
}

impl Api {
    pub(super) fn me(&self, caller: &Caller) -> Response {
        Json(json!({
            "actor": caller.sender.actor,
            "actor_verified": caller.sender.actor_verified,
            "roles": caller.roles,
            "sign_in": self.auth.sign_in_method(),
            "allowed_actions": self.app.rollset.allowed().actions(),
            "version": env!("CARGO_PKG_VERSION"),
        }))
        .into_response()
    }

    pub(super) async fn fleet(&self, call: &Call<'_>) -> Reply {
        let (paging, settings) = (call.paging()?, &self.app.settings);
        // A reading of Cosmos DB is paid for by the set, and runs move no faster than they poll.
        let is_fresh = |at: &Instant| settings.cosmos.is_some() && at.elapsed() < settings.poll / 2;
        let mut kept = self.fleet.lock().await;
        let (at, found) = match kept.take().filter(|(at, _)| is_fresh(at)) {
            Some(reading) => reading,
            None => (Instant::now(), self.app.rollset.summaries().await?.into_iter().collect()),
        };
        *kept = Some((at, found.clone()));
        drop(kept);
        ok(paging.page_of(found, |set| set.target.key()))
    }

    pub(super) async fn sets(&self, call: &Call<'_>) -> Reply {
        ok(call.paging()?.page_of(self.app.statuses().await?, |set| set.target.key()))
    }

    pub(super) async fn campaigns(&self, call: &Call<'_>) -> Reply {
        ok(call.paging()?.page_of(self.app.campaigns().await?, |it| it.target.key()))
    }

    pub(super) async fn status(&self, call: &Call<'_>) -> Reply {
        let (backend, target, run) = (self.app.backend(), call.required("target")?, call.run()?);
        let no_run = || Problem::new(Kind::Unknown, format!("run_id: {target} has no such run to show"));
        match (&target, &run) {
            (TargetId::Set(id), None) => ok(backend.require_set(id).await?),
            (TargetId::Set(id), Some(run)) => ok(backend.status(id, Some(run)).await?.ok_or_else(no_run)?),
            (TargetId::Campaign(id), _) => {
                let status = Some(backend.require_campaign(id).await?);
                ok(status
                    .filter(|status| run.as_ref().is_none_or(|run| *run == status.run.id))
                    .ok_or_else(no_run)?)
            }
        }
    }

    pub(super) async fn instances(&self, call: &Call<'_>) -> Reply {
        let (rollset, id) = (&self.app.rollset, call.required("target")?);
        rollset.allowed().set(&id).map_err(Error::from)?;
        self.app.backend().require_set(&id).await?;
        let listing = self.listings.of(&id, rollset.listing(&id)).await?;
        ok(rollset.instance_list(&id, &listing).await?)
    }

    pub(super) async fn history(&self, call: &Call<'_>) -> Reply {
        let is_descending = match call.text("order") {
            None | Some("oldest") => false,
            Some("newest") => true,
            Some(_) => return Err(Problem::new(Kind::BadInput, "order: give `oldest` or `newest`")),
        };
        let (paging, run) = (call.paging()?.descending(is_descending), call.run()?);
        let mut rows = self.app.history(call.optional("target")?.as_ref()).await?;
        rows.retain(|row| run.is_none() || row.run_id == run);
        // Rows of one instant keep the store's order.
        let mut last = (None, 0);
        ok(paging.page_of(rows.into(), |row| {
            last = (Some(row.time), if last.0 == Some(row.time) { last.1 + 1 } else { 0 });
            format!("{:020}.{:06}", row.time.as_nanosecond(), last.1)
        }))
    }

    pub(super) async fn drift(&self, call: &Call<'_>) -> Reply {
        let paging = call.paging()?;
        if let Some(id) = call.optional("target")? {
            return ok(paging.page_of(self.app.drift(Some(&id)).await?.into(), |_| id.key()));
        }
        let mut page = paging.page_of(self.app.rollset.watched().await?.into(), ScaleSetId::key);
        let found = self.app.check_for_drift(std::mem::take(&mut page.items)).await?;
        ok(page.with_items(found))
    }

    pub(super) async fn live_sets(&self, call: &Call<'_>) -> Reply {
        let live_sets = LiveSets { arm: &self.app.arm, allowed: self.app.rollset.allowed() };
        let (paging, scope) = (call.paging()?, call.required("scope")?);
        let mut page = paging.page_of(live_sets.sets(&scope).await?.into(), |(id, _)| id.key());
        let described = live_sets.describe(std::mem::take(&mut page.items)).await?;
        ok(page.with_items(described))
    }

    pub(super) async fn export(&self, call: &Call<'_>) -> Reply {
        ok(self.app.export(&call.required("target")?).await?)
    }
}
