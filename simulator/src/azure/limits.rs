//! Azure's published rate limits: token buckets, and the headers that report them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Azure;
use super::call::CallKind;
use super::fault::{ThrottleShape, too_many_requests};
use super::id::SetKey;
use super::instance::Power;
use super::route::{Incoming, Route, SetRoute};
use super::standalone::ResourceKind::{self, AvailabilitySet};
use super::world::World;
use crate::http::Response;
use crate::settings::RateLimits;
use crate::time;

/// One kind of bucket.
#[derive(Clone, Copy, Debug)]
struct Policy {
    name: &'static str,
    capacity: u32,
    /// Tokens added at the end of each period.
    refill: u32,
    period: Duration,
}

const fn arm(name: &'static str, capacity: u32, refill: u32) -> Policy {
    Policy { name, capacity, refill, period: Duration::from_secs(1) }
}

/// Each of Compute's buckets holds three minutes' refill.
const fn compute(name: &'static str, refill: u32) -> Policy {
    Policy { name, capacity: 3 * refill, refill, period: Duration::from_mins(1) }
}

/// Galleries and Storage still count in windows, each of which starts full.
const fn window(name: &'static str, capacity: u32, minutes: u64) -> Policy {
    Policy { name, capacity, refill: capacity, period: Duration::from_mins(minutes) }
}

impl Policy {
    /// Compute ends the name of each bucket that belongs to one resource in this way.
    fn is_of_subscription(&self) -> bool {
        !self.name.ends_with("Resource")
    }
}

/// All principals together may use this many times what one may.
const GLOBAL_FACTOR: u32 = 15;
const BATCHED: Policy = compute("VMScaleSetBatchedVMRequestsSubscriptionMaximum", 2000);
/// The list of alerts has an allowance of its own, which ARM reports in place of the reads.
const ALERTS: Policy = window("resource-requests", 100, 1);
const VIEWS: Policy = compute("VMScaleSetVMViewsSubscriptionMaximum", 10_000);

/// The resource provider's buckets that lose one token to a call, the subscription's first.
fn policies(incoming: &Incoming) -> Vec<Policy> {
    let pair = |subscription, refill, resource, resource_refill| {
        vec![compute(subscription, refill), compute(resource, resource_refill)]
    };
    let actions = compute("VMScaleSetActionsSubscriptionMaximum", 500);
    let high_cost = compute("HighCostGetVMScaleSetSubscriptionMaximum", 360);
    let vm_reads = compute("LowCostGetSubscriptionMaximum", 8000);
    let vm_puts = compute("PutVMSubscriptionMaximum", 500);
    let vm_deletes = compute("DeleteVMSubscriptionMaximum", 500);
    let deletes_vm = incoming.kind == CallKind::Delete(ResourceKind::Vm)
        || matches!(incoming.route, Route::Power(_, Power::Deallocated));
    match incoming.kind {
        _ if matches!(incoming.route, Route::Set(_, SetRoute::Act(_, Some(_)))) => {
            pair("VMScaleSetVMActionsSubscriptionMaximum", 500, "VMScaleSetVMActionsResource", 4)
        }
        CallKind::PutRunCommand if incoming.is_check_on_instance() => {
            pair("VMScaleSetVMActionsSubscriptionMaximum", 500, "VMScaleSetVMActionsResource", 4)
        }
        CallKind::DeleteRunCommand if incoming.is_check_on_instance() => {
            pair("DeleteVMScaleSetVMSubscriptionMaximum", 500, "DeleteVMScaleSetVMResource", 4)
        }
        _ if incoming.is_check_on_instance() => {
            pair("GetVMScaleSetVMSubscriptionMaximum", 2000, "GetVMScaleSetVMResource", 12)
        }
        _ if deletes_vm => vec![vm_deletes, compute("DeleteVMResource", 4)],
        // Recordings show a PUT drawing on the create bucket even when the set exists.
        CallKind::PutSet => pair("CreateVMScaleSetSubscriptionMaximum", 125, "CreateVMScaleSetResource", 4),
        CallKind::DeleteSet => {
            pair("DeleteVMScaleSetSubscriptionMaximum", 175, "DeleteVMScaleSetResource", 4)
        }
        CallKind::PatchSet | CallKind::CancelRollingUpgrade => {
            vec![actions, compute("VMScaleSetActionsResource", 4)]
        }
        CallKind::ManualUpgrade
        | CallKind::Reimage
        | CallKind::ReimageAll
        | CallKind::DeleteInstances
        | CallKind::StartOsUpgrade => {
            vec![actions]
        }
        CallKind::GetSet | CallKind::GetRollingUpgrade => {
            pair("GetVMScaleSetSubscriptionMaximum", 800, "GetVMScaleSetResource", 12)
        }
        CallKind::ListSets => vec![high_cost],
        CallKind::GetSetView | CallKind::ListInstances => {
            vec![high_cost, compute("HighCostGetVMScaleSetResource", 10)]
        }
        CallKind::GetInstance => {
            pair("GetVMScaleSetVMSubscriptionMaximum", 2000, "GetVMScaleSetVMResource", 12)
        }
        CallKind::ListVms => vec![compute("HighCostGetSubscriptionMaximum", 300)],
        CallKind::GetVm
        | CallKind::GetRunCommand
        | CallKind::ListRunCommands
        | CallKind::RetrieveBootDiagnostics => vec![vm_reads, compute("LowCostGetResource", 12)],
        CallKind::Put(ResourceKind::Vm) => vec![vm_puts, compute("PutVMResource", 4)],
        CallKind::Put(AvailabilitySet) | CallKind::Patch(AvailabilitySet) => vec![vm_puts],
        CallKind::Delete(AvailabilitySet) => vec![vm_deletes],
        CallKind::Get(AvailabilitySet) | CallKind::List(AvailabilitySet) => vec![vm_reads],
        CallKind::PutRunCommand
        | CallKind::DeleteRunCommand
        | CallKind::ReimageVm
        | CallKind::StopVm
        | CallKind::StartVm
        | CallKind::Patch(ResourceKind::Vm) => {
            pair("UpdateVMSubscriptionMaximum", 500, "UpdateVMResource", 4)
        }
        CallKind::Poll if !incoming.url.path().to_lowercase().contains("/microsoft.compute/") => Vec::new(),
        CallKind::Poll => pair("GetOperationSubscriptionMaximum", 5000, "GetOperationResource", 15),
        // Both of a gallery's windows are the subscription's.
        CallKind::GetImageVersion => vec![
            window("GetGalleryImageVersion3Min", 2000, 3),
            window("GetGalleryImageVersion30Min", 10_000, 30),
        ],
        CallKind::ListImageVersions if matches!(incoming.route, Route::Gallery(..)) => vec![
            window("ListGalleryImageVersionsInGalleryImage3Min", 1500, 3),
            window("ListGalleryImageVersionsInGalleryImage30Min", 10_000, 30),
        ],
        CallKind::List(ResourceKind::StorageAccount) => vec![window("StorageAccountLists", 100, 5)],
        CallKind::Get(ResourceKind::StorageAccount) => vec![window("StorageAccountReads", 800, 5)],
        CallKind::ListImageVersions
        | CallKind::Unknown
        | CallKind::GetGroup
        | CallKind::ListSubscriptions
        | CallKind::ListAutoscaleSettings
        | CallKind::ListSetNics
        | CallKind::GetLoadBalancer
        | CallKind::GetBackendPool
        | CallKind::RuleHealth
        | CallKind::GetGateway
        | CallKind::BackendHealth
        | CallKind::GetMetrics
        | CallKind::GetAlertRule
        | CallKind::ListAlerts
        | CallKind::ListPermissions
        | CallKind::GetSerialLog
        | CallKind::QueryPrometheus
        | CallKind::Get(_)
        | CallKind::List(_)
        | CallKind::Put(_)
        | CallKind::Patch(_)
        | CallKind::Delete(_) => Vec::new(),
    }
}

