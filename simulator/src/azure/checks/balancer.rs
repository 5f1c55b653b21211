//! Load balancers, and the health of their rules.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::history::Activity;
use super::intervention::{AdminState, BalancingRule, LoadBalancer, SetAdminState, require, require_id};
use super::nic::Member;
use super::{name_of, not_found};
use crate::azure::error::ArmError;
use crate::azure::intervention::{InterventionError, Outcome};
use crate::azure::operation::Style;
use crate::azure::route::Incoming;
use crate::azure::world::{Event, World};
use crate::azure::{Azure, ServeResult, Served, found};
use crate::json::{self, fill};
use crate::random::Random;
use crate::time;

const TYPE: &str = "Microsoft.Network/loadBalancers";
const FIRST_VERSION_WITH_HEALTH: &str = "2024-03-01";
const FRONTEND: &str = "frontend";
const PROBE: &str = "probe";

/// Whether a guest passed its probe `seconds` ago. None if it did not exist then.
pub(super) fn passed(vm_id: &str, seconds: u64, world: &World) -> Option<bool> {
    let (guest, then) = (world.guests.get(vm_id)?, time::before(world.now, Duration::from_secs(seconds)));
    guest.at(then).map(|_| guest.serving_at(then).is_some())
}

/// A resource of the network provider, or a child of one, whose parent has the id `root`.
pub(super) fn resource(root: &str, id: &str, kind: &str, mut properties: Value) -> Value {
    properties["provisioningState"] = "Succeeded".into();
    let etag = format!("W/\"{}\"", Random::derived(0, &[root.as_bytes()]).uuid());
    json!({ "name": name_of(id), "id": id, "etag": etag, "type": kind, "properties": properties })
}

impl LoadBalancer {
    fn child_id(&self, list: &str, name: &str) -> String {
        format!("{}/{list}/{name}", self.id)
    }

    fn child(&self, list: &str, name: &str, properties: Value) -> Value {
        resource(&self.id, &self.child_id(list, name), &format!("{TYPE}/{list}"), properties)
    }

    fn links(&self, wanted: impl Fn(&BalancingRule) -> bool) -> Value {
        let rules = self.rules.iter().filter(|rule| wanted(rule));
        rules.map(|rule| json!({ "id": self.child_id("loadBalancingRules", &rule.name) })).collect()
    }

    fn pool_id(&self, name: &str) -> String {
        self.child_id("backendAddressPools", name)
    }

    fn rule(&self, rule: &BalancingRule) -> Value {
        let pool = json!({ "id": self.pool_id(&rule.pool) });
        let mut properties = json!({
            "frontendIPConfiguration": { "id": self.child_id("frontendIPConfigurations", FRONTEND) },
            "frontendPort": 80,
            "backendPort": 80,
            "protocol": "Tcp",
            "idleTimeoutInMinutes": 4,
            "loadDistribution": "Default",
            "enableFloatingIP": false,
            "enableDestinationServiceEndpoint": false,
            "enableTcpReset": false,
            "allowBackendPortConflict": false,
            "disableOutboundSnat": false,
            "backendAddressPool": pool,
            "backendAddressPools": [pool],
        });
        fill(&mut properties, "/probe/id", rule.probed.then(|| self.child_id("probes", PROBE)));
        self.child("loadBalancingRules", &rule.name, properties)
    }

    fn probe(&self) -> Option<Value> {
        let mut properties = json!({
            "protocol": "Http",
            "port": 80,
            "requestPath": "/",
            "intervalInSeconds": self.interval_seconds,
            "numberOfProbes": self.threshold,
            "probeThreshold": self.threshold,
            "loadBalancingRules": self.links(|rule| rule.probed),
        });
        fill(&mut properties, "/noHealthyBackendsBehavior", self.all_down_is_up.then_some("AllProbedUp"));
        self.rules.iter().any(|rule| rule.probed).then(|| self.child("probes", PROBE, properties))
    }

