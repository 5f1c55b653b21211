//! How the simulated Azure behaves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Variation;

/// Everything that can be chosen about a simulated Azure. Start from [`Settings::quick`] or
/// [`Settings::recorded`].
#[derive(Clone, Debug)]
pub struct Settings {
    /// Seeds every id and duration: the same seed and the same calls give the same replies.
    pub seed: u64,
    /// How long things take, before `speed` is applied.
    pub timing: Timing,
    /// A wider and more lifelike spread than `timing` has, if any.
    pub variation: Option<Variation>,
    /// Divides every duration in `timing`, and hastens the refill of rate-limit buckets to match.
    pub speed: f64,
    /// The most items on a page of any list.
    pub page_size: usize,
    /// Whether lists sometimes give an empty page that still has a `nextLink`.
    pub empty_pages: bool,
    /// Whether a new instance takes the lowest free id, so that ids come back with another `vmId`.
    pub reuse_instance_ids: bool,
    /// How long an access token lasts.
    pub token_lifetime: Duration,
    /// What Azure's published rate limits do.
    pub rate_limits: RateLimits,
    /// Answers to the questions that no recording settles.
    pub unconfirmed: Unconfirmed,
    /// The same for resources outside scale sets, and the region of resource groups.
    pub standalone: StandaloneSettings,
    /// The durations and unconfirmed facts of load balancers, metrics, alerts and Run Command.
    pub checks: CheckSettings,
    /// Harmless differences between what is written and what is read.
    pub noise: Noise,
    /// The loopback port of a [`Simulator`](crate::Simulator); 0 picks a free one.
    pub port: u16,
    /// The loopback port of its TLS listener, if it is to have one; 0 picks a free one.
    pub tls_port: Option<u16>,
}

impl Settings {
    /// Operations of a fraction of a second and no `Retry-After`, for tests and demonstrations.
    pub fn quick() -> Self {
        let ms = Duration::from_millis;
        Self {
            timing: Timing {
                create: ms(400),
                model_write: ms(50),
                update: ms(200),
                reimage: ms(400),
                delete: ms(100),
                warm_up: ms(100),
                health_wait: ms(1000),
                spread: 0.25,
                retry_after: None,
            },
            checks: CheckSettings {
                health_result: ms(50),
                command_start: ms(100),
                command_delete: ms(50),
                settling: ms(100),
                alert_latency: ms(100),
                alert_resolution: ms(500),
                ..CheckSettings::default()
            },
            // A client that keeps up with these durations would empty the real buckets at once.
            rate_limits: RateLimits::Full,
            ..Self::recorded()
        }
    }

    /// The durations and `Retry-After` seen in recorded traffic with Azure.
    pub fn recorded() -> Self {
        let secs = Duration::from_secs;
        Self {
            seed: 0,
            timing: Timing {
                create: secs(160),
                model_write: secs(10),
                update: secs(22),
                reimage: secs(75),
                delete: secs(40),
                warm_up: secs(30),
                health_wait: secs(300),
                spread: 0.25,
                retry_after: Some(RetryAfter { first: secs(10), polling: secs(30) }),
            },
            variation: None,
            speed: 1.0,
            page_size: 50,
            empty_pages: false,
            reuse_instance_ids: true,
            token_lifetime: Duration::from_hours(24),
            rate_limits: RateLimits::Reported,
            unconfirmed: Unconfirmed::default(),
            standalone: StandaloneSettings::default(),
            checks: CheckSettings::default(),
            noise: Noise::default(),
            port: 0,
            tls_port: None,
        }
    }

    /// The same settings, running `speed` times as fast.
    #[must_use]
    pub fn at_speed(self, speed: f64) -> Self {
        Self { speed, ..self }
    }

    /// `duration` at this speed. A speed that is not a positive number counts as 1.
    pub(crate) fn scaled(&self, duration: Duration) -> Duration {
        Duration::try_from_secs_f64(duration.as_secs_f64() / self.speed).unwrap_or(duration)
    }
}

