//! The one rule that a group keeps in its security group, among any that others add.

use serde_json::{Value, json};

use super::fields;
use crate::json;

/// The priority that the Terraform module gives its rule.
const PRIORITY: u16 = 101;

pub fn rule(port: &str, sources: &Value) -> Value {
    let properties = json!({
        "access": "Allow",
        "description": "The remote_port of the group, from its source_address_prefixes",
        "destinationAddressPrefix": "*",
        "destinationPortRange": port,
        "direction": "Inbound",
        "priority": PRIORITY,
        "protocol": "Tcp",
        "sourceAddressPrefixes": sources,
        "sourcePortRange": "*",
    });
    // A rule's name cannot contain `*`.
    json!({ "name": format!("allow_remote_{}_in_all", port.replace('*', "any")), "properties": properties })
}

/// Rewrites rollset's rule into the form that rollset writes, so that a rule which somebody opened to `*` shows as
/// a change and can be closed. Azure takes sources and ports in the singular or the plural, but not both:
/// <https://github.com/hashicorp/terraform-provider-azurerm/pull/29675>
pub fn normalize(security_group: &mut Value, wanted: &Value) {
    let ours: Vec<_> =
        json::items(wanted, fields::RULES.path).iter().map(|it| fields::RULES.key_of(it)).collect();
    for rule in json::items_mut(security_group, fields::RULES.path) {
        if !ours.contains(&fields::RULES.key_of(rule)) {
            continue;
        }
        let is_given = |value: &Value| !json::is_blank(value);
        if let Some(source) = json::remove(rule, "properties.sourceAddressPrefix").filter(is_given) {
            json::set(rule, "properties.sourceAddressPrefixes", json!([source]));
        }
        let ports = json::remove(rule, "properties.destinationPortRanges");
        if let Some(Value::Array(ports)) = ports.filter(is_given) {
            let ports: Vec<_> = ports.iter().map(json::plain).collect();
            json::set(rule, "properties.destinationPortRange", ports.join(",").into());
        }
    }
}

/// The refusal, if another inbound rule has the priority of rollset's rule.
pub fn priority_conflict(security_group: &Value) -> Option<String> {
    let is_in_our_place = |rule: &&Value| {
        rule["properties"]["priority"] == PRIORITY
            && json::plain(&rule["properties"]["direction"]).eq_ignore_ascii_case("Inbound")
    };
    (json::items(security_group, fields::RULES.path).iter().filter(is_in_our_place).count() > 1).then(|| {
        format!(
            "remote_port: another inbound rule has its priority, {PRIORITY}; give that rule another, \
             or name the port that it opens"
        )
    })
}
