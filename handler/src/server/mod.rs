//! Everything that `serve` answers, in two halves that no call can cross between.
//!
//! The *web* is the page and the API, for people and programs. The *triggers* are for the Functions host. An
//! HTTP caller's request reaches the web directly, or wrapped in an invocation of the `api` function, which
//! unwraps it into the web alone. So no path, however it is spelt, leads to a trigger.

mod api;
mod auth;
mod functions;
mod headers;
mod page;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};

pub use self::auth::Auth;
use crate::app::App;

pub fn router(app: Arc<App>, auth: Auth) -> Router {
    let web = (api::router(Arc::clone(&app), auth.clone()).merge(page::router()))
        .fallback(async || api::no_route())
        .layer(from_fn_with_state(auth.clone(), require_own_origin));
    let triggers =
        functions::router(app, web.clone()).route_layer(from_fn_with_state(auth, require_functions_host));
    triggers.fallback_service(web).layer(from_fn(copy_authority_to_host))
}

/// HTTP/2 puts the host's name in the URI, where the checks do not look.
async fn copy_authority_to_host(mut request: Request, next: Next) -> Response {
    if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().entry(header::HOST).or_insert(host);
    }
    next.run(request).await
}

async fn require_own_origin(State(auth): State<Auth>, request: Request, next: Next) -> Response {
    match auth.check_origin(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    }
}

async fn require_functions_host(State(auth): State<Auth>, request: Request, next: Next) -> Response {
    if auth.may_invoke_trigger(request.headers()) {
        return next.run(request).await;
    }
    let message =
        "these routes are for the Functions host; with no host, they need the token that `serve` printed\n";
    (StatusCode::FORBIDDEN, message).into_response()
}
