//! The checks that every route makes before its handler runs, and the audit of the calls that are refused.

use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use rollset_compute::RequestMeta;
use rollset_spec::MAX_REQUEST_BYTES;
use utoipa::IntoParams;

use super::{Api, params};
use crate::server::auth::{Caller, Role};
use crate::server::headers::single_header;
use crate::wire::{IDEMPOTENCY_KEY, Kind, Problem};

const MAX_KEY_LENGTH: usize = 128;

/// Describes the header in the OpenAPI document.
#[derive(IntoParams)]
#[into_params(names("Idempotency-Key"), parameter_in = Header)]
#[expect(dead_code, reason = "the guard reads the header")]
pub struct IdempotencyKey(
    /// The `request_id` of any request that names none. With either, a call is safe to repeat.
    #[param(min_length = 1, max_length = 128, nullable = false)]
    Option<String>,
);

/// What one route accepts.
#[derive(Clone)]
pub struct Guard {
    pub(super) api: Arc<Api>,
    pub roles: &'static [Role],
    pub parameters: Vec<String>,
}

/// A call that has passed its guard. Handlers take it as an extension.
#[derive(Clone)]
pub struct Call {
    pub caller: Caller,
    pub meta: RequestMeta,
    pub body: Bytes,
}

pub async fn check(guard: State<Guard>, caller: Extension<Caller>, request: Request, next: Next) -> Response {
    let route = format!("{} {}", request.method(), request.uri().path());
    let size =
        single_header(request.headers(), header::CONTENT_LENGTH.as_str()).and_then(|size| size.parse().ok());
    let response = match guard.admit(&caller, request).await {
        Ok(request) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    if let Some(problem) = response.extensions().get() {
        guard.audit(problem, &caller, &route, size.unwrap_or_default()).await;
    }
    response
}

impl Guard {
    /// The role is checked first, so that nothing is read for a caller who lacks it.
    async fn admit(&self, caller: &Caller, request: Request) -> Result<Request, Problem> {
        caller.needs_one_of(self.roles)?;
        let (mut head, body) = request.into_parts();
        params::check_names(&head.uri, &self.parameters)?;
        let default_id = idempotency_key(&head.headers)?;
        let body = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| {
            let rule = format!("a body has at most {MAX_REQUEST_BYTES} bytes, and must arrive whole");
            Problem::new(Kind::TooLarge, rule)
        })?;
        let meta = RequestMeta { sender: caller.sender.clone(), default_id, sent: None };
        head.extensions.insert(Call { caller: caller.clone(), meta, body });
        Ok(Request::from_parts(head, Body::empty()))
    }

    async fn audit(&self, problem: &Problem, caller: &Caller, route: &str, size: usize) {
        if matches!(problem.kind, Kind::Failed | Kind::Unavailable) {
            tracing::error!("{route} failed: {}", problem.detail);
        }
        let Some(reason) = &problem.audit_reason else { return };
        let Some(meta) = self.api.audit_limit.meta(&caller.sender, Timestamp::now()) else {
            return tracing::warn!(actor = ?caller.sender.actor, "{route} is refused, past the rows that one caller gets");
        };
        let reason = format!("{route}: {reason}");
        if let Err(error) = self.api.app.rollset.reject_unreadable(&meta, size, &reason).await {
            tracing::error!("cannot record that {route} was refused: {error}");
        }
    }
}

fn idempotency_key(headers: &HeaderMap) -> Result<String, Problem> {
    match single_header(headers, IDEMPOTENCY_KEY) {
        None if !headers.contains_key(IDEMPOTENCY_KEY) => Ok(uuid::Uuid::new_v4().to_string()),
        Some(key) if (1..=MAX_KEY_LENGTH).contains(&key.len()) && !key.contains(char::is_control) => {
            Ok(key.to_owned())
        }
        _ => {
            Err(Problem::bad_input(format!("Idempotency-Key: give one, of 1 to {MAX_KEY_LENGTH} characters")))
        }
    }
}
