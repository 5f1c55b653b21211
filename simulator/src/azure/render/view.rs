//! Instance views: the running state of an instance or a set.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::machine::computer_name;
use crate::azure::error::ArmError;
use crate::azure::instance::{EXTENSION_FAILURE, Health, Instance, Origin, Power};
use crate::azure::model::HealthStates;
use crate::azure::set::ScaleSet;
use crate::azure::world::World;
use crate::json::{fill, text};
use crate::time;

fn status(code: &str, level: &str, display: &str) -> Value {
    json!({ "code": code, "level": level, "displayStatus": display })
}

fn succeeded() -> Value {
    status("ProvisioningState/succeeded", "Info", "Provisioning succeeded")
}

fn with(mut status: Value, key: &str, value: impl Into<Value>) -> Value {
    status[key] = value.into();
    status
}

pub(crate) fn instance_view(set: &ScaleSet, instance: &Instance, world: &World) -> Value {
    let mut view = json!({
        "platformUpdateDomain": 0,
        "platformFaultDomain": 0,
        "computerName": computer_name(instance),
        "hyperVGeneration": "V2",
        "disks": [disk(&instance.disk.name.as_str().into(), instance.disk.written_at)],
        "statuses": [provisioning(instance), power(instance)],
    });
    if !set.is_flexible() {
        view["placementGroupId"] = set.unique_id.as_str().into();
    }
    if !instance.is_stopped() && !instance.is_disrupted() {
        view["vmAgent"] = agent(true, world.now);
        fill(&mut view, "/extensions", Some(extensions(instance)).filter(|all| !all.is_empty()));
    }
    if instance.origin == Origin::StandbyPool {
        view["isVMInStandbyPool"] = true.into();
    }
    fill(&mut view, "/vmHealth/status", health(instance, world));
    view
}

fn provisioning(instance: &Instance) -> Value {
    let failure = instance.failure.as_ref().map(|failure| &failure.error);
    let settled_at = instance.jobs.is_empty().then_some(instance.settled_at);
    provisioning_status(instance.provisioning_state(), failure, settled_at)
}

/// Only a settled state has a time.
pub(crate) fn provisioning_status(
    state: &str,
    failure: Option<&ArmError>,
    settled_at: Option<Timestamp>,
) -> Value {
    let Some(settled_at) = settled_at else {
        return status(&format!("ProvisioningState/{}", state.to_lowercase()), "Info", state);
    };
    let settled = failure.map_or_else(succeeded, |error| {
        let code = format!("ProvisioningState/failed/{}", error.code);
        with(status(&code, "Error", "Provisioning failed"), "message", error.message.as_str())
    });
    with(settled, "time", time::ticks(settled_at))
}

/// A VM that is being updated or reimaged goes on saying that it runs: the reading that misleads most.
fn power(instance: &Instance) -> Value {
    let state = match instance.power {
        Power::Running if instance.provisioning_state() == "Creating" => "starting",
        Power::Running => "running",
        Power::Stopped => "stopped",
        Power::Deallocated => "deallocated",
    };
    power_status(state)
}

pub(crate) fn power_status(state: &str) -> Value {
    status(&format!("PowerState/{state}"), "Info", &format!("VM {state}"))
}

pub(crate) fn agent(is_ready: bool, now: Timestamp) -> Value {
    let state = if is_ready {
        status("ProvisioningState/succeeded", "Info", "Ready")
    } else {
        status("ProvisioningState/Unavailable", "Warning", "Not Ready")
    };
    json!({ "vmAgentVersion": "2.11.1.4", "statuses": [with(state, "time", time::whole_seconds(now))] })
}

pub(crate) fn disk(name: &Value, written_at: Timestamp) -> Value {
    json!({ "name": name, "statuses": [with(succeeded(), "time", time::ticks(written_at))] })
}

fn extensions(instance: &Instance) -> Vec<Value> {
    let failed = instance.failure.as_ref().and_then(|failure| failure.extension.as_deref());
    let failure = status("ProvisioningState/failed/1", "Error", "Provisioning failed");
    let failure = with(failure, "message", EXTENSION_FAILURE);
    let success = with(succeeded(), "message", "Enable succeeded");
    let mut views = Vec::new();
    for extension in instance.model.extensions() {
        let (name, properties) = (text(extension, "/name"), &extension["properties"]);
        let mut view = json!({
            "name": name,
            "type": format!("{}.{}", text(properties, "/publisher"), text(properties, "/type")),
            "typeHandlerVersion": text(properties, "/typeHandlerVersion"),
            "statuses": [if failed == Some(name) { &failure } else { &success }],
        });
        if let Some(message) = &instance.custom_metrics
            && instance.model.health_extension() == Some(extension)
        {
            let custom = status("ComponentStatus/CustomMetrics/succeeded", "Info", "Provisioning succeeded");
            view["substatuses"] = json!([with(custom, "message", message.as_str())]);
        }
        views.push(view);
    }
    if views.is_empty()
        && let Some(name) = failed
    {
        views.push(json!({ "name": name, "statuses": [failure] }));
    }
    views
}

fn health(instance: &Instance, world: &World) -> Option<Value> {
    let is_booting = instance.is_disrupted() || world.now < instance.warm_at;
    let is_probed = instance.model.health == Some(HealthStates::Probe);
    if is_booting && is_probed && world.settings.unconfirmed.probe_is_silent_after_boot {
        return None;
    }
    let (health, read_at) = instance.health(world.now)?;
    let (state, level) = match health {
        Health::Healthy => ("healthy", "Info"),
        Health::Initializing => ("initializing", "Info"),
        Health::Unhealthy => ("unhealthy", "Error"),
        Health::Unknown => ("unknown", "Warning"),
    };
    // Azure gives whole seconds. Where a whole reimage is shorter, a client could not order the two.
    let coarse = world.duration(|timing| timing.warm_up) >= Duration::from_secs(1);
    let time = if coarse { time::whole_seconds(read_at) } else { time::ticks(read_at) };
    let display = format!("The VM is reporting itself as {state}");
    Some(with(status(&format!("HealthState/{state}"), level, &display), "time", time))
}

pub(crate) fn set_view(set: &ScaleSet, world: &World) -> Value {
    let code = |state: &str| format!("ProvisioningState/{}", state.to_lowercase());
    let mut counts = BTreeMap::<_, usize>::new();
    for instance in set.instances.values() {
        *counts.entry(code(instance.provisioning_state())).or_default() += 1;
    }
    let summary: Vec<_> =
        counts.iter().map(|(code, count)| json!({ "code": code, "count": count })).collect();
    let state = set.provisioning_state(world);
    let mut own = status(&code(state), if state == "Failed" { "Error" } else { "Info" }, state);
    fill(&mut own, "/time", world.operations.get(set.last_write.0).ended_at.map(time::ticks));
    json!({ "virtualMachine": { "statusesSummary": summary }, "statuses": [own] })
}
