//! What a campaign of five waves costs over 100 sets, and over 1,000.

use std::time::Duration;

use rollset_compute::RunState;
use rollset_simulator::Settings;
use serde_json::{Value, json};

use crate::common::{SCOPE, Store, World, id, image};
use crate::figure::{Figure, count};
use crate::set::{self, Set};
use crate::world::{self, Setup};
use crate::{fleet, usage};

const WAVES: [&str; 5] = ["one", "two", "three", "four", "five"];
const INSTANCES: usize = 3;

/// For ten times the sets.
const MOST_GROWTH: f64 = 12.0;

pub fn measure() -> Vec<Figure> {
    let costs = |sets| {
        let ([processor, memory], [traffic, calls]) =
            (crate::block_on(in_a_process(sets)), in_virtual_time(sets));
        [processor, memory, traffic, calls]
    };
    let (few, many) = (costs(100), costs(1000));
    let measures =
        [("processor time", "s"), ("peak memory", "MB"), ("store traffic", "MB"), ("ARM calls", "calls")];
    let figures = |(place, (measure, unit)): (usize, (&str, &'static str))| {
        [
            Figure::new(format!("{measure}, 100 sets"), few[place], unit),
            Figure::new(format!("{measure}, 1,000 sets"), many[place], unit),
            Figure::new(format!("growth of {measure}"), many[place] / few[place], "times")
                .at_most(MOST_GROWTH),
        ]
    };
    measures.into_iter().enumerate().flat_map(figures).collect()
}

fn file(image: &str, waves: [Value; 5]) -> Value {
    json!({ "action": "campaign", "name": "patch", "images": [image], "waves": Vec::from(waves) })
}

/// The seconds of processor time and the megabytes of one real `rollset apply`, which does all the work.
async fn in_a_process(sets: usize) -> [f64; 2] {
    let world = World::start(Store::Sqlite, Settings { page_size: 50, ..fleet::instant_azure() }).await;
    for number in 0..sets {
        let id = id(&format!("web{number}"));
        world.put_tagged(&id, INSTANCES, &image("1.0.0"), WAVES[number % 5]);
    }
    let wave = |name| json!({ "name": name, "scopes": [SCOPE], "tags": { "env": name }, "bake": "1s" });
    let running = world.feed("apply", file(&image("2.0.0"), WAVES.map(wave))).spawn();
    let (process, mut megabytes) = (running.id(), 0.0);
    while let Some(peak) = usage::try_megabytes(process, "VmHWM") {
        megabytes = peak;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let processor = usage::processor_time(process);
    running.end().await.exits(0);
    let instances = world.sets().into_iter().flat_map(|set| set.instances);
    assert_eq!(instances.filter(|it| it.exact_version.as_deref() == Some("2.0.0")).count(), sets * INSTANCES);
    [processor.as_secs_f64(), megabytes]
}

/// The megabytes read from the store and written to it, and the calls to ARM, with Azure's recorded durations.
fn in_virtual_time(sets: usize) -> [f64; 2] {
    let world = world::World::new(Setup::default());
    for number in 0..sets {
        world.put_foreign(&Set::of_env(&format!("web{number}"), WAVES[number % 5], "web", INSTANCES));
        // Azure limits how fast sets are created.
        world.wait(Duration::from_secs(3));
    }
    world.wait(Duration::from_mins(10));
    let earlier_calls = world.state().azure.calls().len();
    world.state().store_bytes = Some(0);
    let waves = WAVES.map(|name| set::wave(name, &json!({ "bake": "10m" })));
    world.send_text(&file(&set::image(1), waves).to_string());
    world.settle();
    let (bytes, calls) = {
        let state = world.state();
        (state.store_bytes.unwrap(), state.azure.calls().len() - earlier_calls)
    };
    assert_eq!(world.named("patch").unwrap().run.state, RunState::Succeeded);
    [count(bytes / 1000) / 1000.0, count(calls)]
}
