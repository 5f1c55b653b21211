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

pub use self::auth::Gate;
use crate::app::App;

pub fn router(app: Arc<App>, gate: Gate) -> Router {
    let web = (api::router(Arc::clone(&app), gate.clone()).merge(page::router()))
        .fallback(async || api::no_route())
        .layer(from_fn_with_state(gate.clone(), from_own_origin));
    let triggers = functions::router(app, web.clone()).route_layer(from_fn_with_state(gate, from_the_host));
    triggers.fallback_service(web).layer(from_fn(name_the_host))
}

/// HTTP/2 puts the host's name in the URI, where the checks do not look.
async fn name_the_host(mut request: Request, next: Next) -> Response {
    if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().entry(header::HOST).or_insert(host);
    }
    next.run(request).await
}

async fn from_own_origin(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    match gate.check_origin(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    }
}

async fn from_the_host(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    if gate.admits_invocation(request.headers()) {
        return next.run(request).await;
    }
    let words =
        "these routes are for the Functions host; with no host, they need the token that `serve` printed\n";
    (StatusCode::FORBIDDEN, words).into_response()
}
