//! The routes under `/simulator/`, for working the simulator from a shell.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Services, Shared};
use crate::{
    Azure, Call, CallKind, CheckTruth, Fault, FaultReport, Intervention, InterventionError, SetTruth,
    StandaloneTruth,
};

pub(super) fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/truth", get(truths))
        .route("/truth/{*id}", get(truth))
        .route("/standalone", get(standalone))
        .route("/checks", get(checks))
        .route("/calls", get(calls))
        .route("/interventions", post(intervene))
        .route("/faults", get(fault_report).post(arm_fault).delete(clear_faults))
        .route("/secrets/{name}", put(set_secret))
}

fn problem(status: StatusCode, error: &impl ToString) -> Response {
    (status, Json(json!({ "error": error.to_string() }))).into_response()
}

async fn truths(State(services): Shared) -> Json<Vec<SetTruth>> {
    Json(services.with_azure(Azure::truths))
}

async fn truth(State(services): Shared, Path(id): Path<String>) -> Response {
    let id = format!("/{}", id.trim_start_matches('/'));
    match services.with_azure(|azure, now| azure.truth(now, &id)) {
        Some(truth) => Json(truth).into_response(),
        None => problem(StatusCode::NOT_FOUND, &InterventionError::NoSuchSet(id)),
    }
}

async fn standalone(State(services): Shared) -> Json<StandaloneTruth> {
    Json(services.with_azure(Azure::standalone))
}

async fn checks(State(services): Shared) -> Json<CheckTruth> {
    Json(services.with_azure(Azure::check_truth))
}

async fn calls(State(services): Shared) -> Json<Vec<Call>> {
    Json(services.with_azure(|azure, _| azure.calls().to_vec()))
}

async fn intervene(State(services): Shared, Json(intervention): Json<Intervention>) -> Response {
    match services.with_azure(|azure, now| azure.intervene(now, intervention)) {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error @ InterventionError::Refused(_)) => problem(StatusCode::CONFLICT, &error),
        Err(error) => problem(StatusCode::NOT_FOUND, &error),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arming {
    on: CallKind,
    times: Option<u32>,
    fault: Fault,
}

async fn arm_fault(State(services): Shared, Json(Arming { on, times, fault }): Json<Arming>) -> Response {
    match services.with_azure(|azure, _| azure.arm_fault(on, times.unwrap_or(1), fault)) {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => problem(StatusCode::UNPROCESSABLE_ENTITY, &error),
    }
}

async fn clear_faults(State(services): Shared) -> StatusCode {
    services.with_azure(|azure, _| azure.clear_faults());
    StatusCode::NO_CONTENT
}

async fn fault_report(State(services): Shared) -> Json<FaultReport> {
    Json(services.with_azure(|azure, _| azure.fault_report().clone()))
}

async fn set_secret(State(services): Shared, Path(name): Path<String>, value: String) -> Json<Value> {
    Json(json!({ "url": services.set_secret(&name, &value) }))
}
