//! The routes that the Functions host calls, one for each folder under `handler/functions`.
//!
//! Success settles the message and anything else has it redelivered at once. So a message that can never
//! succeed is acknowledged, and only a fault that outlasted the engine's own retries fails an invocation.

mod deployments;
mod envelope;
mod http_trigger;
mod steps;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use serde_json::json;

use self::deployments::{accept_image_events, accept_message, retry_dead_letters};
use self::envelope::{Invocation, Message};
use crate::app::{App, Steps};
use crate::error::{Error, Result};

/// Room for the largest request, in base64 or quoted twice, and for the copy of it in the metadata.
const MAX_INVOCATION_BYTES: usize = 4 * rollset_spec::MAX_REQUEST_BYTES;

/// The `api` function can reach the routes of `web` and no others.
pub fn router(app: Arc<App>, web: Router) -> Router {
    Router::new()
        .route("/deploy", function(deploy))
        .route("/step", function(step))
        .route("/sweep", function(sweep))
        .route("/image_published", function(image_published))
        .route("/drift_check", function(drift_check))
        .route("/api", post(http_trigger::invoke).with_state(web))
        .layer(DefaultBodyLimit::max(MAX_INVOCATION_BYTES))
        .with_state(app)
}

async fn deploy(app: Arc<App>, body: Bytes) -> Result<()> {
    for message in messages(&body)? {
        Box::pin(accept_message(&app, &message)).await?;
    }
    Ok(())
}

async fn step(app: Arc<App>, body: Bytes) -> Result<()> {
    for message in messages(&body)? {
        steps::handle(&app, &message).await?;
    }
    Ok(())
}

/// An irrelevant event is acknowledged, because Event Grid retries a failed delivery for a day.
async fn image_published(app: Arc<App>, body: Bytes) -> Result<()> {
    for event in messages(&body)? {
        accept_image_events(&app, &event.body).await?;
    }
    Ok(())
}

async fn drift_check(app: Arc<App>, _: Bytes) -> Result<()> {
    let interval = app.settings.drift_interval;
    // The timer's schedule is fixed. With an interval set, scans wake themselves, and the timer only makes sure
    // that the next scan is scheduled.
    if matches!(app.steps, Steps::Hosted(_)) {
        app.rollset.schedule_drift_scans(interval).await?;
    }
    if interval.is_none() {
        app.rollset.start_drift_scan().await?;
    }
    Ok(())
}

/// The timer's payload is ignored: the sweep does not need it, and its dates do not always parse.
async fn sweep(app: Arc<App>, _: Bytes) -> Result<()> {
    app.rollset.sweep().await?;
    match &app.steps {
        Steps::Hosted(bus) => retry_dead_letters(&app, bus).await,
        Steps::Here(_) => Ok(()),
    }
}

/// A route that runs `work` as a task of its own, so that a host that disconnects cannot cut a step short.
fn function<F>(work: fn(Arc<App>, Bytes) -> F) -> MethodRouter<Arc<App>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    post(async move |State(app), uri: Uri, body| {
        let error = match tokio::spawn(work(app, body)).await {
            // With an empty body or `null`, the host would wait for the function's time-out.
            Ok(Ok(())) => return (StatusCode::OK, Json(json!({}))),
            Ok(Err(error)) => error,
            Err(panic) => Error::other(panic),
        };
        tracing::error!("{} failed: {error}", uri.path().trim_start_matches('/'));
        let is_bad_input = matches!(error, Error::Usage(_));
        let status = if is_bad_input { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
        (status, Json(json!({ "error": error.to_string() })))
    })
}

fn messages(body: &[u8]) -> Result<Vec<Message>> {
    // The parser's error is dropped, because it may quote a secret from the body.
    let not_an_invocation =
        |_| Error::usage("the body is not a Functions invocation, with Data and Metadata");
    Ok(serde_json::from_slice::<Invocation>(body).map_err(not_an_invocation)?.messages())
}
