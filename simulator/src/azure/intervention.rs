//! What other people and systems do to a scale set while a client is at work on it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Azure;
use super::call::CallKind;
use super::checks::{
    AlertRule, AppendSerialLog, ApplicationGateway, CustomMetrics, Degrade, LoadBalancer, Metric, Script,
    SetAdminState, SilenceMetrics,
};
use super::error::ArmError;
use super::fault::Effect;
use super::gallery::Replica;
use super::id::SetKey;
use super::image::{Defect, LateDefect};
use super::instance::{Instance, Origin, Power, Protection, Slot};
use super::model::{self, EXTENSIONS};
use super::set::ScaleSet;
use super::world::World;
use crate::json;

/// Something done by somebody other than the client under test. It is not in the log of calls.
///
/// `set` is always an ARM id, in any case, and `instance` an instance id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each variant's documentation covers its fields")]
pub enum Intervention {
    /// Sets the capacity. New instances get the latest model; scale-in takes the highest ids, or under the policy
    /// `OldestVM` the lowest.
    Autoscale { set: String, capacity: usize },
    /// Gives the set an autoscale setting, which soon lowers any capacity that is written above `maximum`.
    AutoscaleSetting { set: String, maximum: usize },
    /// Deletes an instance and lowers the capacity. Operations that wait for it end as preempted.
    DeleteInstance { set: String, instance: String },
    /// Does what automatic repairs do: deletes an instance and makes another from the model, at the same capacity.
    ReplaceInstance { set: String, instance: String },
    /// Stops, deallocates or starts an instance.
    SetPower { set: String, instance: String, power: Power },
    /// Changes an instance's protection.
    Protect { set: String, instance: String, from: Protection },
    /// Breaks an instance's application, until it gets a new OS disk.
    MakeUnhealthy { set: String, instance: String },
    /// Mends an instance's application.
    MakeHealthy { set: String, instance: String },
    /// Adds a tag, as Azure Policy does.
    AddTag { set: String, name: String, value: String },
    /// Adds an extension of a foreign publisher to the model, which makes the instances stale.
    AddExtension { set: String, name: String },
    /// Adds a load balancer's pool to every IP configuration, as a Kubernetes cloud provider does.
    AddBackendPool { set: String, pool: String },
    /// Attaches a running SQL Server VM to a Flexible set.
    AttachVm { set: String, name: String },
    /// Puts a running VM in a Flexible set's standby pool.
    AddStandbyVm { set: String, name: String },
    /// Merges `patch` into the model as PATCH would, with any member that PUT may change.
    ChangeModel { set: String, patch: Value },
    /// Makes `version` the latest of `image`: `publisher:offer:sku`, or a gallery definition's id.
    /// Until then, `latest` is 1.0.0.
    PublishImage { image: String, version: String },
    /// Publishes a version of the gallery definition whose id is `image`, and raises a write event.
    ///
    /// Publishing it again edits it. A replica that has completed stays so, unless it is now asked to take
    /// time. With no `regions`, a new version is everywhere at once and an old one stays where it is.
    PublishVersion {
        image: String,
        version: String,
        #[serde(default)]
        exclude_from_latest: bool,
        #[serde(default)]
        regions: Vec<Replica>,
    },
    /// Deletes a version of a gallery definition, published or not. Instances that run it carry on.
    DeleteVersion { image: String, version: String },
    /// Spoils every disk written from now on from `image`: one version, as in
    /// [`InstanceTruth::image`](crate::InstanceTruth::image), or all, as in `PublishImage`.
    BreakImage { image: String, defect: Defect },
    /// From now on, one in `every` of the disks that are written from `image` serves for `after` seconds, and
    /// then stops. With `after` 0, it never serves.
    BreakImageLater { image: String, after: f64, every: u32 },
    /// As `BreakImage`, for the instances and VMs of one zone.
    BreakImageInZone { image: String, zone: String, defect: Defect },
    /// As `BreakImageLater`, for the instances and VMs of one zone.
    BreakImageLaterInZone { image: String, zone: String, after: f64, every: u32 },
    /// Spoils every disk provisioned from now on with custom data that contains this text.
    BreakCustomData { containing: String, defect: Defect },
    /// From now on, fails every extension whose name or settings contain this text when it runs.
    BreakExtension { containing: String },
    /// Forgets all that was broken. Instances that have already suffered stay as they are, except that
    /// `Degrade` and `SilenceMetrics` end at once.
    MendAll,
    /// Makes or replaces the standalone resource with the ARM id `id`, at once. Unlike a PUT, it may make a
    /// Basic public IP, to stand for one from before their retirement.
    PutResource { id: String, body: Value },
    /// Merges `patch` into a standalone resource, with any member that PUT may change.
    ChangeResource { id: String, patch: Value },
    /// Adds a tag to a standalone resource.
    TagResource { id: String, name: String, value: String },
    /// Deletes a standalone resource at once, unless it is in use. Its operations end as preempted.
    DeleteResource { id: String },
    /// Stops, deallocates or starts a standalone VM.
    SetVmPower { id: String, power: Power },
    /// Breaks a standalone VM's guest, for as long as it has this OS disk.
    BreakVm { id: String },
    /// Declares a load balancer.
    LoadBalancer(LoadBalancer),
    /// Overrides the probe of a load balancer's member.
    AdminState(SetAdminState),
    /// Declares an Application Gateway.
    ApplicationGateway(ApplicationGateway),
    /// Has guests serve errors or serve slowly, while they pass their probe.
    Degrade(Degrade),
    /// Gives a resource a constant metric.
    Metric(Metric),
    /// Has guests report no metrics.
    SilenceMetrics(SilenceMetrics),
    /// Declares an alert rule.
    AlertRule(AlertRule),
    /// Fires an alert of the rule with the ARM id `id`, unless it is stateful and has fired already.
    FireAlert { id: String },
    /// Resolves the alerts that `FireAlert` fired. Those of a stateless rule go on saying `Fired`.
    ResolveAlert { id: String },
    /// Decides how Run Command scripts end.
    Script(Script),
    /// Adds text to serial logs.
    AppendSerialLog(AppendSerialLog),
    /// Sets an instance's custom metrics for rolling upgrades.
    CustomMetrics(CustomMetrics),
}

