//! Network security groups, and their rules, inline or as children.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::accept::{Draft, refusal};
use super::{ResourceId, Standalone, Verb};
use crate::azure::error::{ArmError, Checked};
use crate::azure::route::Incoming;
use crate::azure::world::World;
use crate::azure::{ServeResult, Served, found};
use crate::http::Response;
use crate::json::{self, at, fill, items, text};

pub(super) const RULES: &str = "/properties/securityRules";

/// A rule gives each of these once: as a string, or as a list under the plural name.
const ENDS: [(&str, &str); 4] = [
    ("/sourcePortRange", "/sourcePortRanges"),
    ("/destinationPortRange", "/destinationPortRanges"),
    ("/sourceAddressPrefix", "/sourceAddressPrefixes"),
    ("/destinationAddressPrefix", "/destinationAddressPrefixes"),
];

/// A PUT that leaves the rules out deletes them.
pub(super) fn accept(draft: &mut Draft<'_>) -> Checked {
    let mut places = BTreeSet::new();
    let mut rules = Vec::new();
    for rule in items(&draft.model, RULES) {
        let (name, mut properties) = (text(rule, "/name"), rule["properties"].clone());
        json::remove(&mut properties, "/provisioningState");
        check_rule(name, &properties)?;
        if !places.insert((text(&properties, "/direction").to_lowercase(), properties["priority"].as_u64())) {
            let message = format!("Security rule {name} has the priority and direction of another.");
            return Err(refusal("SecurityRuleConflict", message));
        }
        rules.push(complete(name, properties));
    }
    *json::slot(&mut draft.model, RULES) = rules.into();
    Ok(())
}

fn check_rule(name: &str, rule: &Value) -> Checked {
    let refuse = |code, problem: &str| Err(refusal(code, format!("Security rule '{name}' {problem}.")));
    if name.is_empty() || ["/protocol", "/access", "/direction"].iter().any(|key| text(rule, key).is_empty())
    {
        return refuse("InvalidRequestFormat", "needs a name, a protocol, an access and a direction");
    }
    if !rule["priority"].as_u64().is_some_and(|priority| (100..=4096).contains(&priority)) {
        return refuse("SecurityRuleInvalidPriority", "needs a priority from 100 to 4096");
    }
    for (one, many) in ENDS {
        let (single, list) = (text(rule, one), items(rule, many));
        if single.is_empty() == list.is_empty() {
            return refuse("SecurityRuleParametersMissing", &format!("needs one of {one} and {many}"));
        }
        let mut listed = list.iter().map(|item| item.as_str().unwrap_or_default());
        if one.contains("Port") {
            let is_range = |range: &str| range.splitn(2, '-').all(|port| port.parse::<u16>().is_ok());
            if !(listed.all(is_range) && (matches!(single, "" | "*") || is_range(single))) {
                return refuse("SecurityRuleInvalidPortRange", "has an invalid port range");
            }
        } else if !listed.all(|prefix| prefix.split('/').next().is_some_and(is_address)) {
            // Service tags and `*` are allowed only in the singular.
            return refuse("SecurityRuleParameterContainsUnsupportedValue", "lists what is not an address");
        }
    }
    Ok(())
}

fn is_address(text: &str) -> bool {
    text.parse::<std::net::IpAddr>().is_ok()
}

fn complete(name: &str, mut properties: Value) -> Value {
    for (_, many) in ENDS {
        fill(&mut properties, many, json!([]));
    }
    json!({ "name": name, "properties": properties })
}

/// The rules that every group has.
pub(super) fn default_rules() -> Value {
    let rules = [
        ("AllowVnetInBound", 65_000, "VirtualNetwork", "VirtualNetwork"),
        ("AllowAzureLoadBalancerInBound", 65_001, "AzureLoadBalancer", "*"),
        ("DenyAllInBound", 65_500, "*", "*"),
        ("AllowVnetOutBound", 65_000, "VirtualNetwork", "VirtualNetwork"),
        ("AllowInternetOutBound", 65_001, "*", "Internet"),
        ("DenyAllOutBound", 65_500, "*", "*"),
    ];
    let rule = |(name, priority, source, destination): (&str, u32, &str, &str)| {
        let properties = json!({
            "description": format!("From {source} to {destination}"),
            "protocol": "*",
            "sourcePortRange": "*",
            "destinationPortRange": "*",
            "sourceAddressPrefix": source,
            "destinationAddressPrefix": destination,
            "access": if name.starts_with("Allow") { "Allow" } else { "Deny" },
            "priority": priority,
            "direction": if name.ends_with("InBound") { "Inbound" } else { "Outbound" },
        });
        complete(name, properties)
    };
    rules.into_iter().map(rule).collect()
}

impl Standalone {
    /// A rule's write is a write of its group, except that recordings show several accepted at once.
    pub fn serve_rule(
        &mut self,
        incoming: &Incoming,
        id: &ResourceId,
        name: &str,
        verb: Verb,
        world: &mut World,
    ) -> ServeResult {
        let is_it = |rule: &Value| text(rule, "/name").eq_ignore_ascii_case(name);
        let shown = |all: &Self, world: &mut World| {
            items(&all.show(&id.key(), world)?, RULES).iter().find(|rule| is_it(rule)).cloned()
        };
        let group = self.get(id).ok_or_else(|| id.not_found())?;
        let (existing, mut rules): (Vec<_>, Vec<_>) =
            items(&group.model, RULES).iter().cloned().partition(is_it);
        let rule = match verb {
            Verb::Get => return Ok(found(&shown(self, world).ok_or_else(ArmError::no_entity)?)),
            Verb::Delete if existing.is_empty() => return Ok(Response::empty(204).into()),
            Verb::Delete => None,
            Verb::Put | Verb::Patch => {
                Some(json!({ "name": name, "properties": at(&incoming.body()?, "/properties") }))
            }
        };
        if group.deletion().is_some() {
            group.check_free()?;
        }
        rules.extend(rule.clone());
        let mut model = group.model.clone();
        *json::slot(&mut model, RULES) = rules.into();
        let started = self.write(incoming, id, model, world)?;
        let status = if existing.is_empty() { 201 } else { 200 };
        let response = match rule {
            Some(rule) => Response::of(status, &shown(self, world).unwrap_or(rule)),
            None => Response::empty(202),
        };
        Ok(Served { started, ..response.into() })
    }
}
