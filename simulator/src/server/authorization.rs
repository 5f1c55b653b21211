//! What ARM tells a caller of its own access. The simulator reports these actions, and enforces none.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{Services, Shared};
use crate::{Audience, Simulator, lock};

const PERMISSIONS: &str = "providers/Microsoft.Authorization/permissions";

pub(super) fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/subscriptions", get(subscriptions))
        .route(&format!("/subscriptions/{{id}}/{PERMISSIONS}"), get(permissions))
        .route(&format!("/subscriptions/{{id}}/resourceGroups/{{name}}/{PERMISSIONS}"), get(permissions))
}

impl Simulator {
    /// Sets the actions that callers are told they have, at every scope. At first that is `*`.
    pub fn report_actions(&self, actions: &[&str]) {
        *lock(&self.services.actions) = actions.iter().map(ToString::to_string).collect();
    }
}

/// Any subscription id will do here, so there is none to list.
async fn subscriptions(State(services): Shared, headers: HeaderMap) -> Response {
    list(&services, &headers, &[])
}

async fn permissions(State(services): Shared, headers: HeaderMap) -> Response {
    let role = json!({ "actions": *lock(&services.actions), "notActions": [] });
    list(&services, &headers, &[role])
}

fn list(services: &Services, headers: &HeaderMap, items: &[Value]) -> Response {
    match services.authorize(Audience::Arm, headers) {
        Ok(()) => Json(json!({ "value": items })).into_response(),
        Err(denied) => {
            let error = json!({ "code": "InvalidAuthenticationToken", "message": denied.to_string() });
            (StatusCode::UNAUTHORIZED, Json(json!({ "error": error }))).into_response()
        }
    }
}