impl Incoming {
    fn is_check_on_instance(&self) -> bool {
        matches!(&self.route, Route::Check(route) if route.is_on_instance())
    }
}

/// The buckets that one call draws on, each with its owner.
pub(crate) struct Charges {
    arm: (Policy, String),
    by_call: Vec<(Policy, String)>,
    by_instance: Option<(Policy, String)>,
    is_write: bool,
}

impl Azure {
    pub(super) fn charges(&self, incoming: &Incoming) -> Charges {
        let subscription = incoming.subscription.to_lowercase();
        let (resource, set) = match &incoming.route {
            Route::Set(
                id,
                SetRoute::Instance(vm) | SetRoute::InstanceView(vm) | SetRoute::Act(_, Some(vm)),
            ) => (format!("{id}/{vm}"), self.sets.get(&id.key())),
            Route::Set(id, _) => (id.to_string(), self.sets.get(&id.key())),
            Route::Vm(id, _) => (format!("{subscription}/{}", id.name), None),
            Route::Poll(operation) => (format!("{subscription}/{operation}"), None),
            Route::Resource(id, _) | Route::Power(id, _) | Route::Rule(id, ..) => (id.key(), None),
            Route::Check(route) => {
                let machine = route.machine().unwrap_or_default();
                let set = SetKey::new(&machine.split('/').take(9).collect::<Vec<_>>().join("/"));
                // These calls share their buckets with the other calls on the same instance or VM.
                let name = machine.rsplit('/').next().unwrap_or_default();
                let parent = if route.is_on_instance() { set.as_str() } else { &subscription };
                (format!("{parent}/{name}"), self.sets.get(&set))
            }
            _ => (String::new(), None),
        };
        // Compute counts by region. Calls that name no existing set share one count.
        let region = format!("{subscription}/{}", set.map_or("", |set| set.model.location()));
        let with_owner = |policy: Policy| {
            (policy, if policy.is_of_subscription() { region.clone() } else { resource.to_lowercase() })
        };
        let by_instance = match incoming.kind {
            CallKind::ListInstances | CallKind::GetInstance => Some(VIEWS),
            kind if kind.is_write() && matches!(incoming.route, Route::Set(..)) => Some(BATCHED),
            kind if kind.is_write() && incoming.is_check_on_instance() => Some(BATCHED),
            _ => None,
        };
        let arm = match incoming.kind {
            CallKind::DeleteSet | CallKind::Delete(_) | CallKind::DeleteRunCommand => arm("deletes", 200, 10),
            CallKind::ListAlerts => ALERTS,
            // ARM counts every POST as a write, even one that changes nothing.
            CallKind::RuleHealth | CallKind::BackendHealth | CallKind::RetrieveBootDiagnostics => {
                arm("writes", 200, 10)
            }
            kind if kind.is_write() => arm("writes", 200, 10),
            _ => arm("reads", 250, 25),
        };
        Charges {
            arm: (arm, subscription),
            by_call: policies(incoming).into_iter().map(with_owner).collect(),
            by_instance: by_instance.map(with_owner),
            is_write: incoming.kind.is_write(),
        }
    }
}