/// Why an [`Intervention`] could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InterventionError {
    /// There is no such set, or it is being deleted.
    #[error("there is no scale set {0}")]
    NoSuchSet(String),
    /// The set has no such instance, or it is being deleted.
    #[error("the scale set has no instance {0}")]
    NoSuchInstance(String),
    /// There is no such standalone resource, or it is being deleted.
    #[error("there is no resource {0}")]
    NoSuchResource(String),
    /// Azure would refuse the change.
    #[error("Azure refuses the change: {0}")]
    Refused(String),
}

impl From<ArmError> for InterventionError {
    fn from(error: ArmError) -> Self {
        Self::Refused(error.to_string())
    }
}

pub(super) type Outcome = Result<(), InterventionError>;

impl Azure {
    /// Makes a change on behalf of somebody other than the client under test.
    pub fn intervene(&mut self, now: Timestamp, intervention: Intervention) -> Outcome {
        self.advance(now);
        let outcome = self.apply(intervention);
        self.standalone.record_guests(&mut self.world);
        self.follow_guests();
        outcome
    }

    fn apply(&mut self, intervention: Intervention) -> Outcome {
        let (standalone, world) = (&mut self.standalone, &mut self.world);
        match intervention {
            Intervention::Autoscale { set, capacity } => {
                self.on_set(&set, |set, world| set.autoscale(capacity, world))?;
            }
            Intervention::AutoscaleSetting { set, maximum } => self.on_set(&set, |set, world| {
                set.autoscale_maximum = Some(maximum);
                set.schedule_autoscale(world);
                Ok(())
            })?,
            Intervention::DeleteInstance { set, instance } => {
                self.on_set(&set, |set, world| set.remove(&instance, world))?;
            }
            Intervention::ReplaceInstance { set, instance } => self.on_set(&set, |set, world| {
                set.replace_instance(set.slot_of(&instance)?, world);
                Ok(())
            })?,
            Intervention::SetPower { set, instance, power } => {
                self.on_instance(&set, &instance, |instance| instance.power = power)?;
            }
            Intervention::Protect { set, instance, from } => {
                self.on_instance(&set, &instance, |instance| instance.protection = from)?;
            }
            Intervention::MakeUnhealthy { set, instance } => {
                self.on_instance(&set, &instance, |instance| instance.application_broken = true)?;
            }
            Intervention::MakeHealthy { set, instance } => {
                self.on_instance(&set, &instance, |instance| {
                    (instance.application_broken, instance.lifespan) = (false, None);
                })?;
            }
            Intervention::AddTag { set, name, value } => {
                self.on_model(&set, |model| model["tags"][name] = value.into())?;
            }
            Intervention::AddExtension { set, name } => {
                self.on_model(&set, |model| add_extension(model, &name))?;
            }
            Intervention::AddBackendPool { set, pool } => {
                self.on_model(&set, |model| add_pool(model, &pool))?;
            }
            Intervention::AttachVm { set, name } => {
                self.on_set(&set, |set, world| set.take_in(name, Origin::Attached, world))?;
            }
            Intervention::AddStandbyVm { set, name } => {
                self.on_set(&set, |set, world| set.take_in(name, Origin::StandbyPool, world))?;
            }
            Intervention::ChangeModel { set, patch } => {
                self.on_model(&set, |model| model::merge(model, &patch))?;
            }
            Intervention::PublishImage { image, version } => {
                world.images.publish(&image, version);
                self.sets.values_mut().for_each(|set| set.follow_new_image(&image, world));
            }
            Intervention::PublishVersion { image, version, exclude_from_latest, regions } => {
                self.publish_version(&image, &version, exclude_from_latest, &regions)?;
            }
            Intervention::DeleteVersion { image, version } => self.delete_version(&image, &version)?,
            Intervention::BreakImage { image, defect } => world.images.defective.push((image, None, defect)),
            Intervention::BreakImageInZone { image, zone, defect } => {
                world.images.defective.push((image, Some(zone), defect));
            }
            Intervention::BreakImageLater { image, after, every } => {
                world.break_later(image, None, after, every)?;
            }
            Intervention::BreakImageLaterInZone { image, zone, after, every } => {
                world.break_later(image, Some(zone), after, every)?;
            }
            Intervention::BreakCustomData { containing, defect } => {
                world.images.defective_data.push((containing, defect));
            }
            Intervention::BreakExtension { containing } => world.images.failing_extensions.push(containing),
            Intervention::MendAll => {
                world.images.mend_all();
                world.guests.workload.mend_all(world.now);
            }
            Intervention::PutResource { id, body } => standalone.put_as_outsider(&id, body, world)?,
            Intervention::ChangeResource { id, patch } => {
                standalone.change_as_outsider(&id, world, |body| model::merge(body, &patch))?;
            }
            Intervention::TagResource { id, name, value } => {
                standalone.change_as_outsider(&id, world, |body| body["tags"][&name] = json!(value))?;
            }
            Intervention::DeleteResource { id } => standalone.delete_as_outsider(&id, world)?,
            Intervention::SetVmPower { id, power } => standalone.set_power(&id, power, world)?,
            Intervention::BreakVm { id } => standalone.break_guest(&id)?,
            Intervention::LoadBalancer(balancer) => self.declare_balancer(balancer)?,
            Intervention::AdminState(change) => self.set_admin_state(&change)?,
            Intervention::ApplicationGateway(gateway) => self.declare_gateway(gateway)?,
            Intervention::Degrade(degrade) => self.degrade(degrade)?,
            Intervention::Metric(metric) => self.set_metric(&metric)?,
            Intervention::SilenceMetrics(silence) => self.silence_metrics(silence)?,
            Intervention::AlertRule(rule) => self.declare_alert_rule(rule)?,
            Intervention::FireAlert { id } => self.fire_alert(&id)?,
            Intervention::ResolveAlert { id } => self.resolve_alert(&id)?,
            Intervention::Script(script) => self.decide_script(script)?,
            Intervention::AppendSerialLog(append) => self.append_serial_log(append)?,
            Intervention::CustomMetrics(metrics) => self.set_custom_metrics(metrics)?,
        }
        Ok(())
    }

