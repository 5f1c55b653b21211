//! Slows polling as Compute's rate-limit headers run low. Every worker sees the same headers, so workers share a
//! region's limits without coordination, and leave a reserve for the subscription's other users.

use std::collections::HashMap;
use std::sync::Mutex;

use rollset_compute::RateLimitUsage;
use rollset_spec::ScaleSetId;

use super::transport::Reply;

/// The poll intervals to wait once only the reserve is left. By default that is the minute in which Compute's
/// buckets are refilled.
const MAX_POLLS: u32 = 6;

/// Polling slows once a bucket is down to the first percentage, and is slowest at the second.
const SLOW_PERCENT: u64 = 50;
const RESERVE_PERCENT: u64 = 25;

/// The size of each bucket that rollset uses, since the headers give only what is left:
/// <https://github.com/MicrosoftDocs/azure-compute-docs/blob/554276c659/articles/virtual-machines/compute-throttling-limits.md>
const COMPUTE_BUCKETS: [(&str, u64); 8] = [
    ("GetVMScaleSetResource", 36),
    ("GetVMScaleSetSubscriptionMaximum", 2400),
    ("GetVMScaleSetVMSubscriptionMaximum", 6000),
    ("HighCostGetVMScaleSetSubscriptionMaximum", 1080),
    ("HighCostGetSubscriptionMaximum", 900),
    ("VMScaleSetActionsSubscriptionMaximum", 1500),
    ("VMScaleSetBatchedVMRequestsSubscriptionMaximum", 6000),
    ("VMScaleSetVMViewsSubscriptionMaximum", 30_000),
];

/// The bucket of one set's listings, by which a run paces itself.
const LISTING_BUCKET: &str = "HighCostGetVMScaleSetResource";

/// What each set's replies have shown since that was last asked for.
#[derive(Default)]
pub(super) struct Gauge(Mutex<HashMap<String, RateLimitUsage>>);

impl Gauge {
    pub fn read(&self, id: &ScaleSetId, reply: &Reply) {
        let header = reply.header("x-ms-ratelimit-remaining-resource").unwrap_or_default();
        let pages_left = levels(header).find(|(name, _)| *name == LISTING_BUCKET).map(|(_, left)| left);
        let mut gauges = crate::lock(&self.0);
        let usage = gauges.entry(id.key()).or_default();
        usage.pressure = usage.pressure.max(of_compute(header));
        usage.pages_left = pages_left.or(usage.pages_left);
    }

    pub fn note_pages(&self, id: &ScaleSetId, pages: u32) {
        crate::lock(&self.0).entry(id.key()).or_default().pages = pages;
    }

    pub fn take(&self, id: &ScaleSetId) -> RateLimitUsage {
        crate::lock(&self.0).remove(&id.key()).unwrap_or_default()
    }
}

/// The name of each bucket in the header, and what is left in it.
fn levels(header: &str) -> impl Iterator<Item = (&str, u32)> {
    header.split(',').filter_map(|entry| {
        let (name, left) = entry.trim().strip_prefix("Microsoft.Compute/")?.split_once(';')?;
        Some((name, left.parse().ok()?))
    })
}

/// Unknown policies are ignored, because some are not budgets: successful calls show `VmssQueuedVMOperations;0`.
fn of_compute(header: &str) -> u32 {
    let of_bucket = |(name, left): (&str, u32)| {
        let (_, size) = COMPUTE_BUCKETS.iter().find(|(known, _)| *known == name)?;
        Some(pressure(left.into(), *size))
    };
    levels(header).filter_map(of_bucket).max().unwrap_or(0)
}

fn pressure(left: u64, size: u64) -> u32 {
    let short_by = SLOW_PERCENT.saturating_sub(left.saturating_mul(100) / size);
    u32::try_from((short_by * u64::from(MAX_POLLS)).div_ceil(SLOW_PERCENT - RESERVE_PERCENT))
        .map_or(MAX_POLLS, |polls| polls.min(MAX_POLLS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_rises_from_half_empty_to_the_reserve() {
        assert_eq!([1000, 500, 490, 380, 250, 0].map(|left| pressure(left, 1000)), [0, 0, 1, 3, 6, 6]);
    }

    #[test]
    fn the_emptiest_known_bucket_counts_and_the_queue_length_does_not() {
        let full = "Microsoft.Compute/VMScaleSetActionsSubscriptionMaximum;1499,Microsoft.Compute/VmssQueuedVMOperations;0";
        assert_eq!(of_compute(full), 0);
        assert_eq!(of_compute(&format!("{full}, Microsoft.Compute/GetVMScaleSetResource;3")), MAX_POLLS);
    }
}
