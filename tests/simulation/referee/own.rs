//! Runs that rollset starts by itself: a campaign's rolls, and drift repairs.

use rollset_engine::Target;
use rollset_spec::Image;
use serde_json::{Value, json};

use super::Referee;

impl Referee {
    /// Gives such a run the request that a person would have sent for it, under the set's own rules.
    ///
    /// The `campaigns` tests judge whether the run should have started. Sets share these request ids, so they must
    /// share their `rollout` too.
    pub(super) fn meet_own_run(&mut self, target: &Target, id: &str, job: &Value) {
        if self.requests.contains_key(id) {
            return;
        }
        let mut earlier = self.sets.get(target).into_iter().flat_map(|set| set.turns.iter().rev());
        let rollout = earlier.find_map(|id| self.requests.get(id)?.get("rollout"));
        let request = match job["action"].as_str() {
            Some("follow") => {
                let image: Image = serde_json::from_value(job["image"].clone()).unwrap();
                json!({ "action": "roll", "image": image.to_string(), "rollout": rollout })
            }
            Some("repair") => json!({ "action": "repair", "rollout": rollout }),
            Some("rollback") => json!({ "action": "rollback" }),
            _ => return self.breach(6, format!("nobody asked for {id}: {job}")),
        };
        self.count("own run");
        self.requests.insert(id.to_owned(), request);
    }
}