    /// What the probe alone says of a member.
    fn probe_reason(&self, member: &Member, world: &World) -> &'static str {
        let interval = u64::from(self.interval_seconds);
        match passed(&member.vm_id, interval * u64::from(self.threshold), world) {
            None => "NA",
            Some(false) => "Down_Probe_HttpEndpointUnreachable",
            Some(true) if passed(&member.vm_id, interval, world) == Some(false) => {
                "Up_Probe_ApproachingUnhealthyThreshold"
            }
            Some(true) => "Up_Probe_Success",
        }
    }
}

impl Azure {
    pub(in crate::azure) fn declare_balancer(&mut self, balancer: LoadBalancer) -> Outcome {
        require_id(&balancer.id, &[TYPE])?;
        let is_name = |name: &str| !name.is_empty() && !name.contains('/');
        require(
            balancer.rules.iter().all(|rule| is_name(&rule.name) && is_name(&rule.pool)),
            "a rule needs a name and a pool's name",
        )?;
        require(balancer.threshold > 0, "`threshold` must be 1 or more")?;
        self.checks.balancers.insert(balancer.id.to_lowercase(), balancer);
        Ok(())
    }

    pub(in crate::azure) fn set_admin_state(&mut self, change: &SetAdminState) -> Outcome {
        let pool = change.pool.to_lowercase();
        let mut pools =
            self.checks.balancers.values().flat_map(|lb| lb.rules.iter().map(|rule| lb.pool_id(&rule.pool)));
        if !pools.any(|known| known.eq_ignore_ascii_case(&pool)) {
            return Err(InterventionError::NoSuchResource(change.pool.clone()));
        }
        let vm_id = self.named_guest(change.set.as_deref(), &change.instance)?;
        self.checks.admin_states.insert((pool, vm_id), change.state);
        Ok(())
    }

    fn balancer(&self, id: &str) -> Result<&LoadBalancer, ArmError> {
        self.checks.balancers.get(&id.to_lowercase()).ok_or_else(|| not_found(id))
    }

