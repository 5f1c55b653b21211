//! What ARM tells a caller of its own access. The simulator reports these actions, and refuses no call for lack of one.

use serde_json::json;

use crate::azure::{Azure, Served, found};

impl Azure {
    /// Sets the actions that callers are told they have, at every scope. At first that is `*`.
    pub fn report_actions(&mut self, actions: &[&str]) {
        self.checks.actions = Some(actions.iter().map(ToString::to_string).collect());
    }

    pub(super) fn list_permissions(&self) -> Served {
        let actions = self.checks.actions.as_ref().map_or(json!(["*"]), |actions| json!(actions));
        found(&json!({ "value": [{ "actions": actions, "notActions": [] }] }))
    }
}