    fn on_set(&mut self, id: &str, change: impl FnOnce(&mut ScaleSet, &mut World) -> Outcome) -> Outcome {
        let set = self.sets.get_mut(&SetKey::new(id)).filter(|set| !set.is_deleting());
        let set = set.ok_or_else(|| InterventionError::NoSuchSet(id.to_owned()))?;
        change(set, &mut self.world)?;
        set.update_peak(self.world.now);
        Ok(())
    }

    fn on_instance(&mut self, set: &str, id: &str, change: impl FnOnce(&mut Instance)) -> Outcome {
        self.on_set(set, |set, world| {
            let slot = set.slot_of(id)?;
            set.instances.entry(slot).and_modify(change);
            set.record(slot, world);
            set.schedule_repair(slot, world);
            Ok(())
        })
    }

    fn on_model(&mut self, set: &str, change: impl FnOnce(&mut Value)) -> Outcome {
        self.on_set(set, |set, world| {
            let mut body = set.model.json().clone();
            change(&mut body);
            set.write(body, CallKind::PutSet, Effect::Whole, world)?;
            Ok(())
        })
    }
}

impl World {
    fn break_later(&mut self, image: String, zone: Option<String>, after: f64, every: u32) -> Outcome {
        let refusal =
            || InterventionError::Refused("`after` must be 0 or more, and `every` 1 or more".to_owned());
        let after = Duration::try_from_secs_f64(after).ok().filter(|_| every > 0).ok_or_else(refusal)?;
        self.images.late_defects.push(LateDefect { image, zone, after, every, disks_written: 0 });
        Ok(())
    }
}

