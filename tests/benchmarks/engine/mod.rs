//! Five-step workflows a second, each step synced to disk: rollset's engine, Restate and Temporal under one load.

mod own;
mod peers;

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::join_all;

use self::own::Own;
use self::peers::Peer;
use crate::figure::{Figure, median};

const STEPS: u32 = 5;

/// Each contender is judged by whichever number of clients suits it best.
const CLIENTS: &[usize] = &[16, 64, 128, 256, 1024];
/// With more than these, Temporal's development server times out on its own writes and may not recover.
const FEW_CLIENTS: &[usize] = &[2, 8, 24];
const ROUNDS: usize = 3;

/// Long enough for the slowest to finish some workflows, and for Node.js to compile what is hot.
const WARM_UP: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(4);

pub fn measure() -> Vec<Figure> {
    crate::block_on(async {
        let (mut figures, mut best) = (Vec::new(), [Vec::new(), Vec::new(), Vec::new()]);
        let mut alone = Vec::new();
        // In turns, so that a change in the machine's load falls on all alike. Only one is running at a time.
        for _ in 0..ROUNDS {
            // Not the temporary folder, which may be in memory.
            let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            let own = Own::start(&folder.path().join("rollset"));
            alone.push(rate(1, async |id| own.run(&id).await).await);
            best[0].push(best_rate("rollset", CLIENTS, async |id| own.run(&id).await).await);
            drop(own);
            let restate = Peer::restate(folder.path()).await;
            best[1].push(best_rate("Restate", CLIENTS, async |id| restate.run(&id).await).await);
            drop(restate);
            let temporal = Peer::temporal(folder.path()).await;
            best[2].push(best_rate("Temporal", FEW_CLIENTS, async |id| temporal.run(&id).await).await);
        }
        let [own, restate, temporal] = best.map(median);
        for (name, rate) in [("rollset", own), ("Restate", restate), ("Temporal", temporal)] {
            figures.push(Figure::new(format!("Five-step workflows, {name}"), rate, "a second"));
        }
        figures.extend([
            Figure::new("rollset against the faster", own / restate.max(temporal), "times").at_least(5.0),
            Figure::new("rollset with one client", median(alone), "a second"),
            Figure::new(
                "One write and sync of this disk",
                sync_time(Path::new(env!("CARGO_TARGET_TMPDIR"))),
                "ms",
            ),
        ]);
        figures
    })
}

async fn best_rate(name: &str, crowds: &[usize], run: impl AsyncFn(String) -> u32) -> f64 {
    let mut rates = Vec::new();
    for &clients in crowds {
        rates.push(rate(clients, &run).await);
    }
    eprintln!("{name}, with {crowds:?} clients: {rates:.0?} a second");
    rates.into_iter().fold(0.0, f64::max)
}

/// Each client starts a workflow, waits for its result and starts the next. All that start after the warm-up
/// count, over the time until the last of them ends.
async fn rate(clients: usize, run: impl AsyncFn(String) -> u32) -> f64 {
    let keep_busy = async |time: Duration| {
        let (start, finished) = (Instant::now(), Cell::new(0_u32));
        join_all((0..clients).map(async |_| {
            while start.elapsed() < time {
                assert_eq!(run(uuid::Uuid::new_v4().to_string()).await, STEPS);
                finished.set(finished.get() + 1);
            }
        }))
        .await;
        f64::from(finished.get()) / start.elapsed().as_secs_f64()
    };
    keep_busy(WARM_UP).await;
    keep_busy(WINDOW).await
}

/// In milliseconds. The other figures mean little without it.
fn sync_time(folder: &Path) -> f64 {
    let mut file = tempfile::tempfile_in(folder).unwrap();
    let sync = |_| {
        let start = Instant::now();
        std::io::Write::write_all(&mut file, &[1; 4096]).and_then(|()| file.sync_all()).unwrap();
        start.elapsed().as_secs_f64() * 1e3
    };
    median((0..200).map(sync).collect())
}
