//! For any valid spec, nothing is left to do after an apply or an export, however Azure respells it.

use rollset_simulator::{Noise, Settings};
use serde_json::{Value, json};

use crate::seeds;
use crate::world::{Setup, World};

fn noisy(seed: u64) -> World {
    World::new(Setup {
        azure: Settings { seed, noise: Noise::ALL, ..Settings::recorded() },
        ..Setup::default()
    })
}

#[track_caller]
fn assert_nothing_to_do(world: &World, request: &Value) {
    let preview = world.plan(request);
    let plan = &preview.plan;
    assert!(
        !world.has_work(request) && plan.changes.is_empty() && plan.refusals.is_empty(),
        "{preview:?}\nfor {request}"
    );
}

/// Fills in the secrets that an export leaves to its user.
fn supply_secrets(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.len() == 1 && fields.contains_key("env") => {
            *value = json!("Supplied-Pw-1!");
        }
        Value::Object(fields) => fields.values_mut().for_each(supply_secrets),
        Value::Array(items) => items.iter_mut().for_each(supply_secrets),
        _ => {}
    }
}

#[test]
fn a_plan_is_empty_after_an_apply_and_after_an_export() {
    seeds::each(seeds::chosen(60), |seed| {
        let (world, request) = (noisy(seed), rollset_spec::arbitrary_request(seed));
        let asked = world.send(&request);
        let run = world.finish(&asked);
        assert_eq!(run.state, rollset_compute::RunState::Succeeded, "{:?}\nfor {request}", run.reason);
        assert_nothing_to_do(&world, &request);

        let mut exported = rollset_spec::export(&world.live(&asked.target)).request;
        supply_secrets(&mut exported);
        // An export is for a store that does not know the set, and so cannot tell that its secrets differ.
        world.succeed(&json!({ "action": "release", "target": asked.target }));
        assert_nothing_to_do(&world, &exported);
    });
}
