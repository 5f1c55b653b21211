//! The routes that change nothing.

use axum::Json;
use axum::response::{IntoResponse, Response};
use rollset_spec::{ScaleSetId, TargetId};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::call::Call;
use super::{Api, Kind, Problem};
use crate::backend::{Desk, Survey};
use crate::error::Failure;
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
            "sign_in": self.gate.way_in(),
            "allowed_actions": self.app.rollset.allowed().actions(),
            "version": env!("CARGO_PKG_VERSION"),
        }))
        .into_response()
    }

    pub(super) async fn fleet(&self, call: &Call<'_>) -> Reply {
        let (window, settings) = (call.window()?, &self.app.settings);
        // A reading of Cosmos DB is paid for by the set, and runs move no faster than they poll.
        let is_fresh = |at: &Instant| settings.cosmos.is_some() && at.elapsed() < settings.poll / 2;
        let mut kept = self.fleet.lock().await;
        let (at, found) = match kept.take().filter(|(at, _)| is_fresh(at)) {
            Some(reading) => reading,
            None => (Instant::now(), self.app.rollset.summaries().await?.into_iter().collect()),
        };
        *kept = Some((at, found.clone()));
        drop(kept);
        ok(window.cut(found, |set| set.target.key()))
    }

    pub(super) async fn sets(&self, call: &Call<'_>) -> Reply {
        ok(call.window()?.cut(self.app.statuses().await?, |set| set.target.key()))
    }

    pub(super) async fn campaigns(&self, call: &Call<'_>) -> Reply {
        ok(call.window()?.cut(self.app.campaigns().await?, |it| it.target.key()))
    }

    pub(super) async fn status(&self, call: &Call<'_>) -> Reply {
        let (desk, target, run) = (self.app.desk(), call.required("target")?, call.run()?);
        let no_run = || Problem::new(Kind::Unknown, format!("run_id: {target} has no such run to show"));
        match (&target, &run) {
            (TargetId::Set(id), None) => ok(desk.known_set(id).await?),
            (TargetId::Set(id), Some(run)) => ok(desk.status(id, Some(run)).await?.ok_or_else(no_run)?),
            (TargetId::Campaign(id), _) => {
                let status = Some(desk.known_campaign(id).await?);
                ok(status
                    .filter(|status| run.as_ref().is_none_or(|run| *run == status.run.id))
                    .ok_or_else(no_run)?)
            }
        }
    }

    pub(super) async fn instances(&self, call: &Call<'_>) -> Reply {
        let (rollset, id) = (&self.app.rollset, call.required("target")?);
        rollset.allowed().set(&id).map_err(Failure::from)?;
        self.app.desk().known_set(&id).await?;
        let listing = self.listings.of(&id, rollset.listing(&id)).await?;
        ok(rollset.instance_list(&id, &listing).await?)
    }

    pub(super) async fn history(&self, call: &Call<'_>) -> Reply {
        let is_descending = match call.text("order") {
            None | Some("oldest") => false,
            Some("newest") => true,
            Some(_) => return Err(Problem::new(Kind::BadInput, "order: give `oldest` or `newest`")),
        };
        let (window, run) = (call.window()?.descending(is_descending), call.run()?);
        let mut rows = self.app.history(call.optional("target")?.as_ref()).await?;
        rows.retain(|row| run.is_none() || row.run_id == run);
        // Rows of one instant keep the store's order.
        let mut last = (None, 0);
        ok(window.cut(rows.into(), |row| {
            last = (Some(row.time), if last.0 == Some(row.time) { last.1 + 1 } else { 0 });
            format!("{:020}.{:06}", row.time.as_nanosecond(), last.1)
        }))
    }

    pub(super) async fn drift(&self, call: &Call<'_>) -> Reply {
        let window = call.window()?;
        if let Some(id) = call.optional("target")? {
            return ok(window.cut(self.app.drift(Some(&id)).await?.into(), |_| id.key()));
        }
        let mut page = window.cut(self.app.rollset.watched().await?.into(), ScaleSetId::key);
        let found = self.app.check_for_drift(std::mem::take(&mut page.items)).await?;
        ok(page.holding(found))
    }

    pub(super) async fn live_sets(&self, call: &Call<'_>) -> Reply {
        let survey = Survey { arm: &self.app.arm, allowed: self.app.rollset.allowed() };
        let (window, scope) = (call.window()?, call.required("scope")?);
        let mut page = window.cut(survey.sets(&scope).await?.into(), |(id, _)| id.key());
        let described = survey.describe(std::mem::take(&mut page.items)).await?;
        ok(page.holding(described))
    }

    pub(super) async fn export(&self, call: &Call<'_>) -> Reply {
        ok(self.app.export(&call.required("target")?).await?)
    }
}
