//! Tries what a run would need, with this process's own settings and identity.

mod policies;
mod roles;
mod services;

use std::fmt::Display;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all, ready};
use rollset_adapters::{Arm, Tokens, identity_name};
use rollset_spec::Scope;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use crate::app::App;
use crate::settings::{Settings, variable};

/// Longer than any client takes to give up on a connection.
const TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Checkup)]
pub struct Report {
    pub healthy: bool,
    pub checks: Vec<Check>,
}

impl From<Vec<Check>> for Report {
    fn from(checks: Vec<Check>) -> Self {
        Self { healthy: checks.iter().all(|check| check.finding.outcome != Outcome::Failed), checks }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Check {
    #[serde(rename = "check")]
    pub name: String,
    #[serde(flatten)]
    #[schema(inline)]
    pub finding: Finding,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub outcome: Outcome,
    pub detail: String,
    pub cure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CheckOutcome)]
pub enum Outcome {
    Ok,
    /// The finding may not matter, or the check could not be made.
    Warning,
    Failed,
}

impl Finding {
    pub fn ok(detail: impl Display) -> Self {
        Self { outcome: Outcome::Ok, detail: detail.to_string(), cure: None }
    }

    pub fn warning(detail: impl Display, cure: impl Display) -> Self {
        Self { outcome: Outcome::Warning, ..Self::failed(detail, cure) }
    }

    pub fn failed(detail: impl Display, cure: impl Display) -> Self {
        Self { outcome: Outcome::Failed, detail: detail.to_string(), cure: Some(cure.to_string()) }
    }

    pub fn of(self, name: &str) -> Check {
        Check { name: name.to_owned(), finding: self }
    }
}

/// Checks roles on `scopes`, or on the allowed scopes if none is given. Bad settings or a bad credential end
/// the checks early, so that the cause is not lost among its effects.
pub async fn run_checks(scopes: &[Scope], secrets: &[Url]) -> Vec<Check> {
    let settings = match Settings::read(&variable) {
        Ok(settings) => settings,
        Err(error) => {
            return vec![Finding::failed(error, "correct that variable, or unset it").of("settings")];
        }
    };
    let (name, tokens) =
        match identity_name(&variable).and_then(|name| Ok((name, Tokens::from_env(&variable)?))) {
            Ok(identity) => identity,
            Err(error) => return vec![Finding::failed(error, services::SIGN_IN).of("credential")],
        };
    let arm = Arm::new(settings.arm.clone(), tokens.clone());
    let credential = with_timeout(("credential", services::credential(name, &arm).boxed())).await;
    if credential.finding.outcome == Outcome::Failed {
        return vec![credential];
    }

    let scopes = if scopes.is_empty() { &settings.allowed.scopes() } else { scopes };
    let app = App::open();
    let mut checks = vec![("arm", services::arm(&arm, &settings).boxed())];
    if scopes.is_empty() {
        let cure = "name the groups that hold your sets, with --scope or in ROLLSET_ALLOWED_SCOPES";
        checks.push(("roles", ready(Finding::warning("not checked", cure)).boxed()));
    }
    checks.extend(scopes.iter().map(|scope| ("roles", roles::check(&arm, scope, settings.retry()).boxed())));
    checks.push(("store", services::store(&settings, &tokens, app.as_ref().ok()).boxed()));
    checks.push(("sealing key", services::sealing_key(&settings, app.as_ref()).boxed()));
    if let Some(endpoint) = &settings.service_bus {
        checks.push(("queues", services::queues(endpoint, &settings, &tokens).boxed()));
    }
    checks.extend(secrets.iter().map(|url| ("secret", services::secret(url, &settings, &tokens).boxed())));
    let (found, of_policies) = futures::join!(
        join_all(checks.into_iter().map(with_timeout)),
        policies::check(app.as_ref().ok()).boxed()
    );
    let of_policies = of_policies.into_iter().map(|finding| finding.of("check"));
    std::iter::once(credential).chain(found).chain(of_policies).collect()
}

async fn with_timeout((name, finding): (&str, BoxFuture<'_, Finding>)) -> Check {
    let silence = |_| Finding::failed(format!("no answer in {} s", TIMEOUT.as_secs()), services::NETWORK);
    tokio::time::timeout(TIMEOUT, finding).await.unwrap_or_else(silence).of(name)
}
