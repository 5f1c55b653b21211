//! The paths of the calls that judge a release.

use super::prometheus::Form;
use crate::azure::call::CallKind;
use crate::azure::standalone::Verb;

/// The first segment of a boot diagnostics blob's path.
pub(super) const BLOBS: &str = "bootdiagnostics";

/// What a path asks for. Each unnamed first field is an ARM id, spelt as the caller spelt it.
#[derive(Debug)]
pub(crate) enum CheckRoute {
    Nics {
        set: String,
        instance: Option<String>,
    },
    Nic {
        set: String,
        instance: String,
        name: String,
    },
    Balancer(String),
    Pool(String, String),
    RuleHealth(String, String),
    Gateway(String),
    BackendHealth(String),
    Metrics(String),
    AlertRule(String),
    /// The alerts about anything within this scope.
    Alerts(String),
    Permissions,
    Commands(String),
    Command(String, String, Verb),
    BootDiagnostics(String),
    Blob {
        vm_id: String,
        name: String,
    },
    Prometheus(Form),
}

impl CheckRoute {
    /// The route of a path, given as it was spelt and in lower case.
    pub fn parse(method: &str, spelt: &[&str], lower: &[&str]) -> Option<Self> {
        // The id of what lies `up` segments above the end of the path.
        let id = |up: usize| format!("/{}", spelt[..spelt.len() - up].join("/"));
        let name = |up: usize| spelt[spelt.len() - 1 - up].to_owned();
        Some(match (method, lower) {
            ("GET" | "POST", ["prometheus", "api", "v1", "query"]) => Self::Prometheus(Form::Instant),
            ("GET" | "POST", ["prometheus", "api", "v1", "query_range"]) => Self::Prometheus(Form::Range),
            ("GET" | "HEAD", [BLOBS, _, _]) => Self::Blob { vm_id: name(1), name: name(0) },
            ("GET", ["subscriptions", _, .., "providers", "microsoft.insights", "metrics"]) => {
                Self::Metrics(id(3))
            }
            ("GET", ["subscriptions", _, .., "providers", "microsoft.alertsmanagement", "alerts"]) => {
                Self::Alerts(id(3))
            }
            ("GET", ["subscriptions", _, .., "providers", "microsoft.authorization", "permissions"]) => {
                Self::Permissions
            }
            (_, ["subscriptions", _, "resourcegroups", _, "providers", provider, kind, _, rest @ ..]) => {
                match (method, provider.strip_prefix("microsoft.")?, *kind, rest) {
                    ("GET", "network", "loadbalancers", []) => Self::Balancer(id(0)),
                    ("GET", "network", "loadbalancers", ["backendaddresspools", _]) => {
                        Self::Pool(id(2), name(0))
                    }
                    ("POST", "network", "loadbalancers", ["loadbalancingrules", _, "health"]) => {
                        Self::RuleHealth(id(3), name(1))
                    }
                    ("GET", "network", "applicationgateways", []) => Self::Gateway(id(0)),
                    ("POST", "network", "applicationgateways", ["backendhealth"]) => {
                        Self::BackendHealth(id(1))
                    }
                    ("GET", "insights", "metricalerts" | "scheduledqueryrules" | "activitylogalerts", []) => {
                        Self::AlertRule(id(0))
                    }
                    ("GET", "compute", SETS, ["networkinterfaces"]) => {
                        Self::Nics { set: id(1), instance: None }
                    }
                    ("GET", "compute", SETS, [VMS, _, "networkinterfaces"]) => {
                        Self::Nics { set: id(3), instance: Some(name(1)) }
                    }
                    ("GET", "compute", SETS, [VMS, _, "networkinterfaces", _]) => {
                        Self::Nic { set: id(4), instance: name(2), name: name(0) }
                    }
                    (_, "compute", SETS, [VMS, _, rest @ ..]) | (_, "compute", VMS, rest) => {
                        match (method, rest) {
                            ("GET", ["runcommands"]) => Self::Commands(id(1)),
                            (_, ["runcommands", _]) => Self::Command(id(2), name(0), method.parse().ok()?),
                            ("POST", ["retrievebootdiagnosticsdata"]) => Self::BootDiagnostics(id(1)),
                            _ => return None,
                        }
                    }
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    pub fn kind(&self) -> CallKind {
        match self {
            Self::Nics { .. } | Self::Nic { .. } => CallKind::ListSetNics,
            Self::Balancer(_) => CallKind::GetLoadBalancer,
            Self::Pool(..) => CallKind::GetBackendPool,
            Self::RuleHealth(..) => CallKind::RuleHealth,
            Self::Gateway(_) => CallKind::GetGateway,
            Self::BackendHealth(_) => CallKind::BackendHealth,
            Self::Metrics(_) => CallKind::GetMetrics,
            Self::AlertRule(_) => CallKind::GetAlertRule,
            Self::Alerts(_) => CallKind::ListAlerts,
            Self::Permissions => CallKind::ListPermissions,
            Self::Commands(_) => CallKind::ListRunCommands,
            Self::Command(_, _, Verb::Get) => CallKind::GetRunCommand,
            Self::Command(_, _, Verb::Put | Verb::Patch) => CallKind::PutRunCommand,
            Self::Command(_, _, Verb::Delete) => CallKind::DeleteRunCommand,
            Self::BootDiagnostics(_) => CallKind::RetrieveBootDiagnostics,
            Self::Blob { .. } => CallKind::GetSerialLog,
            Self::Prometheus(_) => CallKind::QueryPrometheus,
        }
    }

    /// The id of the instance or VM whose rate-limit buckets the call draws on.
    pub fn machine(&self) -> Option<&str> {
        match self {
            Self::Commands(id) | Self::Command(id, ..) | Self::BootDiagnostics(id) => Some(id),
            _ => None,
        }
    }

    /// Whether the path names an instance through its scale set.
    pub fn is_on_instance(&self) -> bool {
        self.machine().and_then(|id| id.split('/').nth(7)).is_some_and(|kind| kind.eq_ignore_ascii_case(SETS))
    }
}

const SETS: &str = "virtualmachinescalesets";
const VMS: &str = "virtualmachines";
