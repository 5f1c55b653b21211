//! Seeded mixes of requests about a group, outside actors and faults.

use std::time::Duration;

use fastrand::Rng;
use rollset_compute::RunState;
use rollset_simulator::{Defect, Intervention, Power, ResourceKind, StandaloneSettings};
use serde_json::{Value, json};

use super::{BAD_IMAGE, Group, LARGER};
use crate::mixes::{any_azure, any_setup, pick};
use crate::referee::assert_few_are_waived;
use crate::support::checks;
use crate::world::{TestTarget, Trouble, World};
use crate::{seeds, set};

const DEFAULT_SEEDS: u64 = 30;

/// What the default seeds must cover. They are too few to be sure of the rarer faults.
#[rustfmt::skip]
const EXPECTED: &[&str] = &[
    "Crash", "Freeze", "LandLate", "throttle", "server_error", "refuse", "lose_request", "lose_reply",
    "fail_operation", "tag_resource", "change_resource", "delete_resource",
    "set_vm_power", "ended succeeded", "ended halted", "ended cancelled", "ended rolled_back",
    "promise 2 checked success", "promise 3 checked budget", "promise 4 checked replacement",
    "promise 6 checked data disk deletion", "promise 8 checked serving", "promise 9 checked destination",
    "promise 10 checked approval",
];

struct SeededRun {
    world: World,
    random: Rng,
    /// The group, as last requested.
    group: Group,
}

