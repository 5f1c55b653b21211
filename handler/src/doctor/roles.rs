//! The caller's roles, against the actions that the hosted identity is given.

use rollset_adapters::Arm;
use rollset_compute::{ErrorClass, PortError, ReadRetry};
use rollset_spec::Scope;
use serde::Deserialize;

use super::Finding;

const ACTIONS: &str = include_str!("../../../infra/actions.json");

#[derive(Deserialize)]
struct Actions {
    /// The actions that every roll needs.
    roll: Vec<String>,
    /// The actions needed on resources that a set refers to, which may be in another scope.
    #[serde(rename = "use")]
    refer: Vec<String>,
    /// The actions that read health from load balancers and gateways, which may be in another scope too.
    probes: Vec<String>,
    /// The actions that checks and `diagnose` read with.
    observe: Vec<String>,
    /// Run Command's actions, on the instances of Uniform sets and on ordinary VMs.
    commands: Vec<String>,
    delete: Vec<String>,
    groups: Vec<String>,
}

impl Actions {
    fn built_in() -> Self {
        serde_json::from_str(ACTIONS).expect("the built-in actions are well formed")
    }
}

/// The actions that a `command` check needs on instances of this kind, or on any if the kind is not known.
pub fn command_actions(is_uniform: Option<bool>) -> Vec<String> {
    let mut actions = Actions::built_in().commands;
    actions.retain(|action| is_uniform.is_none_or(|it| it == action.contains("/virtualMachineScaleSets/")));
    actions
}

pub async fn check(arm: &Arm, scope: &Scope, retry: ReadRetry) -> Finding {
    let grant = format!(
        "on the group and not the set alone, since polling needs that:\n\
         az role assignment create --assignee ID --role 'Virtual Machine Contributor' --scope '{scope}'\n\
         infra/actions.json has the actions for a narrower role. A new role can take minutes to work"
    );
    let permissions = match retry.read(|| arm.permissions(scope)).await {
        Ok(permissions) => permissions,
        Err(PortError::Azure(error)) if error.class == ErrorClass::Retry => {
            return Finding::failed(format!("{scope}: {error}"), "try again once Azure answers");
        }
        Err(error) => {
            let cure = format!("check that it exists in the identity's tenant, and give a role {grant}");
            return Finding::failed(format!("{scope}: {error}"), cure);
        }
    };
    let actions = Actions::built_in();
    let lacking = |actions: &[String]| -> Vec<_> {
        actions.iter().filter(|action| !permissions.allow(action)).cloned().collect()
    };
    let essential = lacking(&actions.roll);
    let referred = lacking(&actions.refer);
    if !essential.is_empty() {
        let detail = format!("{scope} lacks\n{}", essential.join("\n"));
        return Finding::failed(detail, format!("give a role {grant}"));
    }
    let extras = [
        (&actions.delete, ", delete them"),
        (&actions.groups, ", manage groups of VMs"),
        (&actions.probes, ", ask load balancers"),
        (&actions.observe, ", read what checks and `diagnose` need"),
    ];
    let extras: String =
        extras.iter().filter(|(needs, _)| lacking(needs).is_empty()).map(|it| it.1).collect();
    let may = format!("{scope}: may roll sets{extras}");
    if referred.is_empty() {
        return Finding::ok(may);
    }
    let cure = "if a set refers to such a thing here, add its action to a role";
    Finding::warning(format!("{may}, but lacks\n{}", referred.join("\n")), cure)
}
