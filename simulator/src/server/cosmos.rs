//! Microsoft's in-memory Cosmos DB emulator, served so that several processes can share it.

use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::http::uri::PathAndQuery;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use azure_data_cosmos_driver::in_memory_emulator::{
    ConsistencyLevel, InMemoryEmulatorHttpClient, VirtualAccountConfig, VirtualRegion,
};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{AnyError, Services, Shared, header_text};
use crate::{Audience, lock};

#[derive(Debug)]
pub(super) struct Cosmos {
    emulator: InMemoryEmulatorHttpClient,
    pub endpoint: String,
    pub traffic: Mutex<Vec<u8>>,
}

impl Cosmos {
    pub fn provision(endpoint: &str) -> Result<Self, AnyError> {
        let account = VirtualAccountConfig::new(vec![VirtualRegion::new("West Europe", endpoint.parse()?)])?;
        let emulator =
            InMemoryEmulatorHttpClient::try_new(account.with_consistency(ConsistencyLevel::Strong))?;
        emulator.store().create_database("rollset");
        emulator.store().create_container("rollset", "targets", "/target".into());
        Ok(Self { emulator, endpoint: endpoint.to_owned(), traffic: Mutex::default() })
    }

    fn record(&self, parts: &Parts, body: &[u8]) {
        let mut traffic = lock(&self.traffic);
        traffic.extend(format!("{} {}\n", parts.method, parts.uri).bytes());
        for (name, value) in &parts.headers {
            traffic.extend([name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\n"].concat());
        }
        traffic.extend(body);
        traffic.push(b'\n');
    }

    async fn execute(&self, parts: &Parts, body: Bytes) -> Result<Response, AnyError> {
        let url =
            format!("{}{}", self.endpoint, parts.uri.path_and_query().map_or("/", PathAndQuery::as_str));
        let mut request = azure_core::http::Request::new(url.parse()?, parts.method.as_str().parse()?);
        for (name, value) in &parts.headers {
            request.insert_header(name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned());
        }
        request.set_body(body);
        let response = self.emulator.execute_request(&request).await?.try_into_raw_response().await?;
        let (status, headers, body) = response.deconstruct();
        let head = Response::builder().status(u16::from(status));
        let head =
            headers.iter().fold(head, |head, (name, value)| head.header(name.as_str(), value.as_str()));
        Ok(head.body(Body::from(Bytes::from(body)))?)
    }
}

pub(super) fn routes() -> Router<Arc<Services>> {
    // The emulator enforces Cosmos DB's own size limits.
    Router::new().fallback(handle).layer(DefaultBodyLimit::disable())
}

async fn handle(State(services): Shared, parts: Parts, body: Bytes) -> Response {
    let refuse = |status, code: &str, message: String| {
        (status, Json(json!({ "code": code, "message": message }))).into_response()
    };
    services.cosmos.record(&parts, &body);
    let authorization = header_text(&parts.headers, "authorization").unwrap_or_default();
    let authorization = percent_decode_str(authorization).decode_utf8_lossy();
    let token = authorization.strip_prefix("type=aad&ver=1.0&sig=");
    if let Err(denied) = services.check_token(Audience::Cosmos, token) {
        return refuse(StatusCode::UNAUTHORIZED, "Unauthorized", denied.to_string());
    }
    // In a task of its own, so that a client's death cannot cancel a batch halfway.
    match tokio::spawn(async move { services.cosmos.execute(&parts, body).await }).await {
        Ok(Ok(response)) => response,
        Ok(Err(error)) => refuse(StatusCode::BAD_REQUEST, "BadRequest", error.to_string()),
        Err(panic) => refuse(StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError", panic.to_string()),
    }
}