/// How long Azure takes.
#[derive(Clone, Debug)]
pub struct Timing {
    /// Creating one instance.
    pub create: Duration,
    /// Writing a model, and the least that any operation takes.
    pub model_write: Duration,
    /// Bringing one instance to the latest model.
    pub update: Duration,
    /// Reimaging one instance, or resizing a standalone VM.
    pub reimage: Duration,
    /// Deleting one instance.
    pub delete: Duration,
    /// From boot until the application serves, on instances that report their health.
    pub warm_up: Duration,
    /// How long Azure's own rolling upgrade waits for a batch to turn healthy.
    pub health_wait: Duration,
    /// Each instance takes up to this fraction more or less than the durations above.
    pub spread: f64,
    /// What Compute asks pollers to wait, if anything.
    pub retry_after: Option<RetryAfter>,
}

/// The `Retry-After` of long-running operations. It is sent rounded up to whole seconds.
#[derive(Clone, Copy, Debug)]
pub struct RetryAfter {
    /// On the reply that starts an operation.
    pub first: Duration,
    /// On a poll that finds it running.
    pub polling: Duration,
}

/// What Azure's published rate limits do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateLimits {
    /// The headers are sent, but every call finds its buckets full.
    Full,
    /// Buckets drain and refill, and the headers say so, but no call is refused.
    Reported,
    /// A call that finds a bucket empty gets 429.
    Enforced,
}

/// Facts on which sources are silent or disagree. A client has to survive every answer.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent yes-or-no question")]
pub struct Unconfirmed {
    /// Whether `manualupgrade` to a new image puts that image on a new disk, and so lasts as long as a reimage.
    pub upgrade_swaps_disk: bool,
    /// Whether a replaced OS disk has a new name. Its status time moves either way.
    pub reimage_renames_disk: bool,
    /// Whether a reimage resolves `latest` afresh, or keeps the version on the disk.
    pub reimage_resolves_latest: bool,
    /// Whether a reimage leaves a stopped instance running.
    pub reimage_starts_stopped: bool,
    /// Whether an instance has the latest model again once the set returns to the model it has.
    pub latest_after_revert: bool,
    /// Whether instances of a gallery image show `exactVersion`.
    pub gallery_exact_version: bool,
    /// Whether `manualupgrade` and autoscale change a Uniform set's etag.
    pub activity_moves_etag: bool,
    /// Whether an update renews a Flexible VM's `VirtualMachineProfileTimeCreated` tag.
    pub upgrade_renews_profile_tag: bool,
    /// Whether a gallery version is `Succeeded` while regions still replicate, or `Creating` (`Updating`
    /// after an edit).
    pub succeeded_while_replicating: bool,
    /// Whether a write of the model, which lands, ends with the error of an instance that had failed before it.
    pub failed_instance_fails_write: bool,
    /// Whether an edit outside a Uniform set's VM profile renews the profile's `timeCreated`, as it does a Flexible
    /// set's.
    pub edit_renews_uniform_profile_time: bool,
    /// Whether an instance has no reading from a load balancer's probe until it has warmed up.
    pub probe_is_silent_after_boot: bool,
    /// Whether an ephemeral OS disk keeps its image unless the reimage says `forceUpdateOSDiskForEphemeral`.
    pub ephemeral_disk_keeps_image: bool,
    /// Whether a PATCH of the image alone erases the data disks, and one of the disks alone is refused.
    pub partial_storage_patch_harms: bool,
    /// Whether the reimage of one VM is refused without an `osProfile`, unless its OS disk is ephemeral.
    pub vm_reimage_needs_os_profile: bool,
    /// Whether a marketplace image is refused if the set's purchase plan is that of another.
    pub plan_must_match_image: bool,
    /// Whether deleting a Flexible set's VMs by id lowers its capacity, as it does a Uniform set's.
    pub flexible_delete_lowers_capacity: bool,
    /// How long after a restart or reimage the health reading from before it is still shown.
    pub health_lingers: Option<Duration>,
    /// What a call on the set does with a protected instance that it names.
    pub protected: ProtectedInstances,
    /// Which calls reimage the VMs of a Flexible set.
    pub flexible_reimage: FlexibleReimage,
}

impl Default for Unconfirmed {
    fn default() -> Self {
        Self {
            upgrade_swaps_disk: false,
            reimage_renames_disk: true,
            reimage_resolves_latest: true,
            reimage_starts_stopped: true,
            latest_after_revert: false,
            gallery_exact_version: true,
            activity_moves_etag: true,
            upgrade_renews_profile_tag: true,
            succeeded_while_replicating: true,
            failed_instance_fails_write: false,
            edit_renews_uniform_profile_time: false,
            probe_is_silent_after_boot: false,
            ephemeral_disk_keeps_image: true,
            partial_storage_patch_harms: false,
            vm_reimage_needs_os_profile: false,
            plan_must_match_image: false,
            flexible_delete_lowers_capacity: true,
            health_lingers: None,
            protected: ProtectedInstances::Skip,
            flexible_reimage: FlexibleReimage::SetOrVm,
        }
    }
}

