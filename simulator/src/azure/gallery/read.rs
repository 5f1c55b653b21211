//! The list of a definition's versions, and the GET of one.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::version::{Replication, State, Version};
use super::{is_version_name, region};
use crate::azure::error::ArmError;
use crate::azure::page::page;
use crate::azure::route::Incoming;
use crate::azure::world::World;
use crate::azure::{Azure, ServeResult, Served, found};
use crate::{json, time};

const STORAGE: &str = "Standard_LRS";

impl Azure {
    pub(in crate::azure) fn list_versions(&mut self, incoming: &Incoming, definition: &str) -> Served {
        let everywhere = self.everywhere();
        let versions = self.world.images.versions(definition).into_iter();
        let versions = versions.map(|(name, version)| (name.clone(), (name, version)));
        page(incoming, versions, &mut self.world, |(name, version), world| {
            render(definition, &name, &version, &everywhere, world)
        })
    }

    pub(in crate::azure) fn get_version(
        &self,
        incoming: &Incoming,
        definition: &str,
        name: &str,
    ) -> ServeResult {
        let version = if is_version_name(name) { self.world.images.version(definition, name) } else { None };
        let version = version.ok_or_else(|| {
            let segment = |index| definition.split('/').nth(index).unwrap_or_default();
            let kind = format!("galleries/{}/images/{}/versions", segment(8), segment(10));
            ArmError::no_resource(&format!("Microsoft.Compute/{kind}"), segment(4), name)
        })?;
        let everywhere = self.everywhere();
        let mut body = render(definition, name, &version, &everywhere, &self.world);
        if incoming.expands("ReplicationStatus") {
            let replications = version.replications.as_deref().unwrap_or(&everywhere);
            body["properties"]["replicationStatus"] = status(replications, self.world.now);
        }
        Ok(found(&body))
    }

    /// What a version that is in every region shows. Azure has no wildcard, so each has to be named.
    fn everywhere(&self) -> Vec<Replication> {
        let in_use = self.sets.values().map(|set| set.model.location().to_owned());
        let regions: BTreeSet<_> = region::known().chain(in_use).collect();
        regions.into_iter().map(Replication::finished).collect()
    }
}

fn render(
    definition: &str,
    name: &str,
    version: &Version,
    everywhere: &[Replication],
    world: &World,
) -> Value {
    let replications = version.replications.as_deref().unwrap_or(everywhere);
    let targets = replications.iter().map(|replication| {
        let name = region::display_name(&replication.region);
        let mut target = json!({ "name": name, "regionalReplicaCount": 1, "storageAccountType": STORAGE });
        json::fill(&mut target, "/excludeFromLatest", replication.excluded);
        target
    });
    json!({
        "name": name,
        "id": format!("{definition}/versions/{name}"),
        "type": "Microsoft.Compute/galleries/images/versions",
        "location": replications.first().map(|source| &source.region),
        "properties": {
            "publishingProfile": {
                "targetRegions": targets.collect::<Value>(),
                "replicaCount": 1,
                "excludeFromLatest": version.excluded,
                "publishedDate": time::ticks(version.published_at),
                "storageAccountType": STORAGE,
            },
            "storageProfile": { "osDiskImage": { "sizeInGB": 30, "hostCaching": "ReadWrite", "source": {} } },
            "provisioningState": provisioning_state(version, replications, world),
        },
    })
}

fn provisioning_state(version: &Version, replications: &[Replication], world: &World) -> &'static str {
    let states = || replications.iter().map(|replication| replication.state(world.now));
    let busy = states().any(|state| state == State::Replicating);
    if busy && !world.settings.unconfirmed.succeeded_while_replicating {
        if version.edited { "Updating" } else { "Creating" }
    } else if states().all(|state| state == State::Failed) {
        "Failed"
    } else {
        "Succeeded"
    }
}

fn status(replications: &[Replication], now: Timestamp) -> Value {
    let any = |state| replications.iter().any(|replication| replication.state(now) == state);
    let aggregated = match (any(State::Replicating), any(State::Failed)) {
        (true, _) => "InProgress",
        (false, true) => "Failed",
        (false, false) => "Completed",
    };
    let summary = replications.iter().map(|replication| {
        let state = replication.state(now);
        // Unlike `targetRegions`, the recorded summary does not use display names.
        let mut entry =
            json!({ "region": replication.region, "state": state, "progress": replication.percent(now) });
        if state == State::Failed {
            entry["details"] = "The image could not be copied to this region.".into();
        }
        entry
    });
    json!({ "aggregatedState": aggregated, "summary": summary.collect::<Value>() })
}
