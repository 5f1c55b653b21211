//! Azure's published rate limits: token buckets, and the headers that report them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Azure;
use super::call::CallKind;
use super::fault::{FaultReport, ThrottleShape, too_many_requests};
use super::instance::Power;
use super::route::{Incoming, Route, SetRoute};
use super::standalone::ResourceKind;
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

/// Galleries still count in windows, each of which starts full.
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
const VIEWS: Policy = compute("VMScaleSetVMViewsSubscriptionMaximum", 10_000);

/// Compute's buckets for a call: the subscription's, the resource's, and one charged by instance.
fn policies(incoming: &Incoming<'_>) -> [Option<Policy>; 3] {
    let actions = compute("VMScaleSetActionsSubscriptionMaximum", 500);
    let high_cost = compute("HighCostGetVMScaleSetSubscriptionMaximum", 360);
    let high_cost_resource = Some(compute("HighCostGetVMScaleSetResource", 10));
    let pair = |subscription, refill, resource, resource_refill| {
        (compute(subscription, refill), Some(compute(resource, resource_refill)))
    };
    let vm_deletes = pair("DeleteVMSubscriptionMaximum", 500, "DeleteVMResource", 4);
    let on_instance = matches!(incoming.route, Route::Set(_, SetRoute::Act(_, Some(_))));
    let ((subscription, resource), by_instance) = match incoming.kind {
        _ if on_instance => (
            pair("VMScaleSetVMActionsSubscriptionMaximum", 500, "VMScaleSetVMActionsResource", 4),
            Some(BATCHED),
        ),
        // Recordings show a PUT drawing on the create bucket even when the set exists.
        CallKind::PutSet => {
            (pair("CreateVMScaleSetSubscriptionMaximum", 125, "CreateVMScaleSetResource", 4), Some(BATCHED))
        }
        CallKind::DeleteSet => {
            (pair("DeleteVMScaleSetSubscriptionMaximum", 175, "DeleteVMScaleSetResource", 4), Some(BATCHED))
        }
        CallKind::PatchSet | CallKind::CancelRollingUpgrade => {
            ((actions, Some(compute("VMScaleSetActionsResource", 4))), Some(BATCHED))
        }
        CallKind::ManualUpgrade | CallKind::Reimage | CallKind::ReimageAll | CallKind::StartOsUpgrade => {
            ((actions, None), Some(BATCHED))
        }
        CallKind::GetSet | CallKind::GetRollingUpgrade => {
            (pair("GetVMScaleSetSubscriptionMaximum", 800, "GetVMScaleSetResource", 12), None)
        }
        CallKind::ListSets => ((high_cost, None), None),
        CallKind::GetSetView => ((high_cost, high_cost_resource), None),
        CallKind::ListInstances => ((high_cost, high_cost_resource), Some(VIEWS)),
        CallKind::GetInstance => {
            (pair("GetVMScaleSetVMSubscriptionMaximum", 2000, "GetVMScaleSetVMResource", 12), Some(VIEWS))
        }
        CallKind::ListVms => ((compute("HighCostGetSubscriptionMaximum", 300), None), None),
        CallKind::GetVm => (pair("LowCostGetSubscriptionMaximum", 8000, "LowCostGetResource", 12), None),
        CallKind::Put(ResourceKind::Vm) => (pair("PutVMSubscriptionMaximum", 500, "PutVMResource", 4), None),
        CallKind::Delete(ResourceKind::Vm) => (vm_deletes, None),
        CallKind::StopVm if matches!(incoming.route, Route::Power(_, Power::Deallocated)) => {
            (vm_deletes, None)
        }
        CallKind::Put(ResourceKind::AvailabilitySet) | CallKind::Patch(ResourceKind::AvailabilitySet) => {
            ((compute("PutVMSubscriptionMaximum", 500), None), None)
        }
        CallKind::Delete(ResourceKind::AvailabilitySet) => {
            ((compute("DeleteVMSubscriptionMaximum", 500), None), None)
        }
        CallKind::Get(ResourceKind::AvailabilitySet) | CallKind::List(ResourceKind::AvailabilitySet) => {
            ((compute("LowCostGetSubscriptionMaximum", 8000), None), None)
        }
        CallKind::Poll if !incoming.url.path().to_lowercase().contains("/microsoft.compute/") => {
            return [None; 3];
        }
        CallKind::ReimageVm | CallKind::StopVm | CallKind::StartVm | CallKind::Patch(ResourceKind::Vm) => {
            (pair("UpdateVMSubscriptionMaximum", 500, "UpdateVMResource", 4), None)
        }
        CallKind::Poll => (pair("GetOperationSubscriptionMaximum", 5000, "GetOperationResource", 15), None),
        CallKind::GetImageVersion => {
            let long = window("GetGalleryImageVersion30Min", 10_000, 30);
            ((window("GetGalleryImageVersion3Min", 2000, 3), Some(long)), None)
        }
        CallKind::ListImageVersions if matches!(incoming.route, Route::Gallery { .. }) => {
            let long = window("ListGalleryImageVersionsInGalleryImage30Min", 10_000, 30);
            ((window("ListGalleryImageVersionsInGalleryImage3Min", 1500, 3), Some(long)), None)
        }
        CallKind::ListImageVersions
        | CallKind::Unknown
        | CallKind::GetGroup
        | CallKind::Get(_)
        | CallKind::List(_)
        | CallKind::Put(_)
        | CallKind::Patch(_)
        | CallKind::Delete(_) => return [None; 3],
    };
    [Some(subscription), resource, by_instance]
}

