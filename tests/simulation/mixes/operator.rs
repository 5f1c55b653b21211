//! The requests and controls that a seed's operator sends.

use rollset_spec::OWNER_TAG;
use serde_json::{Value, json};

use super::{BAD_IMAGES, SeededRun, pick};
use crate::set::{self, Health};
use crate::support::checks;

impl SeededRun {
    pub(super) fn control(&mut self) {
        let control = pick(
            &mut self.random,
            &[
                "pause",
                "resume",
                "resume",
                "approve",
                "approve",
                "cancel",
                "rollback",
                "rollback",
                "configure",
            ],
        );
        let mut request = self.set.ask(control);
        if control == "configure" {
            request["rollout"] = self.any_rollout();
            request["rollout"]
                .as_object_mut()
                .unwrap()
                .retain(|key, _| !["mode", "reimage"].contains(&key.as_str()));
        }
        if control == "resume" && self.has_checks && self.random.bool() {
            request["override"] = json!(pick(&mut self.random, &checks::KINDS));
            request["note"] = json!("the check is wrong");
        }
        self.world.send(&request);
    }

    pub(super) fn ask(&mut self) {
        let is_foreign =
            self.world.find_truth(&self.set).is_some_and(|truth| truth.model["tags"][OWNER_TAG].is_null());
        if self.random.u8(..10) < if is_foreign { 7 } else { 2 } {
            let image =
                pick(&mut self.random, &[None, Some(1), Some(2), Some(BAD_IMAGES[0]), Some(BAD_IMAGES[1])]);
            let rollout = if self.random.u8(..3) == 0 { json!({}) } else { self.any_rollout() };
            return drop(self.world.send(&self.set.with_rollout(rollout).roll(image)));
        }
        let (set, random) = (&mut self.set, &mut self.random);
        match random.u8(..if self.keeps_secrets { 13 } else { 20 }) {
            0 => return drop(self.world.send(&set.ask("delete"))),
            1 => {
                let location = pick(random, &["westeurope", "northeurope"]);
                set.arguments["location"] = json!(location);
                return drop(
                    self.world.send(&set.with_rollout(json!({ "max_disruption": "replace" })).apply()),
                );
            }
            2 => return drop(self.world.send_text(&json!({ "spec": set::password(0) }).to_string())),
            3..=5 => set.image = Some(random.u32(..3)),
            6 => (set.image, set.instances) = (Some(pick(random, &[0, 1, BAD_IMAGES[0]])), random.usize(..6)),
            7 => set.arguments["data_disk"] = (0..random.u8(..3)).map(set::data_disk).collect(),
            8..=10 => set.image = Some(pick(random, &BAD_IMAGES)),
            13..=16 => set.data = random.u32(..3),
            17 => set.password = random.u32(..3),
            18 => set.script = Some(random.u32(..3)),
            11 => set.size = pick(random, &["Standard_D2s_v5", "Standard_D4s_v5"]),
            12 if set.arguments["automatic_instance_repair"].is_object() => {
                set.arguments["automatic_instance_repair"]["action"] =
                    json!(pick(random, &["Replace", "Restart"]));
            }
            12 => set.arguments["tags"] = json!({ "release": random.u8(..).to_string() }),
            _ => (set.image, set.data) = (Some(random.u32(..3)), random.u32(..3)),
        }
        self.set.rollout = self.any_rollout();
        self.world.send(&if is_foreign && self.random.bool() { self.set.adopt() } else { self.set.apply() });
    }

    fn any_rollout(&mut self) -> Value {
        let random = &mut self.random;
        let mut rollout = json!({ "health_timeout": "2m" });
        if random.u8(..4) == 0 {
            rollout["on_failure"] = json!("rollback");
        }
        if self.set.health == Health::None && random.u8(..3) > 0 {
            rollout["health"] = json!("running");
        }
        if self.set.upgrade_mode == "Manual" {
            rollout["max_unavailable"] =
                random.choice([json!(1), json!(2), json!("50%"), json!("100%")]).unwrap();
            rollout["canary"] = json!(random.u8(..3));
            if random.u8(..3) == 0 {
                rollout.as_object_mut().unwrap().remove("canary");
                rollout["stages"] = set::any_stages(random);
            }
            if random.u8(..3) == 0 {
                rollout["max_surge"] = random.choice([json!(1), json!(2), json!("50%")]).unwrap();
                if random.bool() {
                    rollout["max_unavailable"] = json!(0);
                }
            }
            let has_canary = rollout.get("canary").is_some();
            match random.u8(..12) {
                0 => rollout["mode"] = json!("model_only"),
                1 => rollout["reimage"] = json!("always"),
                2 => rollout["require_approval"] = json!(has_canary),
                3 if has_canary => rollout["canary_soak"] = json!("1m"),
                4 => rollout["max_failed"] = json!(1),
                5 | 6 => {
                    let on_timeout = pick(random, &["halt", "skip", "proceed"]);
                    rollout["drain"] = json!({ "url": "https://hooks.test/drain", "timeout": "1m", "on_timeout": on_timeout });
                }
                7 => {
                    rollout["window"] =
                        json!([{ "start": "08:00", "end": "08:06" }, { "start": "08:15", "end": "07:00" }]);
                }
                8 => rollout["min_serving"] = json!(random.u8(1..4)),
                _ => {}
            }
        }
        if self.has_checks && random.u8(..5) > 0 {
            rollout["checks"] = checks::any(random);
            rollout.as_object_mut().unwrap().remove("drain");
        }
        rollout
    }
}
