//! An instance, as one listing shows it.

use std::sync::Arc;

use derive_more::Display;
use jiff::Timestamp;
use rollset_spec::{HealthRule, Image, Rollout, VmSettings, printable};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::arm_error::is_platform_fault;

/// Azure's `vmId`, which is unique. The ledger is keyed by it, because Azure reuses an [`InstanceId`]:
/// <https://github.com/MicrosoftDocs/azure-compute-docs/blob/main/articles/virtual-machine-scale-sets/virtual-machine-scale-sets-instance-ids.md>
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub struct VmId(String);

impl VmId {
    /// Lowers the id's case, which Azure does not keep constant.
    pub fn new(id: &str) -> Self {
        Self(id.to_ascii_lowercase())
    }
}

/// What calls and people name an instance by: a number in a Uniform set, the VM's name in a Flexible one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
pub struct InstanceId(pub String);

impl InstanceId {
    /// A sort key that puts 9 before 10.
    pub(crate) fn rank(&self) -> (usize, &str) {
        (self.0.len(), &self.0)
    }
}

/// One VM of a scale set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The id that no other VM ever has.
    pub vm_id: VmId,
    /// The id by which calls name the instance.
    pub id: InstanceId,
    /// The instance's availability zone.
    pub zone: Option<String>,
    /// Azure's `latestModelApplied`, which Flexible sets do not report. The flag turns true *before* a reimage.
    pub latest_model: Option<bool>,
    /// The image in the instance's own model.
    pub image: Option<Image>,
    /// The version that the instance's image resolved to.
    pub exact_version: Option<String>,
    /// The instance's provisioning state.
    pub provisioning: Provisioning,
    /// The instance's power state.
    pub power: Power,
    /// The application's health, if the instance reports it.
    pub health: Option<HealthReading>,
    /// What the instance is protected from.
    pub protection: Protection,
    /// When the instance was created.
    pub created_at: Option<Timestamp>,
    /// In a Flexible set: when the VM profile that the instance was created from was written.
    pub profile_at: Option<Timestamp>,
    /// In a Flexible set: what the VM shows of the profile that it has.
    pub settings: Option<Box<VmSettings>>,
    /// In a Flexible set: why the VM is none of the set's instances, if it is not.
    pub outsider: Option<Outsider>,
    /// Whether the OS disk is kept on the host.
    pub has_ephemeral_disk: bool,
    /// The values that change when Azure works on the instance.
    pub markers: ChangeMarkers,
    /// What the instance is called, and what it asks of an upgrade.
    pub guest: Arc<Guest>,
}

/// The names by which others know an instance, and what its application asks of an upgrade.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guest {
    /// The instance's ARM id.
    pub resource_id: String,
    /// Its name in Azure, such as `web_3`.
    pub name: String,
    /// Its host name.
    pub computer_name: Option<String>,
    /// Its region.
    pub location: String,
    /// The ARM ids of an ordinary VM's NICs, the primary one first.
    pub nics: Vec<String>,
    /// The `PhaseOrderingNumber` of its custom metrics. Lower phases go first, and instances with none last.
    pub upgrade_phase: Option<u64>,
    /// The `SkipUpgrade` of its custom metrics.
    pub skips_upgrade: bool,
}

impl Guest {
    /// Whether the instance is a child of its set, and no ordinary VM.
    pub fn is_uniform(&self) -> bool {
        self.resource_id
            .split('/')
            .nth(7)
            .is_some_and(|kind| kind.eq_ignore_ascii_case("virtualMachineScaleSets"))
    }
}

/// A VM that is listed with a Flexible set, and that no run may touch. Each is worded as the reason for a skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Outsider {
    /// The set did not make the VM, which may run anything.
    #[strum(to_string = "attached to the set, and not made from its profile: it lacks Azure's tag \
        VirtualMachineProfileTimeCreated")]
    Attached,
    /// The VM waits for a scale-out, and Azure manages it.
    #[strum(to_string = "in the standby pool, which Azure manages")]
    Standby,
}

/// Whether Azure is working on an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provisioning {
    /// The last operation succeeded.
    Succeeded,
    /// An operation is running.
    Busy,
    /// The last operation failed, for this reason.
    Failed(String),
}

