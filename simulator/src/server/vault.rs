//! Reading secrets from Key Vault.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::listen::Origin;
use super::{Services, Shared};
use crate::identity::TENANT;
use crate::{Audience, lock};

/// The versions of each secret, oldest first, by its name in lower case.
#[derive(Debug, Default)]
pub(super) struct Vault(BTreeMap<String, Vec<Version>>);

#[derive(Debug)]
struct Version {
    id: String,
    value: String,
    created: Timestamp,
}

impl Services {
    pub(super) fn set_secret(&self, name: &str, value: &str) -> String {
        let id = uuid::Uuid::new_v4().simple().to_string();
        let version = Version { id, value: value.to_owned(), created: Timestamp::now() };
        lock(&self.vault).0.entry(name.to_lowercase()).or_default().push(version);
        format!("{}/secrets/{name}", self.endpoint)
    }
}

pub(super) fn routes() -> Router<Arc<Services>> {
    // Microsoft's clients ask for the latest version with a trailing slash.
    let paths = ["/secrets/{name}", "/secrets/{name}/", "/secrets/{name}/{version}"];
    paths.into_iter().fold(Router::new(), |router, path| router.route(path, get(read)))
}

#[derive(Deserialize)]
struct Secret {
    name: String,
    version: Option<String>,
}

async fn read(
    State(services): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    Path(Secret { name, version }): Path<Secret>,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    let error = |code: &str, message: String| Json(json!({ "error": { "code": code, "message": message } }));
    if let Err(denied) = services.authorize(Audience::KeyVault, &headers) {
        let resource = Audience::KeyVault.resource();
        let challenge = format!(r#"Bearer authorization="{origin}/{TENANT}", resource="{resource}""#);
        let body = error("Unauthorized", denied.to_string());
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)], body).into_response();
    }
    if !query.contains_key("api-version") {
        return (StatusCode::BAD_REQUEST, error("BadParameter", "api-version must be specified".into()))
            .into_response();
    }
    let vault = lock(&services.vault);
    let versions = vault.0.get(&name.to_lowercase()).map_or(&[][..], Vec::as_slice);
    let wanted = |stored: &&Version| version.as_ref().is_none_or(|id| id.eq_ignore_ascii_case(&stored.id));
    let Some(found) = versions.iter().rfind(wanted) else {
        let message = format!("A secret with (name/id) {name} was not found in this key vault.");
        return (StatusCode::NOT_FOUND, error("SecretNotFound", message)).into_response();
    };
    let created = found.created.as_second();
    Json(json!({
        "id": format!("{origin}/secrets/{name}/{}", found.id),
        "value": found.value,
        "attributes": { "enabled": true, "created": created, "updated": created },
    }))
    .into_response()
}