fn add_extension(model: &mut Value, name: &str) {
    let mut extensions = json::items(model, EXTENSIONS).to_vec();
    extensions.retain(|extension| extension["name"] != name);
    extensions.push(json!({
        "name": name,
        "properties": { "publisher": "Contoso.Security", "type": name, "typeHandlerVersion": "1.0" },
    }));
    *json::slot(model, EXTENSIONS) = extensions.into();
}

fn add_pool(model: &mut Value, pool: &str) {
    let nics = "/properties/virtualMachineProfile/networkProfile/networkInterfaceConfigurations";
    for nic in json::items_mut(model, nics) {
        for ip in json::items_mut(nic, "/properties/ipConfigurations") {
            let pools = json::slot(ip, "/properties/loadBalancerBackendAddressPools");
            let others = pools
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| !json::text(it, "/id").eq_ignore_ascii_case(pool));
            *pools = others.cloned().chain([json!({ "id": pool })]).collect();
        }
    }
}

impl ScaleSet {
    fn take_in(&mut self, name: String, origin: Origin, world: &mut World) -> Outcome {
        let model = self.vm_model.as_deref().filter(|_| self.is_flexible() && self.find(&name).is_none());
        let refusal = "only a Flexible set with a VM profile takes in a VM, and only under a new name";
        let model = model.ok_or_else(|| InterventionError::Refused(refusal.to_owned()))?;
        let model = if origin == Origin::Attached { model.of_attached_vm() } else { model.clone() };
        self.add_outsider(name, origin, model, world);
        Ok(())
    }

    fn slot_of(&self, id: &str) -> Result<Slot, InterventionError> {
        self.find_active(id).ok_or_else(|| InterventionError::NoSuchInstance(id.to_owned()))
    }

    fn autoscale(&mut self, capacity: usize, world: &mut World) -> Outcome {
        if self.vm_model.is_none() || capacity > model::MAX_CAPACITY {
            return Err(InterventionError::Refused(format!("the set cannot have {capacity} instances")));
        }
        self.scale_to(capacity, world);
        Ok(())
    }

    pub(super) fn remove(&mut self, id: &str, world: &mut World) -> Outcome {
        self.delete_instance(self.slot_of(id)?, None, world);
        self.model.set_capacity(self.active().count());
        self.move_etag(world);
        Ok(())
    }
}
