//! Azure's own upgrades: `Automatic` and `Rolling` mode, and OS upgrades.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::ServeResult;
use super::call::CallKind;
use super::error::ArmError;
use super::fault::Effect;
use super::image::Image;
use super::instance::{Instance, Protection, Slot, Work};
use super::model::UpgradeMode;
use super::operation::OperationId;
use super::set::ScaleSet;
use super::world::{Event, World};
use crate::{json, time};

const POLICY: &str = "/properties/upgradePolicy/rollingUpgradePolicy";
const NO_ROLLBACK: &str = "/properties/upgradePolicy/automaticOSUpgradePolicy/disableAutomaticRollback";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    /// Apply a new model.
    Model,
    /// Install the latest image, at somebody's request.
    Os,
    /// Install an image that has just been published, and restore disks that it leaves unhealthy.
    AutomaticOs,
}

#[derive(Debug, strum::AsRefStr)]
enum Status {
    RollingForward,
    Completed,
    Cancelled(Timestamp),
    Faulted(ArmError),
}

/// One rolling upgrade.
#[derive(Debug)]
pub(crate) struct Upgrade {
    purpose: Purpose,
    operation: OperationId,
    status: Status,
    started_at: Timestamp,
    pending: Vec<Slot>,
    /// The instances in progress, each with the image that it had.
    batch: Vec<(Slot, Image)>,
    /// The instances that were healthy when their batch ended.
    successful: Vec<Slot>,
    failed: usize,
}

impl ScaleSet {
    pub(super) fn is_upgrading(&self) -> bool {
        self.upgrade.as_ref().is_some_and(|upgrade| matches!(upgrade.status, Status::RollingForward))
    }

    /// Moves stale instances after a write, if the upgrade mode says so. `operation` waits for them.
    pub(super) fn follow_upgrade_policy(&mut self, operation: OperationId, world: &mut World) {
        let stale = self.candidates(|instance| !self.is_latest(instance.planned_model(), world));
        match self.model.upgrade_mode() {
            UpgradeMode::Automatic => {
                for slot in stale {
                    let Some(work) = self.upgrade_work(slot, Purpose::Model, world) else { continue };
                    self.enqueue(slot, work, Some(operation), world);
                }
            }
            UpgradeMode::Rolling if !stale.is_empty() => self.begin(Purpose::Model, stale, operation, world),
            UpgradeMode::Rolling | UpgradeMode::Manual => {}
        }
    }

    pub(super) fn follow_new_image(&mut self, family: &str, world: &mut World) {
        let follows = self.vm_model.as_ref().is_some_and(|model| model.image.is_of(family));
        if follows && self.model.upgrades_os() && !self.is_deleting() {
            let operation = world.start_operation(CallKind::StartOsUpgrade);
            self.begin(Purpose::AutomaticOs, self.on_old_image(world), operation, world);
        }
    }

    pub(super) fn start_os_upgrade(&mut self, effect: Effect, world: &mut World) -> ServeResult {
        self.check_not_deleting()?;
        if self.is_flexible() {
            return Err(ArmError::uniform_only("osRollingUpgrade"));
        }
        let operation = world.start_operation(CallKind::StartOsUpgrade);
        if effect == Effect::Whole {
            self.begin(Purpose::Os, self.on_old_image(world), operation, world);
        }
        Ok(self.accepted(operation, 0))
    }

    pub(super) fn cancel_upgrade(&mut self, effect: Effect, world: &mut World) -> ServeResult {
        if !self.is_upgrading() {
            return Err(ArmError::not_allowed("There is no ongoing Rolling Upgrade to cancel."));
        }
        if effect == Effect::Whole {
            self.end(Status::Cancelled(world.now), world);
        }
        Ok(self.accepted(world.start_operation(CallKind::CancelRollingUpgrade), 0))
    }

    fn candidates(&self, wanted: impl Fn(&Instance) -> bool) -> Vec<Slot> {
        let open = self.active().filter(|instance| instance.protection != Protection::ScaleSetActions);
        open.filter(|instance| wanted(instance)).map(|instance| instance.slot).collect()
    }

    pub(super) fn on_old_image(&self, world: &World) -> Vec<Slot> {
        let Some(model) = &self.vm_model else { return Vec::new() };
        let latest = world.current_image(model);
        self.candidates(|instance| !instance.disk.image.same_as(&latest))
    }