/// Whether an instance is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    /// The instance is running.
    Running,
    /// The instance is starting, or Azure reports no power state.
    Unsettled,
    /// The instance is stopped or stopping, and keeps its host.
    Stopped,
    /// The instance has given up its host, which only a person or an eviction brings about.
    Deallocated,
}

/// One report of the application's health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthReading {
    /// The state that the application reported.
    pub health: Health,
    /// The time of the report, by Azure's clock.
    pub at: Option<Timestamp>,
    /// The instance may be serving though this is not healthy, as when only one of its load balancers fails it.
    pub may_be_serving: bool,
}

/// The states of the Application Health extension, which stand for those of load balancers too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// The application is serving.
    Healthy,
    /// The application reports that it is not serving.
    Unhealthy,
    /// The application has just started.
    Initializing,
    /// The application does not answer its probe.
    Unknown,
}

/// The values that change when Azure works on an instance. Either may be missing, or may stay the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeMarkers {
    /// The name of the instance's OS disk.
    pub disk: Option<String>,
    /// The time of the instance's provisioning status.
    pub provisioned_at: Option<Timestamp>,
}

impl ChangeMarkers {
    pub(crate) fn has_new_disk(&self, before: &Self) -> bool {
        matches!((&self.disk, &before.disk), (Some(now), Some(then)) if !now.eq_ignore_ascii_case(then))
    }

    pub(crate) fn has_moved(&self, before: &Self) -> bool {
        self.has_new_disk(before)
            || matches!((self.provisioned_at, before.provisioned_at), (Some(now), Some(then)) if now > then)
    }
}

impl Instance {
    /// Whether it is protected from scale set actions.
    pub fn is_protected(&self) -> bool {
        self.protection == Protection::ScaleSetActions
    }

    /// Whether a person who types `text` means this instance: by its id, its name in Azure or its host name.
    pub(crate) fn is_called(&self, text: &str) -> bool {
        let names = [&self.id.0, &self.guest.name].into_iter().chain(&self.guest.computer_name);
        names.into_iter().any(|name| name.eq_ignore_ascii_case(text))
    }

    /// Whether the rules name some instances, and not this one.
    pub(crate) fn is_left_out_by(&self, rules: &Rollout) -> bool {
        !rules.instances.is_empty() && !rules.instances.iter().any(|name| self.is_called(name))
    }

    /// A placeholder for a group's VM between its deletion and its creation.
    pub(crate) fn absent(name: &str) -> Self {
        Self {
            vm_id: VmId::new(name),
            id: InstanceId(name.to_owned()),
            zone: None,
            latest_model: None,
            image: None,
            exact_version: None,
            provisioning: Provisioning::Busy,
            power: Power::Unsettled,
            health: None,
            protection: Protection::None,
            created_at: None,
            profile_at: None,
            settings: None,
            outsider: None,
            has_ephemeral_disk: false,
            markers: ChangeMarkers::default(),
            guest: Arc::default(),
        }
    }

