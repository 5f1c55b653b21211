//! What ARM tells a caller of its own access. The simulator reports these actions, and enforces none.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use super::{Services, Shared};
use crate::{Audience, Simulator, lock};

const PERMISSIONS: &str = "providers/Microsoft.Authorization/permissions";

pub(super) fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route(&format!("/subscriptions/{{id}}/{PERMISSIONS}"), get(permissions))
        .route(&format!("/subscriptions/{{id}}/resourceGroups/{{name}}/{PERMISSIONS}"), get(permissions))
}

impl Simulator {
    /// Sets the actions that callers are told they have, at every scope. At first that is `*`.
    pub fn report_actions(&self, actions: &[&str]) {
        *lock(&self.services.actions) = actions.iter().map(ToString::to_string).collect();
    }
}

async fn permissions(State(services): Shared, headers: HeaderMap) -> Response {
    let role = json!({ "actions": *lock(&services.actions), "notActions": [] });
    match services.authorize(Audience::Arm, &headers) {
        Ok(()) => Json(json!({ "value": [role] })).into_response(),
        Err(denied) => {
            let error = json!({ "code": "InvalidAuthenticationToken", "message": denied.to_string() });
            (StatusCode::UNAUTHORIZED, Json(json!({ "error": error }))).into_response()
        }
    }
}
