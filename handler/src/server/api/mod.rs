//! The HTTP API.
//!
//! Every call goes through [`Api::answer`], which knows its caller and checks the route's role before anything
//! else is read. So no route can be added without one.

mod audit_limit;
mod call;
mod listing_cache;
mod openapi;
mod paging;
mod reads;
mod writes;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use jiff::Timestamp;
use rollset_compute::TargetSummary;
use rollset_spec::Control;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use self::audit_limit::AuditLimit;
use self::call::Call;
use self::listing_cache::ListingCache;
use super::auth::{Auth, Caller, Role, check_site};
use super::headers::single_header;
use crate::app::App;
use crate::backend::Found;
use crate::doctor::{self, Report};
use crate::wire::{Kind, Problem, ROOT};

/// Each lists the instances of several sets at once, out of the allowance that the rolls need.
const CONCURRENT_AZURE_READS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Me,
    OpenApi,
    Doctor,
    Fleet,
    Sets,
    Campaigns,
    Status,
    Instances,
    History,
    Drift,
    LiveSets,
    Export,
    Submit,
    Plan,
    StartCampaign,
    PlanCampaign,
    Steer(Control),
}

/// With the query parameters that each takes.
const ROUTES: [(Method, &str, Route, &[&str]); 21] = [
    (Method::GET, "me", Route::Me, &[]),
    (Method::GET, "openapi.json", Route::OpenApi, &[]),
    (Method::GET, "doctor", Route::Doctor, &[]),
    (Method::GET, "fleet", Route::Fleet, &["limit", "after"]),
    (Method::GET, "sets", Route::Sets, &["limit", "after"]),
    (Method::GET, "campaigns", Route::Campaigns, &["limit", "after"]),
    (Method::GET, "status", Route::Status, &["target", "run_id"]),
    (Method::GET, "instances", Route::Instances, &["target"]),
    (Method::GET, "history", Route::History, &["target", "run_id", "order", "limit", "after"]),
    (Method::GET, "drift", Route::Drift, &["target", "limit", "after"]),
    (Method::GET, "live-sets", Route::LiveSets, &["scope", "limit", "after"]),
    (Method::GET, "export", Route::Export, &["target"]),
    (Method::POST, "requests", Route::Submit, &[]),
    (Method::POST, "plan", Route::Plan, &[]),
    (Method::POST, "campaigns", Route::StartCampaign, &[]),
    (Method::POST, "campaigns/plan", Route::PlanCampaign, &[]),
    (Method::POST, "controls/pause", Route::Steer(Control::Pause), &[]),
    (Method::POST, "controls/resume", Route::Steer(Control::Resume), &[]),
    (Method::POST, "controls/approve", Route::Steer(Control::Approve), &[]),
    (Method::POST, "controls/cancel", Route::Steer(Control::Cancel), &[]),
    (Method::POST, "controls/rollback", Route::Steer(Control::Rollback), &[]),
];

impl Route {
    /// The caller needs one of these. Where there are two, each request in the body then needs its own.
    fn roles(self) -> &'static [Role] {
        use Route::{
            Campaigns, Doctor, Drift, Export, Fleet, History, Instances, LiveSets, Me, OpenApi, Sets, Status,
        };
        match self {
            Me | OpenApi | Doctor | Fleet | Sets | Campaigns | Status | Instances | History | Drift
            | LiveSets | Export => &[Role::Reader],
            Self::Submit | Self::Plan => &[Role::Operator, Role::Approver],
            Self::Steer(Control::Approve) => &[Role::Approver],
            Self::Steer(_) | Self::StartCampaign | Self::PlanCampaign => &[Role::Operator],
        }
    }

    fn find(method: &Method, path: &str) -> Result<(Self, &'static [&'static str]), Problem> {
        let here: Vec<_> =
            ROUTES.into_iter().filter(|route| path.strip_prefix(ROOT) == Some(route.1)).collect();
        let allow = here.iter().map(|route| route.0.as_str()).collect::<Vec<_>>().join(", ");
        match here.iter().find(|route| route.0 == method) {
            Some(&(_, _, route, parameters)) => Ok((route, parameters)),
            None if here.is_empty() => Err(no_route()),
            None => Err(Problem::new(Kind::WrongMethod, format!("use {allow}")).with("allow", allow)),
        }
    }
}

