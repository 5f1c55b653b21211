//! The health of a backend pool's members, from Azure Load Balancer and Application Gateway.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use rollset_compute::{Health, LoadBalancers, Probe, ProbeReport};
use serde_json::Value;

use super::transport::Call;
use super::{Arm, NETWORK_API_VERSION, Result, failure, items, operation, promptly};

fn is_gateway(id: &str) -> bool {
    id.split('/').nth(7).is_some_and(|kind| kind.eq_ignore_ascii_case("applicationGateways"))
}

fn id_of(reference: &Value) -> Option<String> {
    reference["id"].as_str().map(str::to_lowercase)
}

/// How long a probe takes to call a member down, and one interval more, since it runs to its own schedule.
fn lag(interval: u64, misses: u64) -> Duration {
    Duration::from_secs(interval.saturating_mul(misses.saturating_add(1)).min(3600))
}

/// One rule for each probe of each pool. Rules that share both have the same to say.
fn rules_of(balancer: &Value, pools: &[String]) -> Vec<Probe> {
    let (properties, mut found) = (&balancer["properties"], BTreeMap::new());
    for rule in items(&properties["loadBalancingRules"]) {
        let of_rule = &rule["properties"];
        let named = items(&of_rule["backendAddressPools"]).iter().chain([&of_rule["backendAddressPool"]]);
        let mut own: Vec<_> = named.filter_map(id_of).filter(|pool| pools.contains(pool)).collect();
        own.dedup();
        let (Some(probe), Some(id), false) = (id_of(&of_rule["probe"]), rule["id"].as_str(), own.is_empty())
        else {
            continue;
        };
        let settings = items(&properties["probes"]).iter().find(|it| id_of(it).as_ref() == Some(&probe));
        let number = |key: &str| settings.and_then(|it| it["properties"][key].as_u64());
        let lag = lag(
            number("intervalInSeconds").unwrap_or(15),
            number("probeThreshold").max(number("numberOfProbes")).unwrap_or(2),
        );
        found.entry((probe, own.clone())).or_insert(Probe { id: id.to_owned(), pools: own, lag });
    }
    found.into_values().collect()
}

/// A gateway probes every pool that it routes to, by default every 30 s, and calls a server down after three misses.
fn gateway_probe(id: &str, gateway: &Value, pools: &[String]) -> Option<Probe> {
    let properties = &gateway["properties"];
    let rules = ["requestRoutingRules", "routingRules", "urlPathMaps"]
        .into_iter()
        .flat_map(|key| items(&properties[key]));
    let routes: Vec<_> = rules.map(|rule| rule.to_string().to_lowercase()).collect();
    let is_routed = |pool: &&String| {
        pool.starts_with(&format!("{id}/"))
            && (routes.is_empty() || routes.iter().any(|it| it.contains(&format!("\"{pool}\""))))
    };
    let pools: Vec<_> = pools.iter().filter(is_routed).cloned().collect();
    let lags = items(&properties["probes"]).iter().map(|probe| {
        let number = |key: &str| probe["properties"][key].as_u64();
        lag(number("interval").unwrap_or(30), number("unhealthyThreshold").unwrap_or(3))
    });
    (!pools.is_empty()).then(|| Probe { id: id.to_owned(), pools, lag: lags.max().unwrap_or(lag(30, 3)) })
}

/// `None` where the state says nothing about the member.
fn rule_health(member: &Value) -> Option<Health> {
    match (member["state"].as_str()?, member["reason"].as_str().unwrap_or_default()) {
        ("Up", "Up_Admin") => None,
        ("Up", "Up_Probe_Success") => Some(Health::Healthy),
        ("Up", "Up_Probe_AllDownIsUp") => Some(Health::Unhealthy),
        ("Down", reason) if reason != "NA" => Some(Health::Unhealthy),
        // It has not been probed yet, or has just missed a probe.
        _ => Some(Health::Initializing),
    }
}

/// The specification has `Up` and `Down`, and traffic has `Healthy` and `Unhealthy`.
fn server_health(server: &Value) -> Health {
    match server["health"].as_str().unwrap_or_default() {
        "Healthy" | "Up" => Health::Healthy,
        "Unhealthy" | "Down" | "Partial" | "Draining" => Health::Unhealthy,
        _ => Health::Initializing,
    }
}

fn members(probe: &Probe, report: &Value) -> Vec<(String, Health)> {
    let of_rule = items(&report["loadBalancerBackendAddresses"]).iter().filter_map(|member| {
        let configuration = &member["networkInterfaceIPConfigurationId"];
        Some((
            configuration.as_str().map(str::to_lowercase).or_else(|| id_of(configuration))?,
            rule_health(member)?,
        ))
    });
    let is_asked =
        |pool: &&Value| id_of(&pool["backendAddressPool"]).is_some_and(|id| probe.pools.contains(&id));
    let settings = items(&report["backendAddressPools"])
        .iter()
        .filter(is_asked)
        .flat_map(|it| items(&it["backendHttpSettingsCollection"]));
    let servers = settings.flat_map(|setting| items(&setting["servers"]));
    of_rule
        .chain(servers.filter_map(|it| Some((id_of(&it["ipConfiguration"])?, server_health(it)))))
        .collect()
}

#[async_trait]
impl LoadBalancers for Arm {
    async fn probes(&self, owner: &str, pools: &[String]) -> Result<Vec<Probe>> {
        let url = self.resource_url(owner, &[], NETWORK_API_VERSION);
        let body = self.exchange(None, Call::get(url)).await?.into_object()?;
        Ok(if is_gateway(owner) {
            Vec::from_iter(gateway_probe(owner, &body, pools))
        } else {
            rules_of(&body, pools)
        })
    }

    async fn backend_health(&self, probe: &Probe, pending: Option<&str>) -> Result<ProbeReport> {
        let action = if is_gateway(&probe.id) { "backendhealth" } else { "health" };
        let call = match pending {
            Some(url) => Call::get(self.transport.trusted_url(url)?),
            None => Call::action(self.resource_url(&probe.id, &[action], NETWORK_API_VERSION)),
        };
        let reply = promptly(self.exchange(None, call)).await?;
        if reply.status != 202 {
            return Ok(ProbeReport::Ready(members(probe, &reply.into_object()?)));
        }
        // The result is at `Location`, even where `Azure-AsyncOperation` is sent too.
        let url = operation::link(&reply, "location").or(pending.map(str::to_owned));
        let url = url.ok_or_else(|| failure::malformed("a load balancer names no place for its answer"))?;
        Ok(ProbeReport::Pending { url, retry_after: reply.retry_after() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_probe_that_succeeds_is_health() {
        for (state, reason, health) in [
            ("Up", "Up_Probe_Success", Some(Health::Healthy)),
            ("Up", "Up_Admin", None),
            ("Up", "Up_Probe_AllDownIsUp", Some(Health::Unhealthy)),
            ("Up", "Up_Probe_ApproachingUnhealthyThreshold", Some(Health::Initializing)),
            ("Down", "NA", Some(Health::Initializing)),
            ("Down", "Down_Probe_HttpStatusCodeError", Some(Health::Unhealthy)),
            ("", "", Some(Health::Initializing)),
        ] {
            assert_eq!(rule_health(&json!({ "state": state, "reason": reason })), health, "{reason}");
        }
    }
}
