//! What the checks in each stored policy need. No webhook is posted, and no script is run.

use std::time::Duration;

use rollset_compute::CheckAccess;
use rollset_spec::{CheckKind, Scope};

use super::{Finding, roles};
use crate::app::App;

/// Each set costs a listing, so this is longer than other checks get. App Service ends a call at 230 s.
const TIMEOUT: Duration = Duration::from_mins(3);

/// A finding for each check. `app` is absent if the store cannot be opened, which has a finding of its own.
pub async fn check(app: Option<&App>) -> Vec<Finding> {
    let Some(app) = app else { return Vec::new() };
    tokio::time::timeout(TIMEOUT, try_all(app)).await.unwrap_or_else(|_| {
        let detail = format!("the policies' checks were not all tried in {} s", TIMEOUT.as_secs());
        vec![Finding::warning(detail, "see that this machine reaches each check's URL")]
    })
}

async fn try_all(app: &App) -> Vec<Finding> {
    let tried = match Box::pin(app.rollset.try_checks()).await {
        Ok(tried) => tried,
        Err(error) => return vec![Finding::warning(format!("not tried: {error}"), "mend the store first")],
    };
    let mut findings = Vec::new();
    for access in &tried {
        let CheckAccess { target, check, outcome, .. } = access;
        let mut finding = match outcome {
            Ok(found) if matches!(check.kind, CheckKind::Command(_)) => {
                command_role(app, access, found).await
            }
            Ok(found) => Finding::ok(found),
            Err(why) => Finding::failed(why, cure(&check.kind)),
        };
        finding.detail = format!("{}, {}: {}", target.short_name(), check.name, finding.detail);
        findings.push(finding);
    }
    findings
}

fn cure(kind: &CheckKind) -> String {
    let own = match kind {
        CheckKind::Alerts(_) | CheckKind::Metric(_) => {
            "check its names and ids, and give a role with the `observe` actions of infra/actions.json. A new \
             instance has no data for some minutes"
        }
        CheckKind::Http(_) | CheckKind::Prometheus(_) => {
            "check its keys, and that this machine reaches its URL and may read its secrets"
        }
        _ => "check that this identity may read its secrets",
    };
    format!("change any setting that is named above; or else {own}. See docs/checks.md#permissions")
}

/// A script cannot be tried without running it, so the role is read instead.
async fn command_role(app: &App, access: &CheckAccess, found: &str) -> Finding {
    let CheckAccess { target, is_uniform, .. } = access;
    let group =
        format!("/subscriptions/{}/resourceGroups/{}", target.subscription(), target.resource_group());
    let unread = |why: String| {
        let cure = format!("let the identity read its own permissions on {group}");
        Finding::warning(format!("{found}; its role could not be read: {why}"), cure)
    };
    let scope: Scope = match group.parse() {
        Ok(scope) => scope,
        Err(rule) => return unread(format!("{rule}")),
    };
    let permissions = match app.settings.retry().read(|| app.arm.permissions(&scope)).await {
        Ok(permissions) => permissions,
        Err(error) => return unread(error.to_string()),
    };
    let mut lacking = roles::command_actions(*is_uniform);
    lacking.retain(|action| !permissions.allow(action));
    if lacking.is_empty() {
        return Finding::ok(format!("{found}; the role has Run Command's actions"));
    }
    let detail = format!("{scope} lacks\n{}", lacking.join("\n"));
    let cure = "add the group to the deployment's `commandScopes`, or give a role with these actions. They run \
                scripts as root; see docs/checks.md#permissions";
    // With no instance to go by, the set may need only some of them.
    if is_uniform.is_some() { Finding::failed(detail, cure) } else { Finding::warning(detail, cure) }
}
