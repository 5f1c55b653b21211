//! Following runs to their end, and making their steps where nobody else will.

use std::io::IsTerminal;
use std::time::Duration;

use futures::future::try_join_all;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use jiff::Timestamp;
use rollset_compute::{RunId, RunStatus, Status, target_of};
use rollset_engine::Prompt;
use rollset_spec::ScaleSetId;

use crate::app::{App, Steps};
use crate::failure::Failure;
use crate::output;

/// How often to look for the work of other processes. A read of Cosmos DB is paid for, and one of SQLite is not.
const LOOK_EMBEDDED: Duration = Duration::from_millis(200);
const LOOK_SHARED: Duration = Duration::from_secs(2);

pub type Followed = (ScaleSetId, RunId);

/// Returns when every run has stopped moving, at the time-out, or on Ctrl-C.
///
/// Breaking off in the middle of a step is safe, for the same reasons that a crash is.
pub async fn follow(app: &App, runs: &[Followed], timeout: Option<Duration>) -> Result<Vec<Status>, Failure> {
    let bars = std::io::stderr().is_terminal().then(MultiProgress::new);
    let all =
        try_join_all(runs.iter().map(|(id, run)| follow_one(app, id, run, Progress::new(id, bars.as_ref()))));
    tokio::select! {
        ended = all => drop(ended?),
        () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => {}
        () = crate::driver::shutdown() => {}
    }
    statuses(app, runs).await
}

/// Where the runs stand, with a word on how to pick up each that is unfinished.
pub async fn statuses(app: &App, runs: &[Followed]) -> Result<Vec<Status>, Failure> {
    let mut statuses = Vec::new();
    for (id, run) in runs {
        let Some(status) = app.rollset.status_of(id, run).await? else { continue };
        match app.steps {
            _ if !status.run.is_moving() => {}
            Steps::Here(_) => {
                eprintln!("The run is stored, and goes on under `rollset serve` or: rollset wait '{id}'");
            }
            Steps::Hosted(_) => eprintln!("The run goes on. To follow it: rollset wait '{id}'"),
        }
        statuses.push(status);
    }
    Ok(statuses)
}

async fn follow_one(app: &App, id: &ScaleSetId, run: &RunId, mut progress: Progress) -> Result<(), Failure> {
    let target = target_of(id);
    let look = if app.settings.cosmos.is_some() { LOOK_SHARED.min(app.settings.poll) } else { LOOK_EMBEDDED };
    let mut is_last_step = false;
    loop {
        let mut pause = look;
        if let Steps::Here(_) = app.steps
            && let Some(due) = app.rollset.engine().step(&target, Prompt::Poll).await?
        {
            pause = pause.min(due.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        }
        match app.rollset.status_of(id, run).await? {
            // A step that is due at once has only the last notifications to send, or the next run to start.
            Some(status)
                if !status.run.is_moving()
                    && (!pause.is_zero() || !status.queued.is_empty() || is_last_step) =>
            {
                return Ok(());
            }
            Some(status) if !status.run.is_moving() => is_last_step = true,
            Some(status) => progress.show(&status.run),
            None => progress.say("waiting for the request to arrive".to_owned()),
        }
        tokio::time::sleep(pause).await;
    }
}

/// A live bar on a terminal, and elsewhere a line for each change.
struct Progress {
    name: String,
    bar: Option<ProgressBar>,
    last: String,
}

impl Progress {
    fn new(id: &ScaleSetId, bars: Option<&MultiProgress>) -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {prefix:.bold} [{bar:20}] {elapsed:>3} {wide_msg}");
        let bar = bars.zip(style.ok()).map(|(bars, style)| {
            let bar = bars.add(
                ProgressBar::new(1).with_style(style.progress_chars("=> ")).with_prefix(id.name().to_owned()),
            );
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        });
        Self { name: id.name().to_owned(), bar, last: String::new() }
    }

    fn show(&mut self, run: &RunStatus) {
        let tally = &run.instances;
        let work = tally.updated + tally.in_progress + tally.pending + tally.failed;
        if let Some(bar) = self.bar.as_ref().filter(|_| work > 0) {
            bar.set_length(work as u64);
            bar.set_position(tally.updated as u64);
        }
        let waiting =
            run.waiting_for.as_ref().map_or("planning".to_owned(), |what| format!("waiting for {what}"));
        self.say(if work > 0 { format!("{} of {work} updated; {waiting}", tally.updated) } else { waiting });
    }

    fn say(&mut self, line: String) {
        if line == self.last {
            return;
        }
        match &self.bar {
            Some(bar) => bar.set_message(output::plain(&line)),
            None => eprintln!("{}: {}", self.name, output::plain(&line)),
        }
        self.last = line;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
