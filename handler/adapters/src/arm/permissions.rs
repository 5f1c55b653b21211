//! What the caller's Azure RBAC roles allow, as ARM reports it.

use rollset_spec::Scope;
use serde::Deserialize;

use super::{Arm, Result, failure, scope_path};

const AUTHORIZATION_API_VERSION: &str = "2022-04-01";

/// The actions of every role that the caller has at a scope. Deny assignments, conditions and policy are not in it.
#[derive(Debug)]
pub struct Permissions(Vec<Role>);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Role {
    actions: Vec<String>,
    not_actions: Vec<String>,
}

impl Permissions {
    /// Whether any role allows `action`. One role's `notActions` do not restrict another role.
    pub fn allow(&self, action: &str) -> bool {
        let action = action.to_lowercase();
        let covers = |patterns: &[String]| patterns.iter().any(|it| matches(&it.to_lowercase(), &action));
        self.0.iter().any(|role| covers(&role.actions) && !covers(&role.not_actions))
    }
}

/// A `*` stands for anything, slashes included.
fn matches(pattern: &str, action: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == action };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = action.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    })
}

impl Arm {
    /// Checks that a token can be fetched, without calling ARM.
    pub async fn sign_in(&self) -> Result<(), String> {
        self.transport.sign_in().await
    }

    /// What the caller may do in `scope`.
    pub async fn permissions(&self, scope: &Scope) -> Result<Permissions> {
        self.permissions_at(scope_path(scope)).await
    }

    /// The same, at the subscription, group or resource whose id has these segments.
    pub(super) async fn permissions_at<'a>(
        &self,
        scope: impl IntoIterator<Item = &'a str>,
    ) -> Result<Permissions> {
        let path = scope.into_iter().chain(["providers", "Microsoft.Authorization", "permissions"]);
        let roles = self.list(None, self.url_of(path, AUTHORIZATION_API_VERSION)).await?;
        let roles = serde_json::from_value(roles.into());
        roles.map(Permissions).map_err(|_| failure::malformed("a list of permissions cannot be read"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_role_gives_what_it_names_and_does_not_leave_out() {
        let allow =
            |roles| Permissions(serde_json::from_value(roles).unwrap()).allow("Microsoft.Compute/disks/read");
        for pattern in ["*", "*/read", "microsoft.compute/*", "Microsoft.Compute/*/READ", "*.Compute/*/r*d"] {
            assert!(allow(json!([{ "actions": [pattern] }])), "{pattern}");
        }
        for pattern in ["", "*/write", "Microsoft.Compute/disks", "Microsoft.Compute/disks/*/read", "*Net*"] {
            assert!(!allow(json!([{ "actions": [pattern] }])), "{pattern}");
        }
        let all_but = json!({ "actions": ["*"], "notActions": ["Microsoft.Compute/disks/*"] });
        assert!(!allow(json!([all_but])));
        assert!(allow(json!([all_but, { "actions": ["*/read"] }])));
    }
}
