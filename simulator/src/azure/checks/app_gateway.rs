//! Application Gateways, and the health of their backends.

use serde_json::{Value, json};

use super::balancer::{passed, resource};
use super::intervention::{ApplicationGateway, require, require_id};
use super::nic::Member;
use super::not_found;
use crate::azure::error::ArmError;
use crate::azure::intervention::Outcome;
use crate::azure::operation::Style;
use crate::azure::route::Incoming;
use crate::azure::world::World;
use crate::azure::{Azure, ServeResult, found};

const TYPE: &str = "Microsoft.Network/applicationGateways";
const POOLS: &str = "backendAddressPools";
const SETTINGS: &str = "backendHttpSettingsCollection";

impl ApplicationGateway {
    fn child_id(&self, list: &str, name: &str) -> String {
        format!("{}/{list}/{name}", self.id)
    }

    fn child(&self, list: &str, name: &str, properties: Value) -> Value {
        resource(&self.id, &self.child_id(list, name), &format!("{TYPE}/{list}"), properties)
    }

    fn setting_names(&self) -> impl Iterator<Item = String> {
        (1..=self.settings).map(|number| format!("settings{number}"))
    }

    fn server(&self, member: &Member, world: &World) -> Value {
        let lag = u64::from(self.interval_seconds) * u64::from(self.threshold);
        let [up, down] = if world.settings.checks.gateway_says_up_and_down {
            ["Up", "Down"]
        } else {
            ["Healthy", "Unhealthy"]
        };
        let (health, log) = match passed(&member.vm_id, lag, world) {
            Some(true) => (up, "Success. Received 200 status code"),
            Some(false) => {
                (down, "Cannot connect to server. Check if application is running on correct port.")
            }
            None => ("Unknown", "The backend health status could not be retrieved."),
        };
        json!({
            "address": member.address,
            "ipConfiguration": { "id": member.id },
            "health": health,
            "healthProbeLog": log,
        })
    }
}

impl Azure {
    pub(in crate::azure) fn declare_gateway(&mut self, gateway: ApplicationGateway) -> Outcome {
        require_id(&gateway.id, &[TYPE])?;
        require(
            gateway.pools.iter().all(|name| !name.is_empty() && !name.contains('/')),
            "`pools` must hold names",
        )?;
        require(gateway.threshold > 0, "`threshold` must be 1 or more")?;
        self.checks.gateways.insert(gateway.id.to_lowercase(), gateway);
        Ok(())
    }

    fn gateway(&self, id: &str) -> Result<&ApplicationGateway, ArmError> {
        self.checks.gateways.get(&id.to_lowercase()).ok_or_else(|| not_found(id))
    }

    pub(super) fn get_gateway(&self, id: &str) -> ServeResult {
        let gateway = self.gateway(id)?;
        let pool = |name: &String| {
            let members = self.members(&gateway.child_id(POOLS, name));
            let links: Value = members.iter().map(|member| json!({ "id": member.id })).collect();
            gateway.child(POOLS, name, json!({ "backendAddresses": [], "backendIPConfigurations": links }))
        };
        let setting = |name: String| {
            let probe = json!({ "id": gateway.child_id("probes", "probe") });
            gateway.child(SETTINGS, &name, json!({ "port": 80, "protocol": "Http", "probe": probe }))
        };
        let probe = json!({
            "protocol": "Http",
            "path": "/",
            "interval": gateway.interval_seconds,
            "timeout": gateway.interval_seconds,
            "unhealthyThreshold": gateway.threshold,
        });
        let properties = json!({
            "sku": { "name": "Standard_v2", "tier": "Standard_v2" },
            "operationalState": "Running",
            POOLS: gateway.pools.iter().map(pool).collect::<Value>(),
            SETTINGS: gateway.setting_names().map(setting).collect::<Value>(),
            "probes": [gateway.child("probes", "probe", probe)],
        });
        let mut body = resource(&gateway.id, &gateway.id, TYPE, properties);
        body["location"] = self.world.settings.standalone.group_location.as_str().into();
        Ok(found(&body))
    }

    pub(super) fn backend_health(&mut self, incoming: &Incoming, id: &str) -> ServeResult {
        let gateway = self.gateway(id)?;
        let pool = |name: &String| {
            let id = gateway.child_id(POOLS, name);
            let servers: Value =
                self.members(&id).iter().map(|member| gateway.server(member, &self.world)).collect();
            let settings = gateway.setting_names().map(|name| gateway.child_id(SETTINGS, &name));
            let settings =
                settings.map(|id| json!({ "backendHttpSettings": { "id": id }, "servers": servers }));
            json!({ "backendAddressPool": { "id": id }, SETTINGS: settings.collect::<Value>() })
        };
        let result = json!({ POOLS: gateway.pools.iter().map(pool).collect::<Value>() });
        Ok(self.world.deliver_later(incoming, Style::Gateway, result))
    }
}