impl SeededRun {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut azure = any_azure(seed, &mut random);
        // Polling a group is slow to simulate, so most seeds speed Azure up and need fewer polls.
        azure.speed = pick(&mut random, &[1.0, 4.0, 4.0, 8.0, 8.0, 8.0]);
        azure.standalone = StandaloneSettings {
            new_nic_has_operation: random.bool(),
            nic_reserved_after_delete: random.bool(),
            network_honours_if_none_match: random.bool(),
            data_disks_grow_online: random.bool(),
            ..StandaloneSettings::default()
        };
        let setup = any_setup(azure, &mut random);
        let mut group = Group::of(random.u64(1..=3))
            .with("nb_public_ip", random.u64(..3))
            .with("boot_diagnostics", random.u8(..4) == 0)
            .with("delete_os_disk_on_termination", random.bool())
            .with("delete_data_disks_on_termination", random.bool());
        if random.u8(..3) == 0 {
            group = group.with("zone", "1");
        }
        if random.u8(..4) == 0 {
            group = group.with(
                "admin_password",
                json!({ "key_vault_secret": "https://prod.vault.azure.net/secrets/0" }),
            );
        }
        if *seeds::IS_ONE {
            println!("{setup:?}\n{group:?}");
        }
        Self { world: World::new(setup), random, group }
    }

    fn play(&mut self) {
        if self.random.u8(..4) != 0 {
            self.world.make(&self.group);
        }
        self.world
            .break_image(BAD_IMAGE, pick(&mut self.random, &[Defect::FailsProvisioning, Defect::Unhealthy]));
        self.world.degrade(2);
        self.world.watch_with_alert(set::PROVIDERS.trim_end_matches("/providers"));
        self.world.state().chaos.fault_rates =
            Trouble::ALL.into_iter().filter(|_| self.random.bool()).collect();
        if self.random.bool() {
            // A group makes far more writes than a set, and these are what it has to get right.
            self.world.state().chaos.fault_rates.insert(Trouble::Weather, 80);
        }
        self.ask();
        for _ in 0..self.random.usize(2..8) {
            let longest = pick(&mut self.random, &[2_000, 60_000, 200_000]);
            self.world.wait(Duration::from_millis(self.random.u64(..longest)));
            match self.random.u8(..8) {
                0..=2 => self.ask(),
                3 | 4 => {
                    let control = pick(
                        &mut self.random,
                        &["pause", "resume", "approve", "cancel", "rollback", "rollback"],
                    );
                    self.world.send(&json!({ "action": control, "target": self.group.id() }));
                }
                _ => self.external_change(),
            }
        }
        self.world.wait(Duration::from_secs(self.random.u64(..300)));
        self.world.state().chaos.fault_rates.clear();
        self.world.state().azure.clear_faults();
        self.world.release_held_runs(&self.group);
        self.world.audit();
        self.converge();
    }

    fn ask(&mut self) {
        let (group, random) = (&self.group, &mut self.random);
        let changed = match random.u8(..16) {
            0 => return drop(self.world.send(&group.delete())),
            1..=3 => group.with("nb_instances", random.u64(..5)),
            4 => group.with("nb_public_ip", random.u64(..4)),
            5 | 6 => group.with("vm_size", pick(random, &[LARGER, "Standard_D8s_v5"])),
            7..=9 => group.with_image(random.u32(..3)),
            10 => group.with_image(BAD_IMAGE),
            11 => group.with("custom_data", set::custom_data(random.u32(..3))),
            12 => group.with("nb_data_disk", random.u64(..3)),
            13 => group.with("data_disk_size_gb", pick(random, &[64, 128])),
            14 => group
                .with("boot_diagnostics", random.bool())
                .with("source_address_prefixes", json!(["10.0.0.0/8"]))
                .with("remote_port", pick(random, &["22", "443"])),
            _ => group.with("tags", json!({ "release": random.u8(..).to_string() })),
        };
        self.group = changed
            .with_rule(
                "max_unavailable",
                random.choice([json!(1), json!(2), json!("20%"), json!("50%")]).unwrap(),
            )
            .with_rule("canary", random.u8(..2))
            .with_rule("canary_soak", pick(random, &["0s", "0s", "1m"]))
            .with_rule("health", pick(random, &["running", "running", "running", "auto"]))
            .with_rule("on_failure", pick(random, &["halt", "halt", "rollback"]))
            .with_rule("require_approval", random.u8(..10) == 0)
            .with_rule("min_serving", pick(random, &[0, 0, 0, 1, 2]))
            .with_rule("stages", Value::Null);
        let checks = if random.u8(..3) == 0 { checks::any(random) } else { Value::Null };
        self.group = self.group.with_rule("checks", checks);
        if random.u8(..4) == 0 {
            let staged = self.group.with_rule("stages", set::any_stages(random));
            self.group = (["canary", "canary_soak", "require_approval"].into_iter())
                .fold(staged, |group, key| group.with_rule(key, Value::Null));
        }
        self.world.send(&self.group.apply());
    }

    fn external_change(&mut self) {
        let (truth, random) = (self.world.resources(), &mut self.random);
        let Some(any) = random.choice(&truth.resources) else { return };
        let id = random.choice(&truth.vms).map_or(&any.id, |vm| &vm.id).clone();
        let name = format!("added{}", random.u8(..));
        self.world.try_to_intervene(match random.u8(..8) {
            0 => Intervention::DeleteResource { id },
            1 if any.kind != ResourceKind::Disk => Intervention::DeleteResource { id: any.id.clone() },
            2 => Intervention::SetVmPower { id, power: pick(random, &[Power::Stopped, Power::Deallocated]) },
            3 => Intervention::ChangeResource {
                id,
                patch: json!({ "properties": { "hardwareProfile": { "vmSize": "Standard_E2s_v5" } } }),
            },
            4 => return self.world.attach_foreign_disk(&id, &name),
            5 => Intervention::TagResource { id, name, value: "by somebody else".to_owned() },
            _ => Intervention::TagResource { id: any.id.clone(), name, value: "by somebody else".to_owned() },
        });
    }

    /// Whatever the faults have left behind, one `apply` must repair, and one `delete` must remove.
    fn converge(&mut self) {
        let world = &self.world;
        // Long enough for a frozen worker to wake, and for the last of its calls to end.
        world.wait(Duration::from_mins(8));
        world.intervene(Intervention::MendAll);
        for vm in world.resources().vms.into_iter().filter(|vm| vm.stopped) {
            // rollset itself must start any VM that it has deallocated.
            if world.state().referee.was_stopped_by_others(&vm.name) {
                world.intervene(Intervention::SetVmPower { id: vm.id, power: Power::Running });
            }
        }
        let is_bad = self.group.spec["vm_os_id"] == set::image(BAD_IMAGE);
        let group = if is_bad { self.group.with_image(3) } else { self.group.clone() };
        let group = group
            .with_rule("max_unavailable", "100%")
            .with_rule("canary", 0)
            .with_rule("stages", Value::Null);
        let group = group.with_rule("require_approval", false).with_rule("health", "running");
        let group = group.with_rule("min_serving", 0).with_rule("checks", Value::Null);
        let run = world.run(&group.apply());
        assert_eq!(run.state, RunState::Succeeded, "promise 1: the last run is {run:?}");
        assert!(!world.has_work(&group.apply()), "promise 2: {:?}", world.plan(&group.apply()));
        world.succeed(&group.delete());
        assert!(world.resources().resources.iter().all(|left| left.kind == ResourceKind::Disk));
    }
}

#[test]
fn the_promises_hold_for_a_group_under_any_mix_of_faults() {
    let seeds = seeds::chosen(DEFAULT_SEEDS);
    let total = seeds::total(seeds.clone(), |seed| {
        let mut seeded = SeededRun::new(seed);
        seeded.play();
        seeded.world.coverage()
    });
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        let missing: Vec<_> = EXPECTED.iter().filter(|what| !total.contains_key(**what)).collect();
        assert!(missing.is_empty(), "no seed met {missing:?}");
        assert_few_are_waived(&total);
    }
}