    /// Only a new image brings a new disk, so new custom data alone never reaches the guest this way.
    fn upgrade_work(&self, slot: Slot, purpose: Purpose, world: &World) -> Option<Work> {
        let model = self.vm_model.clone()?;
        if purpose == Purpose::Model && model.image.same_as(&self.instances.get(&slot)?.planned_model().image)
        {
            return Some(Work::Update(model));
        }
        let image = world.current_image(&model);
        Some(Work::Replace(model, image))
    }

    fn begin(&mut self, purpose: Purpose, mut pending: Vec<Slot>, operation: OperationId, world: &mut World) {
        if self.is_upgrading() {
            self.end(Status::Faulted(ArmError::preempted()), world);
        }
        if self.model.is_on(&format!("{POLICY}/prioritizeUnhealthyInstances")) {
            pending.sort_by_key(|slot| self.instances[slot].is_serving(world.now));
        }
        world.operations.hold(operation);
        self.upgrade = Some(Upgrade {
            purpose,
            operation,
            status: Status::RollingForward,
            started_at: world.now,
            pending,
            batch: Vec::new(),
            successful: Vec::new(),
            failed: 0,
        });
        self.step_after(world.duration(|timing| timing.model_write), operation, world);
    }

    fn end(&mut self, status: Status, world: &mut World) {
        if let Some(upgrade) = &mut self.upgrade {
            upgrade.failed += std::mem::take(&mut upgrade.batch).len();
            upgrade.status = status;
            world.operations.release(upgrade.operation, world.now, upgrade.error());
        }
    }

    fn step_after(&self, delay: Duration, operation: OperationId, world: &mut World) {
        // Never at once, or a wait for health would keep time from passing.
        let delay = delay.max(Duration::from_millis(1));
        world.schedule(delay, Event::UpgradeStep { set: self.key.clone(), operation });
    }

    pub(super) fn step_upgrade(&mut self, operation: OperationId, world: &mut World) {
        let current = |upgrade: &mut Upgrade| {
            upgrade.operation == operation && matches!(upgrade.status, Status::RollingForward)
        };
        let Some(mut upgrade) = self.upgrade.take_if(current) else { return };
        let next = if upgrade.batch.is_empty() {
            self.start_batch(&mut upgrade, world)
        } else {
            self.check_batch(&mut upgrade, world)
        };
        self.upgrade = Some(upgrade);
        self.update_peak(world.now);
        match next {
            Next::Wait(delay) => self.step_after(delay, operation, world),
            Next::End(status) => self.end(status, world),
        }
    }

    fn start_batch(&mut self, upgrade: &mut Upgrade, world: &mut World) -> Next {
        upgrade.pending.retain(|slot| self.instances.get(slot).is_some_and(Instance::is_active));
        if upgrade.pending.is_empty() {
            return Next::End(Status::Completed);
        }
        let total = self.active().count();
        let unhealthy = self.active().filter(|instance| is_unhealthy(instance, world.now)).count();
        if unhealthy * 100 > total * self.percent("maxUnhealthyInstancePercent") {
            let when = if upgrade.successful.len() + upgrade.failed == 0 { "Before" } else { "In" };
            return Next::breach(&format!("MaxUnhealthyInstancePercentExceeded{when}RollingUpgrade"));
        }
        let size =
            (total * self.percent("maxBatchInstancePercent") / 100).clamp(1, self.gather_zone(upgrade));
        for slot in upgrade.pending.drain(..size) {
            upgrade.batch.push((slot, self.instances[&slot].disk.image.clone()));
            let Some(work) = self.upgrade_work(slot, upgrade.purpose, world) else { continue };
            self.enqueue(slot, work, None, world);
        }
        Next::check_again(world)
    }

    /// Moves the instances that may share the next batch to the front of those pending, and counts them.
    fn gather_zone(&self, upgrade: &mut Upgrade) -> usize {
        let spans_zones = self.model.is_on(&format!("{POLICY}/enableCrossZoneUpgrade"));
        let zone = &self.instances[&upgrade.pending[0]].zone;
        let may_join = |slot: &Slot| spans_zones || self.instances[slot].zone == *zone;
        upgrade.pending.sort_by_key(|slot| !may_join(slot));
        upgrade.pending.partition_point(may_join)
    }

