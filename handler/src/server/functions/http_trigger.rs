//! The `api` function: an HTTP caller's request, as the host wraps it.
//!
//! `host.json` asks the host neither to forward nor to proxy, since either would let the caller choose the path
//! that this process is called on. The price is that a reply is text, and is not streamed.

use std::collections::BTreeMap;

use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::wire::{Kind, Problem};

#[derive(Deserialize)]
struct Invocation {
    #[serde(rename = "Data")]
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    request: WrappedRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WrappedRequest {
    url: String,
    method: String,
    #[serde(default)]
    headers: BTreeMap<String, Vec<String>>,
    /// The host leaves the body out unless the caller sent a `Content-Length`.
    #[serde(default)]
    body: Value,
}

/// The invocation succeeds whatever the reply's status is, because the host answers a failed invocation with
/// its own 500.
pub async fn invoke(State(web): State<Router>, body: Result<Bytes, BytesRejection>) -> Response {
    let response = match body.map(|body| serde_json::from_slice::<Invocation>(&body)) {
        Ok(Ok(invocation)) => match invocation.data.request.unwrapped() {
            Ok(request) => web.oneshot(request).await.into_response(),
            Err(problem) => problem.into_response(),
        },
        Ok(Err(_)) => {
            let error = "the body is not an invocation of an HTTP trigger, with Data.request";
            return (StatusCode::BAD_REQUEST, Json(json!({ "error": error }))).into_response();
        }
        Err(_) => Problem::new(Kind::TooLarge, "the call is too large to be read").into_response(),
    };
    Json(json!({ "Outputs": { "response": wrap(response).await } })).into_response()
}

impl WrappedRequest {
    fn unwrapped(self) -> Result<Request, Problem> {
        let bad = |detail: &str| Problem::bad_input(detail);
        let request = Request::builder().method(&*self.method).uri(&self.url).body(Body::empty());
        let mut request = request.map_err(|_| bad("the method or the URL cannot be read"))?;
        for (name, values) in &self.headers {
            let Ok(name) = HeaderName::try_from(name) else { continue };
            for value in values.iter().filter_map(|value| HeaderValue::from_bytes(value.as_bytes()).ok()) {
                request.headers_mut().append(&name, value);
            }
        }
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or_default().to_ascii_lowercase();
        let is_base64 = kind.starts_with("application/octet-stream") || kind.starts_with("multipart/");
        *request.body_mut() = match self.body {
            Value::Null if request.headers().contains_key(header::TRANSFER_ENCODING) => {
                return Err(bad("the Functions host drops a chunked body; send it with a Content-Length"));
            }
            Value::Null => Body::empty(),
            Value::String(text) if is_base64 => {
                BASE64_STANDARD.decode(text).map_err(|_| bad("the body cannot be read"))?.into()
            }
            Value::String(text) => text.into(),
            parsed => parsed.to_string().into(),
        };
        Ok(request)
    }
}

async fn wrap(response: Response) -> Value {
    let (head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    // The host works out the length for itself.
    let headers = head.headers.iter().filter(|(name, _)| *name != header::CONTENT_LENGTH);
    let headers: BTreeMap<_, _> =
        headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))).collect();
    // Some versions of the host require both names for the status.
    let status = head.status.as_u16();
    json!({ "statusCode": status, "status": status, "headers": headers, "body": String::from_utf8_lossy(&body) })
}