pub fn no_route() -> Problem {
    Problem::new(Kind::NoRoute, format!("{ROOT}openapi.json lists the routes"))
}

struct Api {
    app: Arc<App>,
    auth: Auth,
    listings: ListingCache,
    audit_limit: AuditLimit,
    /// The last reading of the whole fleet, which pages share.
    fleet: Mutex<Option<(Instant, Found<TargetSummary>)>>,
    /// Turns at the routes that read Azure for a `Reader`.
    azure_reads: Semaphore,
}

pub fn router(app: Arc<App>, auth: Auth) -> Router {
    let serve = async |State(api): State<Arc<Api>>, request: Request| {
        let headers = [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        (headers, api.answer(request).await).into_response()
    };
    let listings = ListingCache::new(app.settings.poll);
    let api = Api {
        app,
        auth,
        listings,
        audit_limit: AuditLimit::default(),
        fleet: Mutex::default(),
        azure_reads: Semaphore::new(CONCURRENT_AZURE_READS),
    };
    Router::new().route(&format!("{ROOT}{{*route}}"), any(serve)).with_state(Arc::new(api))
}

impl Api {
    async fn answer(&self, request: Request) -> Result<Response, Problem> {
        check_site(request.headers())?;
        // Only the log hears of a stranger, who could otherwise fill the store.
        let caller = (self.auth.identify(request.headers()))
            .inspect_err(|problem| tracing::warn!("a call to the API is refused: {}", problem.detail))?;
        let (route, parameters) = Route::find(request.method(), request.uri().path())?;
        let line = format!("{} {}", request.method(), request.uri().path());
        let size = single_header(request.headers(), header::CONTENT_LENGTH.as_str())
            .and_then(|size| size.parse().ok());

        let answer = async {
            caller.needs_one_of(route.roles())?;
            let call = Call::read(request, parameters, &caller).await?;
            Box::pin(self.dispatch(route, &call)).await
        };
        let answer = answer.await;
        if let Err(problem) = &answer {
            self.record(problem, &caller, &line, size.unwrap_or_default()).await;
        }
        answer
    }

    async fn dispatch(&self, route: Route, call: &Call<'_>) -> Result<Response, Problem> {
        let _turn = matches!(route, Route::Drift | Route::LiveSets | Route::Export | Route::Doctor)
            .then(|| self.azure_reads.try_acquire())
            .transpose()
            .map_err(|_| Problem::new(Kind::Busy, "other callers are reading Azure; ask again shortly"))?;
        match route {
            Route::Me => Ok(self.me(call.caller)),
            Route::OpenApi => openapi::document().map(|document| axum::Json(document).into_response()),
            Route::Doctor => reads::ok(Report::from(doctor::run_checks(&[], &[]).await)),
            Route::Fleet => self.fleet(call).await,
            Route::Sets => self.sets(call).await,
            Route::Campaigns => self.campaigns(call).await,
            Route::Status => self.status(call).await,
            Route::Instances => self.instances(call).await,
            Route::History => self.history(call).await,
            Route::Drift => self.drift(call).await,
            Route::LiveSets => self.live_sets(call).await,
            Route::Export => self.export(call).await,
            Route::Submit => self.submit(call).await,
            Route::Plan => self.plan(call).await,
            Route::StartCampaign => self.start_campaign(call).await,
            Route::PlanCampaign => self.plan_campaign(call).await,
            Route::Steer(control) => self.steer(control, call).await,
        }
    }

    async fn record(&self, problem: &Problem, caller: &Caller, line: &str, size: usize) {
        if matches!(problem.kind, Kind::Failed | Kind::Unavailable) {
            tracing::error!("{line} failed: {}", problem.detail);
        }
        let Some(reason) = &problem.audit_reason else { return };
        let Some(meta) = self.audit_limit.meta(&caller.sender, Timestamp::now()) else {
            return tracing::warn!(actor = ?caller.sender.actor, "{line} is refused, past the rows that one caller gets");
        };
        if let Err(error) =
            self.app.rollset.reject_unreadable(&meta, size, &format!("{line}: {reason}")).await
        {
            tracing::error!("cannot record that {line} was refused: {error}");
        }
    }
}
