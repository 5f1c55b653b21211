//! One real `rollset serve` on SQLite, rolling many sets of 50 instances at once.

use std::time::{Duration, Instant};

use rollset_simulator::{Settings, Timing};
use serde_json::{Value, json};

use crate::common::{Store, World, id, image};
use crate::figure::{Figure, count};
use crate::usage;

const INSTANCES: usize = 50;

/// How much more than in proportion still counts as linear.
const SLACK: f64 = 1.2;

struct Cost {
    megabytes: f64,
    processor: Duration,
    wall: Duration,
}

pub fn measure() -> Vec<Figure> {
    let [few, many] = [200, 2000].map(|sets| (sets, crate::block_on(roll(sets))));
    let mut figures = Vec::new();
    for (sets, cost) in [&few, &many] {
        figures.extend([
            Figure::new(format!("{sets} sets: peak memory"), cost.megabytes, "MB").at_most(300.0),
            Figure::new(format!("{sets} sets: processor time"), cost.processor.as_secs_f64(), "s"),
            Figure::new(
                format!("{sets} sets: wall time, with the simulator's"),
                cost.wall.as_secs_f64(),
                "s",
            ),
        ]);
    }
    let linear = SLACK * count(many.0) / count(few.0);
    let (few, many) = (few.1, many.1);
    figures.extend([
        Figure::new("growth of memory", many.megabytes / few.megabytes, "times").at_most(linear),
        Figure::new("growth of processor time", many.processor.div_duration_f64(few.processor), "times")
            .at_most(linear),
    ]);
    figures
}

/// An Azure that takes no time, so that each set needs the same steps however far the process falls behind.
pub fn instant_azure() -> Settings {
    let (quick, none) = (Settings::quick(), Duration::ZERO);
    let timing = Timing {
        create: none,
        model_write: none,
        update: none,
        reimage: none,
        warm_up: none,
        ..quick.timing
    };
    Settings { timing, ..quick }
}

async fn roll(sets: usize) -> Cost {
    let world = World::start(Store::Sqlite, instant_azure()).await;
    let names: Vec<_> = (0..sets).map(|number| format!("web{number}")).collect();
    for name in &names {
        world.put_foreign(name, INSTANCES);
    }
    let (image, rollout) = (image("2.0.0"), json!({ "max_unavailable": "50%" }));
    let roll =
        |name: &String| json!({ "action": "roll", "target": id(name), "image": image, "rollout": rollout });
    // All are stored before the process starts, and it steps them in turn, so all are under way together.
    for names in names.chunks(100) {
        let requests: Value = names.iter().map(roll).collect();
        world.feed("apply", requests).args(&["--no-wait"]).run().await.exits(0);
    }

    let started = Instant::now();
    let handler = world.serve().await;
    let process = handler.process.id();
    let ends = |state: &str| handler.process.stderr().lines().filter(|line| line.contains(state)).count();
    while ends("succeeded") < sets {
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert!(
            usage::is_alive(process) && ends("halted") + ends("failed") == 0,
            "{}",
            handler.process.stderr()
        );
    }
    let (megabytes, processor) = (usage::megabytes(process, "VmHWM"), usage::processor_time(process));
    let cost = Cost { megabytes, processor, wall: started.elapsed() };
    for name in &names {
        let instances = world.truth(name).instances;
        assert!(instances.iter().all(|it| it.reimages == 1 && it.exact_version.as_deref() == Some("2.0.0")));
    }
    cost
}
