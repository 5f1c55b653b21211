//! Where clients get tokens: App Service managed identity, and Entra's client credentials grant.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Form, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::listen::Origin;
use super::{Services, Shared, header_text};
use crate::{Audience, time};

pub(super) const MANAGED_IDENTITY: &str = "/msi/token";
const GRAPH: &str = "https://graph.localhost/";

type Fields = BTreeMap<String, String>;

pub(super) fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route(MANAGED_IDENTITY, get(managed_identity))
        .route("/{name}/oauth2/v2.0/token", post(client_credentials))
        .route("/metadata/endpoints", get(cloud_metadata))
}

impl Services {
    /// The service that `resource` names: in public Azure, or by its address here.
    fn audience(&self, resource: &str, origin: &str) -> Option<Audience> {
        match resource.trim_end_matches('/') {
            local if local == origin => Some(Audience::Arm),
            local if local == self.cosmos.endpoint => Some(Audience::Cosmos),
            _ => Audience::of(resource),
        }
    }
}

async fn managed_identity(
    State(services): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    Query(query): Query<Fields>,
    headers: HeaderMap,
) -> Response {
    let refuse = |status: StatusCode, message: &str| {
        (status, Json(json!({ "statusCode": status.as_u16(), "message": message }))).into_response()
    };
    if header_text(&headers, "x-identity-header") != Some(&services.identity_header) {
        return refuse(StatusCode::UNAUTHORIZED, "X-IDENTITY-HEADER is missing or wrong.");
    }
    if query.get("api-version").is_none_or(|version| version != "2019-08-01") {
        return refuse(StatusCode::BAD_REQUEST, "api-version must be 2019-08-01.");
    }
    let resource = query.get("resource").map_or("", String::as_str);
    let Some(audience) = services.audience(resource, &origin) else {
        return refuse(StatusCode::BAD_REQUEST, "The resource was not found in the tenant.");
    };
    let token = services.with_azure(|azure, now| azure.issue_token(now, audience));
    let reply = json!({
        "access_token": token.secret,
        "expires_on": token.expires_at.as_second().to_string(),
        "resource": resource,
        "token_type": "Bearer",
    });
    Json(reply).into_response()
}

/// Any client id and secret will do.
async fn client_credentials(
    State(services): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    Form(form): Form<Fields>,
) -> Response {
    let resource = form.get("scope").and_then(|scope| scope.strip_suffix("/.default")).unwrap_or_default();
    // Terraform's provider reads its own object id from a Graph token, and sends that token nowhere.
    let for_graph = resource.trim_end_matches('/') == GRAPH.trim_end_matches('/');
    let Some(audience) = services.audience(resource, &origin).or(for_graph.then_some(Audience::Arm)) else {
        return (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_scope" }))).into_response();
    };
    let (token, now) = services.with_azure(|azure, now| (azure.issue_token(now, audience), now));
    let life = time::between(now, token.expires_at).as_secs();
    let reply = json!({ "access_token": token.secret, "token_type": "Bearer", "expires_in": life, "ext_expires_in": life });
    Json(reply).into_response()
}

/// The description of a cloud from which Terraform's provider learns its endpoints.
async fn cloud_metadata(Extension(Origin(origin)): Extension<Origin>) -> Json<Value> {
    Json(json!({
        "name": "RollsetSimulator",
        "resourceManager": *origin,
        "microsoftGraphResourceId": GRAPH,
        "authentication": {
            "loginEndpoint": *origin,
            "audiences": [*origin],
            "tenant": "common",
            "identityProvider": "AAD",
        },
        "suffixes": { "keyVaultDns": "vault.localhost", "storage": "storage.localhost" },
    }))
}
