//! The kinds of request, and the log of them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::route::Incoming;
use super::standalone::ResourceKind;
use crate::http::Request;

/// The kinds of request that ARM tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    /// `GET` a scale set.
    GetSet,
    /// `PUT` a scale set.
    PutSet,
    /// `PATCH` a scale set.
    PatchSet,
    /// `DELETE` a scale set.
    DeleteSet,
    /// List the subscriptions, which are those that have scale sets.
    ListSubscriptions,
    /// List the scale sets of a group or subscription.
    ListSets,
    /// `GET` a scale set's own instance view.
    GetSetView,
    /// List a scale set's instances.
    ListInstances,
    /// `GET` one instance, or its instance view.
    GetInstance,
    /// List the ordinary VMs of a group or subscription.
    ListVms,
    /// `GET` an ordinary VM, or its instance view.
    GetVm,
    /// `POST manualupgrade`.
    ManualUpgrade,
    /// `POST reimage`, on a set or on one of its instances.
    Reimage,
    /// `POST reimageall`, on a set or on one of its instances.
    ReimageAll,
    /// `POST reimage` on an ordinary VM.
    ReimageVm,
    /// `POST delete`, which deletes some of a set's instances.
    DeleteInstances,
    /// List autoscale settings.
    ListAutoscaleSettings,
    /// `GET rollingUpgrades/latest`.
    GetRollingUpgrade,
    /// `POST rollingUpgrades/cancel`.
    CancelRollingUpgrade,
    /// `POST osRollingUpgrade`.
    StartOsUpgrade,
    /// List the versions of a marketplace or gallery image.
    ListImageVersions,
    /// `GET` one version of a gallery image.
    GetImageVersion,
    /// `GET` an operation, in either polling style.
    Poll,
    /// Anything that the simulator does not serve.
    Unknown,
    /// `GET` a resource group.
    GetGroup,
    /// `GET` a standalone resource other than a VM: see [`ResourceKind::get`].
    Get(ResourceKind),
    /// List standalone resources other than VMs: see [`ResourceKind::list`].
    List(ResourceKind),
    /// `PUT` a standalone resource.
    Put(ResourceKind),
    /// `PATCH` a standalone resource.
    Patch(ResourceKind),
    /// `DELETE` a standalone resource.
    Delete(ResourceKind),
    /// `POST deallocate` or `powerOff` on a standalone VM.
    StopVm,
    /// `POST start` on a standalone VM.
    StartVm,
    /// List the NICs of a Uniform set or of one of its instances, or `GET` one of them.
    ListSetNics,
    /// `GET` a load balancer.
    GetLoadBalancer,
    /// `GET` a load balancer's backend pool.
    GetBackendPool,
    /// `POST health` on a load balancing rule.
    RuleHealth,
    /// `GET` an Application Gateway.
    GetGateway,
    /// `POST backendhealth` on an Application Gateway.
    BackendHealth,
    /// `GET` a resource's metrics from Azure Monitor.
    GetMetrics,
    /// `GET` an alert rule.
    GetAlertRule,
    /// List alerts.
    ListAlerts,
    /// List what the caller may do.
    ListPermissions,
    /// `PUT` or `PATCH` a managed Run Command.
    PutRunCommand,
    /// `GET` a managed Run Command.
    GetRunCommand,
    /// List the managed Run Commands of an instance or a VM.
    ListRunCommands,
    /// `DELETE` a managed Run Command.
    DeleteRunCommand,
    /// `POST retrieveBootDiagnosticsData`.
    RetrieveBootDiagnostics,
    /// `GET` or `HEAD` a boot diagnostics blob. It does not pass through ARM.
    GetSerialLog,
    /// An instant or range query of the stand-in for Prometheus. It does not pass through ARM.
    QueryPrometheus,
}

impl CallKind {
    /// What `request` asks for.
    pub fn of(request: &Request) -> Self {
        Incoming::parse(request).map_or(Self::Unknown, |incoming| incoming.kind)
    }

    /// Whether calls of this kind need ARM's token, and count against its rate limits.
    pub(super) fn passes_arm(self) -> bool {
        !matches!(self, Self::GetSerialLog | Self::QueryPrometheus)
    }

    /// Whether calls of this kind change anything.
    pub fn is_write(self) -> bool {
        matches!(
            self,
            Self::PutSet
                | Self::PatchSet
                | Self::DeleteSet
                | Self::ManualUpgrade
                | Self::Reimage
                | Self::ReimageAll
                | Self::ReimageVm
                | Self::DeleteInstances
                | Self::CancelRollingUpgrade
                | Self::StartOsUpgrade
                | Self::Put(_)
                | Self::Patch(_)
                | Self::Delete(_)
                | Self::StopVm
                | Self::StartVm
                | Self::PutRunCommand
                | Self::DeleteRunCommand
        )
    }
}

/// One request in the log.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Call {
    /// When the request arrived.
    pub time: Timestamp,
    /// The kind of request.
    pub kind: CallKind,
    /// The HTTP method.
    pub method: String,
    /// The URL's path, without the query.
    pub path: String,
    /// The request's body, secrets included, if it was JSON.
    pub body: Option<Value>,
    /// Its `If-Match` header.
    pub if_match: Option<String>,
    /// Its `If-None-Match` header.
    pub if_none_match: Option<String>,
    /// The status that the caller got; none if the connection was dropped.
    pub status: Option<u16>,
    /// Whether Azure accepted it, whatever the caller got.
    pub accepted: bool,
    /// On a poll that found its operation finished, the kind of call that had started it.
    pub finished: Option<CallKind>,
    /// The [name](crate::Fault::name) of the fault that it met.
    pub fault: Option<&'static str>,
}

impl Call {
    /// The log entry of a request as it arrives, before it has been answered.
    pub(super) fn of(time: Timestamp, request: &Request) -> Self {
        let address = request.url.split('?').next().unwrap_or_default();
        let path = address.match_indices('/').nth(2).map_or("/", |(start, _)| &address[start..]);
        Self {
            time,
            kind: CallKind::Unknown,
            method: request.method.clone(),
            path: path.to_owned(),
            body: serde_json::from_slice(&request.body).ok(),
            if_match: request.header("if-match").map(str::to_owned),
            if_none_match: request.header("if-none-match").map(str::to_owned),
            status: None,
            accepted: false,
            finished: None,
            fault: None,
        }
    }
}

/// A call that can take instances out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Apply the latest model.
    ManualUpgrade,
    /// Replace the OS disk.
    Reimage,
    /// Replace the OS disk and wipe the data disks.
    ReimageAll,
}
