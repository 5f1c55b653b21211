//! The second half of the demo: a fleet follows its image, and a scheduled check finds drift.

use std::time::Duration;

use rollset_simulator::{Intervention, Replica, SetTruth};
use serde_json::{Value, json};

use super::{Demo, ROLLOUT, definition, publish, request, serves};
use crate::error::{Error, Result};

/// Each set with its wave.
const SETS: [(&str, u32); 2] = [("staging", 0), ("production", 1)];

const IMAGE: &str = "api";

impl Demo {
    pub(super) async fn follow_an_image(&mut self) -> Result<()> {
        self.say("\n7. Two more sets follow another image, in waves. A pipeline publishes version 1.1.0.");
        let [staging, production] = SETS.map(|(name, wave)| {
            request(name, 1, &definition(IMAGE), &format!("{ROLLOUT}\nfollow_image: {{ wave: {wave} }}"))
        });
        tokio::try_join!(self.sandbox.request(&staging), self.sandbox.request(&production))?;

        let regions = vec![Replica::after("westeurope", 0.5)];
        self.sandbox.azure.intervene(publish(IMAGE, "1.1.0".to_owned(), regions)).map_err(Error::other)?;
        let is_image = |id: &str| id.eq_ignore_ascii_case(&definition(IMAGE));
        self.await_status(|row| row["target"].as_str().is_some_and(is_image)).await?;
        let campaign = self.sandbox.rollset(&["wait", &definition(IMAGE), "--timeout", "2m"], "").await?;

        self.check_state(&campaign["run"], "succeeded");
        let [staging, production] = [self.truth_of(SETS[0].0)?, self.truth_of(SETS[1].0)?];
        let has_it = |set: &SetTruth| set.instances.iter().all(|instance| serves(instance, "1.1.0"));
        self.check("both sets run image 1.1.0 and serve", has_it(&staging) && has_it(&production));
        let ends = staging.disruptions.last().zip(production.disruptions.first());
        let is_in_order = ends.is_some_and(|(last, first)| last.time < first.time);
        self.check("production was touched only after staging", is_in_order);
        Ok(())
    }

    pub(super) async fn find_drift(&mut self) -> Result<()> {
        self.say("\n8. Somebody resizes production in the portal, and the hourly timer fires.");
        let set = self.truth_of(SETS[1].0)?.id;
        let resize =
            Intervention::ChangeModel { set, patch: json!({ "sku": { "name": "Standard_D8s_v5" } }) };
        self.sandbox.azure.intervene(resize).map_err(Error::other)?;
        self.sandbox.host.fire_timer("drift_check").await.map_err(Error::other)?;

        let status = self.await_status(|row| row["drift"]["drifted"] == true).await?;
        let [field, wanted, found] =
            ["field", "wanted", "found"].map(|key| status["drift"]["fields"][0][key].as_str().unwrap_or("?"));
        self.say(&format!("   rollset says: {field}: wanted {wanted}, found {found}"));
        let size = self.truth_of(SETS[1].0)?.model["sku"]["name"].clone();
        self.check("it found what Azure has, and changed nothing", size == found && found != wanted);
        Ok(())
    }

    /// Waits for a row of `rollset status`.
    async fn await_status(&self, is_it: impl Fn(&Value) -> bool) -> Result<Value> {
        for _ in 0..300 {
            let rows = self.sandbox.rollset(&["status"], "").await?;
            if let Some(row) = rows.as_array().into_iter().flatten().find(|row| is_it(row)) {
                return Ok(row.clone());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(self.sandbox.failure("nothing came of it"))
    }
}