    fn check_batch(&mut self, upgrade: &mut Upgrade, world: &mut World) -> Next {
        let health_wait = world.duration(|timing| timing.health_wait);
        let undecided = |instance: &Instance| {
            !instance.jobs.is_empty()
                || instance.is_down(world.now) && world.now < time::after(instance.settled_at, health_wait)
        };
        if upgrade.batch.iter().filter_map(|(slot, _)| self.instances.get(slot)).any(undecided) {
            return Next::check_again(world);
        }
        let restores = upgrade.purpose == Purpose::AutomaticOs && !self.model.is_on(NO_ROLLBACK);
        for (slot, old_image) in std::mem::take(&mut upgrade.batch) {
            let failed = self.instances.get(&slot).filter(|instance| instance.is_down(world.now));
            let Some(failed) = failed else {
                upgrade.successful.push(slot);
                continue;
            };
            upgrade.failed += 1;
            if restores {
                self.enqueue(slot, Work::Replace(Arc::clone(&failed.model), old_image), None, world);
            }
        }
        let upgraded = upgrade.successful.len() + upgrade.failed;
        let passed = upgrade.successful.iter().filter_map(|slot| self.instances.get(slot));
        let died = passed.filter(|instance| is_unhealthy(instance, world.now)).count();
        if (upgrade.failed + died) * 100 > upgraded * self.percent("maxUnhealthyUpgradedInstancePercent") {
            return Next::breach("MaxUnhealthyUpgradedInstancePercentExceededInRollingUpgrade");
        }
        if upgrade.pending.is_empty() {
            return Next::Wait(Duration::ZERO);
        }
        let pause: SignedDuration = self.pause().parse().unwrap_or_default();
        Next::Wait(world.settings.scaled(pause.unsigned_abs()))
    }

    fn pause(&self) -> &str {
        json::at(self.model.json(), POLICY)["pauseTimeBetweenBatches"].as_str().unwrap_or("PT0S")
    }

    fn percent(&self, name: &str) -> usize {
        let stated = json::at(self.model.json(), POLICY)[name].as_u64();
        stated.and_then(|percent| percent.min(100).try_into().ok()).unwrap_or(20)
    }

    pub(super) fn latest_upgrade(&self) -> Result<Value, ArmError> {
        let upgrade = self.upgrade.as_ref().ok_or_else(ArmError::no_entity)?;
        let (action, acted_at) = match upgrade.status {
            Status::Cancelled(at) => ("Cancel", at),
            _ => ("Start", upgrade.started_at),
        };
        let mut body = json!({
            "type": "Microsoft.Compute/virtualMachineScaleSets/rollingUpgrades",
            "location": self.model.location(),
            "properties": {
                "policy": {
                    "maxBatchInstancePercent": self.percent("maxBatchInstancePercent"),
                    "maxUnhealthyInstancePercent": self.percent("maxUnhealthyInstancePercent"),
                    "maxUnhealthyUpgradedInstancePercent": self.percent("maxUnhealthyUpgradedInstancePercent"),
                    "pauseTimeBetweenBatches": self.pause(),
                },
                "runningStatus": {
                    "code": upgrade.status.as_ref(),
                    "startTime": time::ticks(upgrade.started_at),
                    "lastAction": action,
                    "lastActionTime": time::ticks(acted_at),
                },
                "progress": {
                    "successfulInstanceCount": upgrade.successful.len(),
                    "failedInstanceCount": upgrade.failed,
                    "inProgressInstanceCount": upgrade.batch.len(),
                    "pendingInstanceCount": upgrade.pending.len(),
                },
            },
        });
        json::fill(&mut body, "/properties/error", upgrade.error().as_ref().map(ArmError::json));
        Ok(body)
    }
}

/// An instance that is merely starting or warming up is not held against an upgrade.
fn is_unhealthy(instance: &Instance, now: Timestamp) -> bool {
    instance.jobs.is_empty() && instance.warm_at <= now && instance.is_down(now)
}

enum Next {
    Wait(Duration),
    End(Status),
}

impl Next {
    fn check_again(world: &World) -> Self {
        Self::Wait(world.duration(|timing| timing.reimage / 8))
    }

    fn breach(code: &str) -> Self {
        let message = "Rolling Upgrade failed: more instances are unhealthy than its policy allows.";
        Self::End(Status::Faulted(ArmError::new(409, code, message)))
    }
}

impl Upgrade {
    fn error(&self) -> Option<ArmError> {
        match &self.status {
            Status::RollingForward | Status::Completed => None,
            Status::Faulted(error) => Some(error.clone()),
            Status::Cancelled(_) => {
                let message = "Rolling Upgrade failed as upgrade was canceled while it was in progress.";
                Some(ArmError::new(409, "RollingUpgradeCanceled", message))
            }
        }
    }
}
