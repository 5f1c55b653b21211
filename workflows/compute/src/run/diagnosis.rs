//! Why an instance failed, as `diagnose` shows it. The JSON form is a contract with users.

use jiff::Timestamp;
use rollset_spec::ScaleSetId;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::check_status::{CheckState, CheckStatus};
use super::request::RunId;
use crate::ports::{Health, Instance, InstanceId, Power, exact_image};

/// What there is to know about a set's failed instances.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnoses {
    /// The scale set or group.
    pub target: ScaleSetId,
    /// First what was kept at each failure, and then how instances are now.
    pub items: Vec<Diagnosis>,
}

/// One instance at one time. As it is stored, its serial log is sealed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// The id by which calls name the instance.
    pub instance: InstanceId,
    /// The instance's name in Azure.
    pub name: String,
    /// Its availability zone.
    pub zone: Option<String>,
    /// The image that it had.
    pub image: Option<String>,
    /// When this was seen.
    pub taken_at: Timestamp,
    /// The run that kept this when the instance failed. Absent if this is how the instance is now.
    pub failed_in: Option<RunId>,
    /// Why it failed, or is out of service.
    pub reason: Option<String>,
    /// Its power state.
    pub power: Power,
    /// The health that it last reported.
    pub health: Option<Health>,
    /// Its private address.
    pub private_ip: Option<String>,
    /// Its page in the Azure portal.
    pub portal_url: String,
    /// What Azure, the VM agent and each extension said of it.
    pub statuses: Vec<String>,
    /// The run's checks that had been asked.
    pub checks: Vec<CheckStatus>,
    /// The end of its serial log, with known secrets hidden and control characters escaped.
    pub serial_log: Option<String>,
    /// What could not be read, and why.
    pub notes: Vec<String>,
}

impl Diagnosis {
    /// What a listing and the run's record show. The rest takes calls of its own.
    pub(crate) fn of(
        instance: &Instance,
        reason: Option<&str>,
        checks: &[CheckStatus],
        now: Timestamp,
    ) -> Self {
        let version = instance.exact_version.as_deref();
        let asked = checks.iter().filter(|check| check.state != CheckState::Pending);
        let own_reason = instance.unhealthy_reason().map(|reason| format!("it {reason}"));
        Self {
            instance: instance.id.clone(),
            name: instance.guest.name.clone(),
            zone: instance.zone.clone(),
            image: instance.image.as_ref().map(|image| exact_image(image, version).to_string()),
            taken_at: now,
            failed_in: None,
            reason: reason.map(str::to_owned).or(own_reason),
            power: instance.power,
            health: instance.health.as_ref().map(|reading| reading.health),
            private_ip: None,
            portal_url: portal_url(&instance.guest.resource_id),
            statuses: Vec::new(),
            checks: asked.map(|check| CheckStatus { comparison: None, ..check.clone() }).collect(),
            serial_log: None,
            notes: Vec::new(),
        }
    }
}

fn portal_url(resource_id: &str) -> String {
    let mut url = Url::parse("https://portal.azure.com/").expect("a constant");
    url.set_fragment(Some(&format!("@/resource{resource_id}")));
    url.into()
}
