//! What a client consults to judge a release: load balancers, metrics, alerts, scripts and serial logs.
//!
//! Nothing here is sampled on a timer. Each guest has a [history](history), and every reading is worked out
//! from it when it is asked for. Noise and names come from hashes of the seed, so that looking changes nothing.

mod alerts;
mod app_gateway;
mod balancer;
mod command;
mod execution;
mod history;
mod intervention;
mod machine;
mod metric_query;
mod metrics;
mod nic;
mod permissions;
mod prometheus;
mod route;
mod serial;
mod truth;
mod workload;

use std::collections::BTreeMap;

use self::alerts::Alerts;
use self::command::Commands;
pub(super) use self::execution::Step;
pub(super) use self::history::{Activity, Guests, Identity, State};
pub use self::intervention::{
    AdminState, AlertRule, AppendSerialLog, ApplicationGateway, BalancingRule, CustomMetrics, Degrade,
    LoadBalancer, Metric, Script, SetAdminState, SilenceMetrics,
};
pub(super) use self::machine::Machine;
pub(super) use self::nic::address;
pub(super) use self::route::CheckRoute;
pub use self::truth::{CheckTruth, Execution, GuestTruth};
use self::workload::Selector;
use super::error::ArmError;
use super::route::Incoming;
use super::{Azure, ServeResult};

/// What interventions have declared, and what clients have left behind. ARM ids in keys are in lower case.
#[derive(Debug, Default)]
pub(super) struct Checks {
    balancers: BTreeMap<String, LoadBalancer>,
    /// By pool and `vmId`.
    admin_states: BTreeMap<(String, String), AdminState>,
    gateways: BTreeMap<String, ApplicationGateway>,
    /// By resource and name.
    constants: BTreeMap<(String, String), metrics::Constant>,
    alerts: Alerts,
    /// The actions that callers are told they have, unless that is all.
    actions: Option<Vec<String>>,
    commands: Commands,
    appended_logs: Vec<(Selector, String)>,
    pub leaked_tokens: u32,
}

impl Azure {
    pub(super) fn serve_check(&mut self, incoming: &Incoming, route: &CheckRoute) -> ServeResult {
        match route {
            CheckRoute::Nics { set, instance } => self.list_nics(incoming, set, instance.as_deref()),
            CheckRoute::Nic { set, instance, name } => self.get_uniform_nic(set, instance, name),
            CheckRoute::Balancer(id) => self.get_balancer(id),
            CheckRoute::Pool(id, name) => self.get_pool(id, name),
            CheckRoute::RuleHealth(id, rule) => self.rule_health(incoming, id, rule),
            CheckRoute::Gateway(id) => self.get_gateway(id),
            CheckRoute::BackendHealth(id) => self.backend_health(incoming, id),
            CheckRoute::Metrics(id) => self.metrics(incoming, id),
            CheckRoute::AlertRule(id) => self.checks.alerts.get_rule(id),
            CheckRoute::Alerts(scope) => self.checks.alerts.list(incoming, scope, &mut self.world),
            CheckRoute::Permissions => Ok(self.list_permissions()),
            CheckRoute::Commands(id) => self.list_commands(incoming, id),
            CheckRoute::Command(id, name, verb) => self.serve_command(incoming, id, name, *verb),
            CheckRoute::BootDiagnostics(id) => self.boot_diagnostics(incoming, id),
            CheckRoute::Blob { vm_id, name } => Ok(self.blob(incoming, vm_id, name).into()),
            CheckRoute::Prometheus(form) => Ok(prometheus::answer(incoming, *form, &self.world).into()),
        }
    }

    /// To be called after anything that can have started, stopped, reimaged or deleted a guest.
    pub(super) fn follow_guests(&mut self) {
        for vm_id in self.world.guests.take_changed() {
            self.checks.commands.follow(&vm_id, &mut self.world);
        }
    }

    pub(super) fn step_command(&mut self, vm_id: &str, name: &str, serial: u64, step: Step) {
        self.checks.commands.step(vm_id, name, serial, step, &mut self.world);
    }
}

/// The end of an ARM id.
fn name_of(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

/// The resource group in an ARM id.
fn group_of(id: &str) -> &str {
    id.split('/').nth(4).unwrap_or_default()
}

/// The provider and type in the ARM id of a top-level resource.
fn type_of(id: &str) -> String {
    id.split('/').skip(6).take(2).collect::<Vec<_>>().join("/")
}

fn not_found(id: &str) -> ArmError {
    ArmError::no_resource(&type_of(id), group_of(id), name_of(id))
}
