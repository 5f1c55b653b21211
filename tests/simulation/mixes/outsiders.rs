//! What other people and services do to a seed's set.

use rollset_simulator::{Intervention, Power, Protection};
use serde_json::json;

use super::{SeededRun, pick};
use crate::set::{self, Health, Kind};
use crate::support::checks;

impl SeededRun {
    pub(super) fn external_change(&mut self) {
        if self.set.image.is_none() && self.random.u8(..3) == 0 {
            self.newest = self.newest.max(10) + 1;
            if self.random.bool() {
                self.spoil(self.newest);
            }
            let (image, version) = (set::image_definition(), format!("1.{}.0", self.newest));
            return self.world.intervene(Intervention::PublishImage { image, version });
        }
        let (set, random) = (self.set.id(), &mut self.random);
        let instances = self.world.find_truth(&self.set).map(|truth| truth.instances).unwrap_or_default();
        let sick = instances
            .iter()
            .find(|it| !it.serving && !it.busy && !it.stopped)
            .map(|it| it.instance_id.clone());
        let instance = random.choice(instances).map(|instance| instance.instance_id).unwrap_or_default();
        let name = format!("added{}", random.u8(..3));
        if self.has_checks && random.u8(..3) == 0 {
            return self.trouble_a_check(instance);
        }
        let can_protect = self.set.kind == Kind::Uniform;
        self.world.try_to_intervene(match random.u8(..20) {
            14..=16 if let Some(instance) = sick => Intervention::ReplaceInstance { set, instance },
            0..=2 => Intervention::Autoscale { set, capacity: random.usize(..=6) },
            3 | 4 => Intervention::DeleteInstance { set, instance },
            5 | 6 => {
                let power = pick(random, &[Power::Stopped, Power::Deallocated, Power::Running]);
                Intervention::SetPower { set, instance, power }
            }
            7 if can_protect => Intervention::Protect { set, instance, from: Protection::ScaleSetActions },
            8 | 9 if self.set.health != Health::None => Intervention::MakeUnhealthy { set, instance },
            17 if !can_protect => Intervention::AttachVm { set, name },
            18 if !can_protect => Intervention::AddStandbyVm { set, name },
            19 => Intervention::AddBackendPool { set, pool: set::pool(&name) },
            10 => Intervention::AddExtension { set, name },
            11 => {
                let profile = json!({ "storageProfile": { "imageReference": { "id": set::image(7) } } });
                Intervention::ChangeModel {
                    set,
                    patch: json!({ "properties": { "virtualMachineProfile": profile } }),
                }
            }
            _ => Intervention::AddTag { set, name, value: "by somebody else".to_owned() },
        });
    }

    fn trouble_a_check(&mut self, instance: String) {
        let (world, rule) = (&self.world, checks::alert_rule());
        match self.random.u8(..7) {
            0 => world.declare(json!({ "kind": "fire_alert", "id": rule })),
            1 => world.declare(json!({ "kind": "silence_metrics", "image": set::image(1) })),
            2 => world.declare(json!({ "kind": "script", "image": set::image(1), "seconds": 200 })),
            3 => drop(world.state().hooks.silent.insert(instance)),
            4 => drop(world.state().hooks.silent.insert(String::new())),
            5 => drop(world.state().hooks.stuck.insert(instance)),
            _ => drop(world.state().hooks.leaders.insert(instance)),
        }
    }
}