/// How resources outside scale sets behave. A client has to survive either answer to each question.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent yes-or-no question")]
pub struct StandaloneSettings {
    /// The region of every resource group.
    pub group_location: String,
    /// Whether a new Basic public IP is refused, as it has been since 2025.
    pub basic_public_ips_retired: bool,
    /// Whether the reply that makes a NIC names an operation. Recordings show both.
    pub new_nic_has_operation: bool,
    /// Whether a NIC is held for 180 s after its VM is deleted, as it is after the VM's creation starts.
    pub nic_reserved_after_delete: bool,
    /// Whether the network provider honours `If-None-Match`, as it does `If-Match`.
    pub network_honours_if_none_match: bool,
    /// Whether a data disk can grow while its VM runs. Azure allows it for most VM sizes.
    pub data_disks_grow_online: bool,
}

impl Default for StandaloneSettings {
    fn default() -> Self {
        Self {
            group_location: "westeurope".to_owned(),
            basic_public_ips_retired: true,
            new_nic_has_operation: true,
            nic_reserved_after_delete: true,
            network_honours_if_none_match: false,
            data_disks_grow_online: true,
        }
    }
}

/// How the services that judge a release behave. [`Settings::speed`] divides the durations.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent yes-or-no question")]
pub struct CheckSettings {
    /// From a call for a load balancer's or a gateway's health until its result.
    pub health_result: Duration,
    /// From the write of a Run Command until its script starts.
    pub command_start: Duration,
    /// Deleting a Run Command.
    pub command_delete: Duration,
    /// The time constant with which CPU and latency fall to their usual level after a boot.
    pub settling: Duration,
    /// How long an instance is degraded before a rule that watches it fires: the rule's window and one evaluation.
    pub alert_latency: Duration,
    /// How long after the last degraded instance such a rule resolves.
    pub alert_resolution: Duration,
    /// Whether a gateway says `Up` and `Down`, as its specification does, or `Healthy` and `Unhealthy`.
    pub gateway_says_up_and_down: bool,
    /// Whether a Flexible set's metrics split by `VMName`. If not, that filter gives no series.
    pub flexible_metrics_split: bool,
    /// Whether a PUT that changes nothing in a Run Command runs its script again.
    pub identical_put_runs_again: bool,
    /// Whether a Run Command that is left in place runs again on a new OS disk.
    pub command_runs_after_reimage: bool,
}

impl Default for CheckSettings {
    fn default() -> Self {
        Self {
            health_result: Duration::from_secs(12),
            command_start: Duration::from_secs(26),
            command_delete: Duration::from_secs(11),
            settling: Duration::from_mins(5),
            alert_latency: Duration::from_mins(2),
            alert_resolution: Duration::from_mins(3),
            gateway_says_up_and_down: false,
            flexible_metrics_split: false,
            identical_put_runs_again: true,
            command_runs_after_reimage: true,
        }
    }
}

/// What a call on a set does with an instance that is protected from scale set actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProtectedInstances {
    /// The operation succeeds and leaves the instance alone.
    Skip,
    /// The whole call gets 409.
    Refuse,
    /// The protection is ignored.
    Proceed,
}

/// Which calls reimage the VMs of a Flexible set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlexibleReimage {
    /// The set's `reimage` with VM names, or each VM's own.
    SetOrVm,
    /// Each VM's own alone; the set's is refused.
    VmOnly,
}

/// Differences between what is written and what is read that must not count as drift.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each kind of noise is switched on by itself")]
pub struct Noise {
    /// Every write gains a tag, as under Azure Policy.
    pub policy_tags: bool,
    /// Every write gains a monitoring extension, as under Azure Policy.
    pub policy_extensions: bool,
    /// Lists whose order means nothing come back in another order.
    pub reorder_lists: bool,
    /// The resource group is upper case in every id, not only where recordings show it.
    pub change_case: bool,
}

impl Noise {
    /// Every kind of noise.
    pub const ALL: Self =
        Self { policy_tags: true, policy_extensions: true, reorder_lists: true, change_case: true };
}