    fn admin_state(&self, pool: &str, member: &Member) -> Option<&'static str> {
        match self.checks.admin_states.get(&(pool.to_lowercase(), member.vm_id.clone()))? {
            AdminState::None => None,
            AdminState::Up => Some("Up"),
            AdminState::Down => Some("Down"),
        }
    }

    fn pool(&self, balancer: &LoadBalancer, name: &str) -> Value {
        let id = balancer.pool_id(name);
        let members = self.members(&id);
        let entry = |member: &Member| {
            // Recorded: the entries have generated names, and no address.
            let name = Random::derived(0, &[member.vm_id.as_bytes(), member.id.as_bytes()]).uuid();
            let mut properties = json!({ "networkInterfaceIPConfiguration": { "id": member.id } });
            fill(&mut properties, "/adminState", self.admin_state(&id, member));
            let kind = format!("{TYPE}/backendAddressPools/loadBalancerBackendAddresses");
            resource(&balancer.id, &format!("{id}/loadBalancerBackendAddresses/{name}"), &kind, properties)
        };
        let mut properties = json!({
            "loadBalancerBackendAddresses": members.iter().map(entry).collect::<Value>(),
            "loadBalancingRules": balancer.links(|rule| rule.pool.eq_ignore_ascii_case(name)),
        });
        if !members.is_empty() {
            properties["backendIPConfigurations"] =
                members.iter().map(|member| json!({ "id": member.id })).collect();
        }
        balancer.child("backendAddressPools", name, properties)
    }

    pub(super) fn get_pool(&self, id: &str, name: &str) -> ServeResult {
        let balancer = self.balancer(id)?;
        let rule = balancer.rules.iter().find(|rule| rule.pool.eq_ignore_ascii_case(name));
        Ok(found(&self.pool(balancer, &rule.ok_or_else(ArmError::no_entity)?.pool)))
    }

    pub(super) fn get_balancer(&self, id: &str) -> ServeResult {
        let balancer = self.balancer(id)?;
        let pools: BTreeSet<_> = balancer.rules.iter().map(|rule| &rule.pool).collect();
        let frontend =
            json!({ "privateIPAllocationMethod": "Dynamic", "loadBalancingRules": balancer.links(|_| true) });
        let properties = json!({
            "resourceGuid": Random::derived(self.world.settings.seed, &[balancer.id.as_bytes()]).uuid(),
            "frontendIPConfigurations": [balancer.child("frontendIPConfigurations", FRONTEND, frontend)],
            "backendAddressPools": pools.iter().map(|name| self.pool(balancer, name)).collect::<Value>(),
            "loadBalancingRules": balancer.rules.iter().map(|rule| balancer.rule(rule)).collect::<Value>(),
            "probes": balancer.probe().into_iter().collect::<Value>(),
            "inboundNatRules": [],
            "inboundNatPools": [],
            "outboundRules": [],
        });
        let mut body = resource(&balancer.id, &balancer.id, TYPE, properties);
        body["location"] = self.world.settings.standalone.group_location.as_str().into();
        body["tags"] = json!({});
        body["sku"] = json!({ "name": "Standard", "tier": "Regional" });
        Ok(found(&body))
    }

    pub(super) fn rule_health(&mut self, incoming: &Incoming, id: &str, name: &str) -> ServeResult {
        if incoming.query("api-version").is_none_or(|version| version.as_ref() < FIRST_VERSION_WITH_HEALTH) {
            let message = format!("Rule health needs api-version {FIRST_VERSION_WITH_HEALTH} or later.");
            return Err(ArmError::new(400, "NoRegisteredProviderFound", message));
        }
        let balancer = self.balancer(id)?;
        let rule = balancer.rules.iter().find(|rule| rule.name.eq_ignore_ascii_case(name));
        let rule = rule.ok_or_else(ArmError::no_entity)?;
        if !rule.probed {
            return Err(ArmError::bad_request("Health is not available for a rule that has no probe."));
        }
        let (pool, world) = (balancer.pool_id(&rule.pool), &self.world);
        let members = self.members(&pool);
        let all_down = members.iter().all(|member| !balancer.probe_reason(member, world).starts_with("Up"));
        let entry = |member: &Member| {
            let period = world.guests.get(&member.vm_id).and_then(|guest| guest.at(world.now));
            let reason = match self.admin_state(&pool, member) {
                _ if period.is_some_and(|period| period.state.activity == Activity::Off) => "",
                Some("Up") => "Up_Admin",
                Some(_) => "Down_Admin",
                None if all_down && balancer.all_down_is_up => "Up_Probe_AllDownIsUp",
                None => balancer.probe_reason(member, world),
            };
            json!({
                "ipAddress": member.address,
                "networkInterfaceIPConfigurationId": member.id,
                "state": if reason == "NA" { Some("Down") } else { reason.split('_').next() },
                "reason": reason,
            })
        };
        let entries: Vec<_> = members.iter().map(entry).collect();
        let count = |state| entries.iter().filter(|entry| json::text(entry, "/state") == state).count();
        let result =
            json!({ "up": count("Up"), "down": count("Down"), "loadBalancerBackendAddresses": entries });
        Ok(self.world.deliver_later(incoming, Style::Network, result))
    }
}

impl World {
    /// The 202 of a health call. Its result describes this moment, however late it is fetched.
    pub(super) fn deliver_later(&mut self, incoming: &Incoming, style: Style, result: Value) -> Served {
        let operation = self.open_derived_operation(incoming.kind, style);
        self.operations.get_mut(operation).result = Some(result);
        self.schedule(
            self.settings.scaled(self.settings.checks.health_result),
            Event::OperationMayEnd(operation),
        );
        Served::accepted(operation, &self.settings.standalone.group_location)
    }
}
