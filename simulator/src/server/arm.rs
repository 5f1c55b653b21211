//! Azure Resource Manager over HTTP.

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::uri::PathAndQuery;
use axum::response::{IntoResponse, Response};

use super::listen::{HangUp, Origin};
use super::trap::TrapPoint;
use super::{Services, Shared};
use crate::{CallKind, Reply, Request, lock};

pub(super) async fn handle(
    State(services): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    parts: Parts,
    body: Bytes,
) -> Response {
    let headers = parts.headers.iter();
    let headers =
        headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
    let request = Request {
        method: parts.method.to_string(),
        url: format!("{origin}{}", parts.uri.path_and_query().map_or("/", PathAndQuery::as_str)),
        headers: headers.collect(),
        body: body.into(),
    };
    // In a task of its own, because a request that Azure has received does not die with its sender.
    let reply = tokio::spawn(async move { exchange(&services, &request).await }).await;
    let Ok(Reply::Response(response)) = reply else { return HangUp.into_response() };
    let head = Response::builder().status(response.status);
    let head = response.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
    head.body(Body::from(response.body)).unwrap_or_else(|_| HangUp.into_response())
}

async fn exchange(services: &Services, request: &Request) -> Reply {
    if !passes_traps(services, &[TrapPoint::Arrival(CallKind::of(request))]).await {
        return Reply::Dropped;
    }
    let (reply, points) = services.with_azure(|azure, now| {
        let mut reply = azure.handle(now, request);
        services.clock.skip_wait(&mut reply);
        (reply, azure.calls().last().map(TrapPoint::after).unwrap_or_default())
    });
    if passes_traps(services, &points).await { reply } else { Reply::Dropped }
}

async fn passes_traps(services: &Services, points: &[TrapPoint]) -> bool {
    let armed = lock(&services.traps).offer(points);
    match armed {
        Some(armed) => armed.hold().await,
        None => true,
    }
}
