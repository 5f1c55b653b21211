//! The HTTP API.
//!
//! A call passes [`authenticate`], then its route's [`Guard`], and then reaches its handler. A route is added
//! to [`routes`] together with its roles, so none can lack them.

mod audit_limit;
mod bodies;
mod guard;
mod listing_cache;
mod openapi;
mod paging;
mod params;
mod reads;
mod writes;

use std::sync::{Arc, LazyLock};

use axum::extract::{Request, State};
use axum::http::header;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, any};
use axum::{Extension, Json, Router};
use rollset_compute::TargetSummary;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;
use tower::ServiceExt;
use utoipa::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use self::audit_limit::AuditLimit;
use self::guard::Guard;
use self::listing_cache::ListingCache;
use super::auth::Role::{Approver, Operator, Reader};
use super::auth::{Auth, Role, check_site};
use crate::app::App;
use crate::backend::Found;
use crate::wire::{Kind, Problem, ROOT};

/// How many calls may read Azure at once. Each lists several sets' instances, out of the quota that rolls need.
const CONCURRENT_AZURE_READS: usize = 4;

/// A route comes with its own copy of every schema that it uses, so they are made one at a time.
type Route = fn() -> UtoipaMethodRouter<Arc<Api>>;

/// The caller needs one of a route's roles. Where there are two, each request in the body then needs its own.
fn routes() -> Vec<(&'static [Role], Route)> {
    vec![
        (&[Reader], || routes!(reads::me)),
        (&[Reader], || routes!(openapi::document)),
        (&[Reader], || routes!(reads::doctor)),
        (&[Reader], || routes!(reads::fleet)),
        (&[Reader], || routes!(reads::sets)),
        (&[Reader], || routes!(reads::campaigns)),
        (&[Reader], || routes!(reads::status)),
        (&[Reader], || routes!(reads::instances)),
        (&[Reader], || routes!(reads::history)),
        (&[Reader], || routes!(reads::drift)),
        (&[Reader], || routes!(reads::live_sets)),
        (&[Reader], || routes!(reads::inventory)),
        (&[Reader], || routes!(reads::find)),
        (&[Reader], || routes!(reads::image)),
        (&[Reader], || routes!(reads::export)),
        (&[Operator], || routes!(reads::diagnoses)),
        (&[Operator, Approver], || routes!(writes::submit)),
        (&[Operator, Approver], || routes!(writes::plan)),
        (&[Operator], || routes!(writes::start_campaign)),
        (&[Operator], || routes!(writes::plan_campaign)),
        (&[Operator], || routes!(writes::pause)),
        (&[Operator], || routes!(writes::resume)),
        (&[Approver], || routes!(writes::approve)),
        (&[Operator], || routes!(writes::cancel)),
        (&[Operator], || routes!(writes::rollback)),
    ]
}

/// What the handlers share.
struct Api {
    app: Arc<App>,
    auth: Auth,
    listings: ListingCache,
    audit_limit: AuditLimit,
    /// The last reading of the whole fleet, and when it was made.
    fleet: Mutex<Option<(Instant, Found<TargetSummary>)>>,
    azure_reads: Arc<Semaphore>,
}

type ApiState = State<Arc<Api>>;
type Reply<T> = Result<Json<T>, Problem>;

/// Deriving the OpenAPI document takes as long as the rest of a start, and most starts are for a trigger.
pub fn on_first_use(app: Arc<App>, auth: Auth) -> MethodRouter {
    let api = Arc::new(LazyLock::new(move || router(app, auth)));
    any(async move |request: Request| Router::clone(&api).oneshot(request).await)
}

fn router(app: Arc<App>, auth: Auth) -> Router {
    let api = Arc::new(Api {
        listings: ListingCache::new(app.settings.poll),
        app,
        auth,
        audit_limit: AuditLimit::default(),
        fleet: Mutex::default(),
        azure_reads: Arc::new(Semaphore::new(CONCURRENT_AZURE_READS)),
    });
    let mut router = OpenApiRouter::with_openapi(openapi::Document::openapi());
    for (roles, route) in routes() {
        let (schemas, mut paths, handler) = route();
        let guard = Guard { api: Arc::clone(&api), roles, parameters: openapi::query_parameters(&paths) };
        openapi::add_roles_and_errors(&mut paths, roles);
        router =
            router.routes((schemas, paths, handler.route_layer(from_fn_with_state(guard, guard::check))));
    }
    let (mut router, document) = router.split_for_parts();
    for (path, item) in &document.paths.paths {
        let methods = [("GET", &item.get), ("POST", &item.post)].into_iter().filter(|(_, it)| it.is_some());
        let allow = methods.map(|(method, _)| method).collect::<Vec<_>>().join(", ");
        let refuse =
            async move || Problem::new(Kind::WrongMethod, format!("use {allow}")).with("allow", allow);
        // axum would answer HEAD by running the GET handler, which can cost reads of Azure.
        router = router.route(path, any(refuse.clone()).head(refuse));
    }
    router
        .route(&format!("{ROOT}{{*route}}"), any(no_route))
        .route_layer(from_fn_with_state(Arc::clone(&api), authenticate))
        .route_layer(Extension(Arc::new(document)))
        .fallback(no_route)
        .with_state(api)
}

async fn no_route() -> Problem {
    Problem::new(Kind::NoRoute, format!("{ROOT}openapi.json lists the routes"))
}

/// A caller who has not signed in is only logged, since history rows would let anybody fill the store.
async fn authenticate(api: ApiState, mut request: Request, next: Next) -> impl IntoResponse {
    let response = async {
        check_site(request.headers())?;
        let caller = (api.auth.identify(request.headers()))
            .inspect_err(|problem| tracing::warn!("a call to the API is refused: {}", problem.detail))?;
        request.extensions_mut().insert(caller);
        Ok::<_, Problem>(next.run(request).await)
    };
    ([(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], response.await)
}
