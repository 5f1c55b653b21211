//! Bad releases that pass their probe, and the services that can tell.

use rollset_simulator::Intervention;
use serde_json::{Value, json};

use super::World;
use crate::set::{self, MARKER, PROVIDERS};
use crate::support::checks::alert_rule;

impl World {
    /// Makes an intervention from its JSON form.
    #[track_caller]
    pub fn declare(&self, intervention: Value) {
        self.intervene(serde_json::from_value::<Intervention>(intervention).unwrap());
    }

    /// Makes a version serve errors, and use all its CPU, while its probe passes.
    pub fn degrade(&self, version: u32) {
        let image = set::image(version);
        self.declare(json!({ "kind": "degrade", "image": image, "error_rate": 0.5, "slower_by": 3.0 }));
        let error = format!("+ curl -H {MARKER}-token\n\u{1b}[2Jit serves errors\n");
        self.declare(
            json!({ "kind": "script", "contains": "check", "image": image, "exit_code": 7, "error": error }),
        );
    }

    /// Adds the alert rule that the checks name, which fires while any instance of this set or resource group is degraded.
    pub fn watch_with_alert(&self, scope: &str) {
        self.declare(json!({ "kind": "alert_rule", "id": alert_rule(), "watches": scope }));
    }

    /// Adds the load balancer and the gateway that [`set::Health`] names.
    pub fn add_load_balancers(&self) {
        let [balancer, gateway] = ["loadBalancers/front", "applicationGateways/front"]
            .map(|it| format!("{PROVIDERS}/Microsoft.Network/{it}"));
        self.declare(
            json!({ "kind": "load_balancer", "id": balancer, "rules": [{ "name": "http", "pool": "web" }] }),
        );
        self.declare(
            json!({ "kind": "application_gateway", "id": gateway, "pools": ["web"], "settings": 2 }),
        );
    }
}
