//! The HTTP server of `serve`, which has two separate groups of routes.
//!
//! The *web* routes are the page and the API. The *trigger* routes are for the Functions host. An HTTP
//! request reaches the web routes directly, or wrapped in an invocation of the `api` function, which passes
//! it to the web routes alone. So no path, however it is spelt, takes an HTTP caller to a trigger.

mod api;
mod auth;
mod connections;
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
pub use self::connections::serve;
use crate::app::App;
use crate::wire::Problem;

pub fn router(app: Arc<App>, auth: Auth) -> Router {
    let web = page::router()
        .fallback_service(api::on_first_use(Arc::clone(&app), auth.clone()))
        .layer(from_fn_with_state(auth.clone(), require_own_origin));
    let triggers =
        functions::router(app, web.clone()).route_layer(from_fn_with_state(auth, require_functions_host));
    triggers.fallback_service(web).layer(from_fn(copy_authority_to_host))
}

/// HTTP/2 puts the host's name in the URI, and the origin checks read only the `Host` header.
async fn copy_authority_to_host(mut request: Request, next: Next) -> Response {
    if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().entry(header::HOST).or_insert(host);
    }
    next.run(request).await
}

async fn require_own_origin(auth: State<Auth>, request: Request, next: Next) -> Result<Response, Problem> {
    auth.check_origin(request.headers())?;
    Ok(next.run(request).await)
}

async fn require_functions_host(State(auth): State<Auth>, request: Request, next: Next) -> Response {
    if auth.may_invoke_trigger(request.headers()) {
        return next.run(request).await;
    }
    let message =
        "these routes are for the Functions host; with no host, they need the token that `serve` printed\n";
    (StatusCode::FORBIDDEN, message).into_response()
}
