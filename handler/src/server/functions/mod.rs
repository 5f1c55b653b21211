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
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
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
        .route("/deploy", post(deploy))
        .route("/step", post(step))
        .route("/sweep", post(sweep))
        .route("/image_published", post(image_published))
        .route("/drift_check", post(drift_check))
        .route("/api", post(http_trigger::invoke).with_state(web))
        .layer(DefaultBodyLimit::max(MAX_INVOCATION_BYTES))
        .with_state(app)
}

async fn deploy(State(app): State<Arc<App>>, body: Bytes) -> Response {
    invoke("deploy", async move {
        for message in messages(&body)? {
            accept_message(&app, &message).await?;
        }
        Ok(())
    })
    .await
}

async fn step(State(app): State<Arc<App>>, body: Bytes) -> Response {
    invoke("step", async move {
        for message in messages(&body)? {
            steps::handle(&app, &message).await?;
        }
        Ok(())
    })
    .await
}

/// An irrelevant event is acknowledged, because Event Grid retries a failed delivery for a day.
async fn image_published(State(app): State<Arc<App>>, body: Bytes) -> Response {
    invoke("image_published", async move {
        for event in messages(&body)? {
            accept_image_events(&app, &event.body).await?;
        }
        Ok(())
    })
    .await
}

async fn drift_check(State(app): State<Arc<App>>, _: Bytes) -> Response {
    invoke("drift_check", async move {
        let interval = app.settings.drift_interval;
        // The timer's schedule is fixed. With an interval set, scans wake themselves, and the timer only
        // makes sure that the next scan is scheduled.
        if matches!(app.steps, Steps::Hosted(_)) {
            app.rollset.schedule_drift_scans(interval).await?;
        }
        if interval.is_none() {
            app.rollset.start_drift_scan().await?;
        }
        Ok(())
    })
    .await
}

/// The timer's payload is ignored: the sweep does not need it, and its dates do not always parse.
async fn sweep(State(app): State<Arc<App>>, _: Bytes) -> Response {
    invoke("sweep", async move {
        app.rollset.sweep().await?;
        match &app.steps {
            Steps::Hosted(bus) => Box::pin(retry_dead_letters(&app, bus)).await,
            Steps::Here(_) => Ok(()),
        }
    })
    .await
}

/// Runs `work` as a task of its own, so that a host that disconnects cannot cut a step short.
async fn invoke(function: &'static str, work: impl Future<Output = Result<()>> + Send + 'static) -> Response {
    let error = match tokio::spawn(work).await {
        // With an empty body or `null`, the host would wait for the function's time-out.
        Ok(Ok(())) => return Json(json!({})).into_response(),
        Ok(Err(error)) => error,
        Err(panic) => Error::other(panic),
    };
    tracing::error!("{function} failed: {error}");
    let status = if matches!(error, Error::Usage(_)) {
        StatusCode::BAD_REQUEST
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    };
    (status, Json(json!({ "error": error.to_string() }))).into_response()
}

fn messages(body: &[u8]) -> Result<Vec<Message>> {
    // The parser's error is dropped, because it may quote a secret from the body.
    let not_an_invocation =
        |_| Error::usage("the body is not a Functions invocation, with Data and Metadata");
    Ok(serde_json::from_slice::<Invocation>(body).map_err(not_an_invocation)?.messages())
}