/// The buckets that one call draws on, each with its owner.
pub(crate) struct Bill {
    arm: (Policy, String),
    by_call: Vec<(Policy, String)>,
    by_instance: Option<(Policy, String)>,
    is_write: bool,
}

impl Azure {
    pub(super) fn bill(&self, incoming: &Incoming<'_>) -> Bill {
        let subscription = incoming.route.subscription().to_lowercase();
        let (resource, set) = match &incoming.route {
            Route::Set(
                id,
                SetRoute::Instance(vm) | SetRoute::InstanceView(vm) | SetRoute::Act(_, Some(vm)),
            ) => (format!("{id}/{vm}"), self.sets.get(&id.key())),
            Route::Set(id, _) => (id.to_string(), self.sets.get(&id.key())),
            Route::Vm { name, .. } | Route::Poll { operation: name, .. } => {
                (format!("{subscription}/{name}"), None)
            }
            // Both of a gallery's windows are the subscription's.
            Route::Gallery { .. } => (subscription.clone(), None),
            Route::Resource(id, _) | Route::Power(id, _) | Route::Rule { group: id, .. } => (id.key(), None),
            Route::Group(_)
            | Route::ListResources(..)
            | Route::ListSets(_)
            | Route::ListVms(_)
            | Route::ImageVersions { .. } => (String::new(), None),
        };
        // Compute counts by region. Calls that name no existing set share one count.
        let region = format!("{subscription}/{}", set.map_or("", |set| set.model.location()));
        let [of_subscription, of_resource, by_instance] = policies(incoming);
        let by_call =
            [of_subscription.zip(Some(region.clone())), of_resource.zip(Some(resource.to_lowercase()))];
        let arm = match incoming.kind {
            CallKind::DeleteSet | CallKind::Delete(_) => arm("deletes", 200, 10),
            kind if kind.is_write() => arm("writes", 200, 10),
            _ => arm("reads", 250, 25),
        };
        Bill {
            arm: (arm, subscription),
            by_call: by_call.into_iter().flatten().collect(),
            by_instance: by_instance.zip(Some(region)),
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

    /// The 429 for a call that finds one of its buckets empty.
    pub fn refusal(&mut self, bill: &Bill, world: &World, report: &mut FaultReport) -> Option<Response> {
        if world.settings.rate_limits != RateLimits::Enforced {
            return None;
        }
        let of_compute =
            bill.by_call.iter().chain(&bill.by_instance).map(|item| (item, ThrottleShape::Compute));
        let (policy, shape, refill_at) = std::iter::once((&bill.arm, ThrottleShape::Arm))
            .chain(of_compute)
            .filter_map(|(item, shape)| {
                let bucket = self.refilled(item, world);
                (bucket.level == 0).then_some((item.0, shape, bucket.next_refill))
            })
            .max_by_key(|(.., refill_at)| *refill_at)?;
        report.rate_limited += 1;
        let response = too_many_requests(shape, time::between(world.now, refill_at));
        Some(match shape {
            ThrottleShape::Arm => response.with_header(&arm_header(policy.name), "0"),
            ThrottleShape::Compute => response.with_header(COMPUTE_HEADER, remaining(policy.name, 0)),
        })
    }

    /// Draws on the call's buckets, and says in `response` what is left.
    pub fn charge(
        &mut self,
        bill: &Bill,
        instances: usize,
        response: Response,
        world: &World,
        report: &mut FaultReport,
    ) -> Response {
        let instances = u32::try_from(instances).unwrap_or(u32::MAX);
        let mut draw = |item: &(Policy, String), tokens: u32| {
            if world.settings.rate_limits == RateLimits::Full {
                return item.0.capacity.saturating_sub(tokens);
            }
            let bucket = self.refilled(item, world);
            bucket.level = bucket.level.saturating_sub(tokens);
            let lowest = report.lowest_levels.entry(item.0.name).or_insert(bucket.level);
            *lowest = bucket.level.min(*lowest);
            if item.0.is_of_subscription() {
                report.subscription_capacities.insert(item.0.name, item.0.capacity);
            }
            bucket.level
        };
        let (arm, left) = (bill.arm.0, draw(&bill.arm, 1));
        let mut levels: Vec<_> =
            bill.by_call.iter().map(|item| remaining(item.0.name, draw(item, 1))).collect();
        let mut response = response;
        if let Some(item) = &bill.by_instance {
            levels.push(remaining(item.0.name, draw(item, instances)));
            if bill.is_write {
                // A count of queued work, not a budget, although it looks like an empty one.
                levels.push(remaining("VmssQueuedVMOperations", 0));
            }
            response = response.with_header("x-ms-request-charge", instances.to_string());
        }
        let global = (GLOBAL_FACTOR - 1) * arm.capacity + left;
        if !levels.is_empty() {
            response = response.with_header(COMPUTE_HEADER, levels.join(","));
        }
        response
            .with_header(&arm_header(arm.name), left.to_string())
            .with_header(&arm_header(&format!("global-{}", arm.name)), global.to_string())
    }
}

const COMPUTE_HEADER: &str = "x-ms-ratelimit-remaining-resource";

fn arm_header(bucket: &str) -> String {
    format!("x-ms-ratelimit-remaining-subscription-{bucket}")
}

fn remaining(policy: &str, level: u32) -> String {
    format!("Microsoft.Compute/{policy};{level}")
}