#[derive(Debug)]
struct Bucket {
    level: u32,
    next_refill: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Buckets(BTreeMap<(&'static str, String), Bucket>);

impl Buckets {
    fn refilled(&mut self, (policy, owner): &(Policy, String), world: &World) -> &mut Bucket {
        let period = world.settings.scaled(policy.period);
        let full = || Bucket { level: policy.capacity, next_refill: time::after(world.now, period) };
        let bucket = self.0.entry((policy.name, owner.clone())).or_insert_with(full);
        while bucket.next_refill <= world.now && bucket.level < policy.capacity {
            bucket.level += policy.refill;
            bucket.next_refill = time::after(bucket.next_refill, period);
        }
        if bucket.level >= policy.capacity {
            *bucket = full();
        }
        bucket
    }
}

impl Azure {
    /// The 429 for a call that finds one of its buckets empty.
    pub(super) fn rate_limit(&mut self, charges: &Charges) -> Option<Response> {
        let world = &self.world;
        if world.settings.rate_limits != RateLimits::Enforced {
            return None;
        }
        let of_compute = charges.by_call.iter().chain(&charges.by_instance);
        let (policy, shape, refill_at) = std::iter::once((&charges.arm, ThrottleShape::Arm))
            .chain(of_compute.map(|item| (item, ThrottleShape::Compute)))
            .filter_map(|(item, shape)| {
                let bucket = self.buckets.refilled(item, world);
                (bucket.level == 0).then_some((item.0, shape, bucket.next_refill))
            })
            .max_by_key(|(.., refill_at)| *refill_at)?;
        self.faults.report.rate_limited += 1;
        let response = too_many_requests(shape, time::between(world.now, refill_at));
        Some(match shape {
            ThrottleShape::Arm => response.with_header(&arm_header(policy.name), "0"),
            ThrottleShape::Compute => response.with_header(COMPUTE_HEADER, remaining(policy.name, 0)),
        })
    }

    /// Draws on the call's buckets, and says in `response` what is left.
    pub(super) fn charge(&mut self, charges: &Charges, instances: usize, mut response: Response) -> Response {
        let (world, report) = (&self.world, &mut self.faults.report);
        let instances = u32::try_from(instances).unwrap_or(u32::MAX);
        let mut draw = |item: &(Policy, String), tokens: u32| {
            if world.settings.rate_limits == RateLimits::Full {
                return item.0.capacity.saturating_sub(tokens);
            }
            let bucket = self.buckets.refilled(item, world);
            bucket.level = bucket.level.saturating_sub(tokens);
            let lowest = report.lowest_levels.entry(item.0.name).or_insert(bucket.level);
            *lowest = bucket.level.min(*lowest);
            if item.0.is_of_subscription() {
                report.subscription_capacities.insert(item.0.name, item.0.capacity);
            }
            bucket.level
        };
        let (arm, left) = (charges.arm.0, draw(&charges.arm, 1));
        let mut levels: Vec<_> =
            charges.by_call.iter().map(|item| remaining(item.0.name, draw(item, 1))).collect();
        // Storage does not say what is left.
        levels.retain(|level| !level.contains("StorageAccount"));
        if let Some(item) = &charges.by_instance {
            levels.push(remaining(item.0.name, draw(item, instances)));
            if charges.is_write {
                // A count of queued work, not a budget, although it looks like an empty one.
                levels.push(remaining("VmssQueuedVMOperations", 0));
            }
            response = response.with_header("x-ms-request-charge", instances.to_string());
        }
        let global = (GLOBAL_FACTOR - 1) * arm.capacity + left;
        if !levels.is_empty() {
            response = response.with_header(COMPUTE_HEADER, levels.join(","));
        }
        response = response.with_header(&arm_header(arm.name), left.to_string());
        if arm.name == ALERTS.name {
            return response;
        }
        response.with_header(&arm_header(&format!("global-{}", arm.name)), global.to_string())
    }
}

const COMPUTE_HEADER: &str = "x-ms-ratelimit-remaining-resource";

fn arm_header(bucket: &str) -> String {
    format!("x-ms-ratelimit-remaining-subscription-{bucket}")
}

fn remaining(policy: &str, level: u32) -> String {
    format!("Microsoft.Compute/{policy};{level}")
}