    /// Whether Azure says that the instance lacks the set's model.
    pub fn is_stale(&self) -> bool {
        self.latest_model == Some(false)
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.provisioning == Provisioning::Busy
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.provisioning, Provisioning::Failed(_))
    }

    /// Azure's code, if the instance has failed for a fault of Azure's own.
    pub(crate) fn platform_fault(&self) -> Option<&str> {
        let Provisioning::Failed(reason) = &self.provisioning else { return None };
        reason.split(':').next().filter(|code| is_platform_fault(code))
    }

    /// Whether somebody has turned the instance off. A reimage stops an instance too, but shows it as busy.
    pub(crate) fn is_stopped(&self) -> bool {
        self.power == Power::Deallocated || (self.power == Power::Stopped && !self.is_busy())
    }

    /// Why the instance is out of service, if it is.
    pub(crate) fn unhealthy_reason(&self) -> Option<Unhealthy> {
        match (&self.provisioning, self.power, self.health.as_ref().map(|reading| reading.health)) {
            (Provisioning::Failed(_), ..) => Some(Unhealthy::ProvisioningFailed),
            (Provisioning::Busy, ..) => Some(Unhealthy::Provisioning),
            (_, Power::Unsettled | Power::Stopped | Power::Deallocated, _) => Some(Unhealthy::NotRunning),
            (.., Some(Health::Unhealthy)) => Some(Unhealthy::ProbeFails),
            (.., Some(Health::Initializing)) => Some(Unhealthy::Initializing),
            (.., Some(Health::Unknown)) => Some(Unhealthy::NoAnswer),
            (.., Some(Health::Healthy) | None) => None,
        }
    }

    pub(crate) fn health_read_at(&self) -> Option<Timestamp> {
        self.health.as_ref()?.at
    }

    /// Whether the instance's health was read since Azure last worked on it, as far as Azure's times say.
    pub(crate) fn has_reading_since_work(&self) -> bool {
        self.health_read_at().zip(self.markers.provisioned_at).is_none_or(|(read_at, done)| read_at >= done)
    }

    /// Whether the instance is certainly out of service, and does not merely lack a power state.
    pub(crate) fn is_known_down(&self) -> bool {
        match self.power {
            Power::Unsettled => Self { power: Power::Running, ..self.clone() }.is_down(),
            _ => self.is_down(),
        }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.unhealthy_reason().is_some()
    }

    /// The instance without the reports that `rule` says to pass over.
    pub(crate) fn judged_by(&self, rule: HealthRule) -> Self {
        Self { health: self.health.clone().filter(|_| rule != HealthRule::Running), ..self.clone() }
    }

    pub(crate) fn is_serving(&self) -> bool {
        !self.is_down()
    }

    pub(crate) fn has_other_version_than(&self, version: Option<&str>) -> bool {
        let numbers = |version: &'_ str| -> Vec<_> {
            version.split('.').map(|part| part.trim_start_matches('0').to_owned()).collect()
        };
        self.exact_version
            .as_deref()
            .zip(version)
            .is_some_and(|(has, wanted)| has != wanted && numbers(has) != numbers(wanted))
    }

    /// Whether the instance certainly has another image than `image`. Names cannot show that under `latest`.
    pub fn has_other_image_than(&self, image: Option<&Image>) -> bool {
        matches!((&self.image, image), (Some(has), Some(wanted)) if has.is_pinned() && wanted.is_pinned() && has != wanted)
    }
}

/// The image, pinned to `version` if it says `latest`.
pub(crate) fn exact_image(image: &Image, version: Option<&str>) -> Image {
    version.filter(|_| !image.is_pinned()).map_or_else(|| image.clone(), |version| image.at(version))
}

/// Why an instance does not count as healthy. Each is worded to follow "it".
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum Unhealthy {
    #[strum(to_string = "failed to provision")]
    ProvisioningFailed,
    #[strum(to_string = "is still being provisioned")]
    Provisioning,
    #[strum(to_string = "is not running")]
    NotRunning,
    #[strum(to_string = "reports unhealthy")]
    ProbeFails,
    #[strum(to_string = "is still initializing")]
    Initializing,
    #[strum(to_string = "does not answer its health probe")]
    NoAnswer,
    #[strum(to_string = "has not reported its health")]
    NoReport,
    #[strum(to_string = "has not reported its health since it was changed")]
    OutdatedReport,
}

/// Names instances for a person, as in "instances 1, 2 and 30 more".
pub(crate) fn name_instances<'a>(ids: impl IntoIterator<Item = &'a InstanceId>) -> String {
    let mut ids: Vec<_> = ids.into_iter().collect();
    ids.sort_by_key(|id| id.rank());
    format!("instance{} {}", if ids.len() == 1 { "" } else { "s" }, abridge(&ids))
}

/// A refusal for each of `rollout.instances` that is none of `instances`.
pub(crate) fn unknown_instances<'a>(
    rules: &Rollout,
    instances: &(impl Iterator<Item = &'a Instance> + Clone),
) -> Vec<String> {
    let unknown = rules.instances.iter().filter(|name| !instances.clone().any(|it| it.is_called(name)));
    let refusal = |name: &String| {
        format!("rollout.instances: there is no instance {}; `rollset instances` lists them", printable(name))
    };
    unknown.map(refusal).collect()
}

/// The first few names, and how many more there are.
pub(crate) fn abridge(names: &[impl ToString]) -> String {
    const SHOWN: usize = 8;
    let shown = names.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

/// What an instance is protected from. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// Nothing.
    None,
    /// Being deleted as the set shrinks.
    ScaleIn,
    /// Being updated or reimaged through the set.
    ScaleSetActions,
}
