//! Spot instances.

use super::prelude::*;

pub const PRIORITY: Field = Field::new("vm.priority", Choice(&["Regular", "Spot", "Low"]))
    .doc("`Spot` is cheaper, and can be evicted. `Low` is its old name.")
    .named(MODERN, "priority")
    .named_via(LEGACY, "priority", Via::Verbatim)
    .synonym("Low", "Spot")
    .unset_means(Word("Regular"))
    .replaces();

pub const EVICTION_POLICY: Field = Field::new("vm.evictionPolicy", Choice(&["Deallocate", "Delete"]))
    .doc("What happens to an evicted instance.")
    .named(ALL, "eviction_policy")
    .tracking(Computed)
    .replaces();

pub const MAX_PRICE: Field = Field::new("vm.billingProfile.maxPrice", Price)
    .doc("The most to pay an hour, in US dollars; -1 for up to the regular price.")
    .named(MODERN, "max_bid_price")
    .unset_means(Number(-1))
    .classify(super::scale_set::needs_deallocation);

pub const RESTORE: Field = Field::new("properties.spotRestorePolicy.enabled", Bool)
    .doc("Try to bring evicted instances back.")
    .named(UNIFORM, "spot_restore.enabled")
    .no_impact();

pub const BASE_REGULAR_COUNT: Field =
    Field::new("properties.priorityMixPolicy.baseRegularPriorityCount", Int(0, 1000))
        .doc("How many instances are regular before any is Spot.")
        .named(FLEXIBLE, "priority_mix.base_regular_count")
        .azure_default(FLEXIBLE, Number(0))
        .no_impact();

pub const FIELDS: &[Field] = &[
    PRIORITY,
    EVICTION_POLICY,
    MAX_PRICE,
    RESTORE,
    Field::new("properties.spotRestorePolicy.restoreTimeout", Text(Period(15, 120)))
        .doc("For how long to try.")
        .named(UNIFORM, "spot_restore.timeout")
        .azure_default(UNIFORM, Word("PT1H"))
        .no_impact(),
    BASE_REGULAR_COUNT,
    Field::new("properties.priorityMixPolicy.regularPriorityPercentageAboveBase", Int(0, 100))
        .doc("The regular share of the rest.")
        .named(FLEXIBLE, "priority_mix.regular_percentage_above_base")
        .azure_default(FLEXIBLE, Number(0))
        .no_impact(),
];
