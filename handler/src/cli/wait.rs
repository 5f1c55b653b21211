//! Waits for runs to end, and executes their steps where no other worker does.

use std::io::IsTerminal;
use std::time::Duration;

use futures::future::try_join_all;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rollset_compute::{CampaignStatus, InstanceCounts, MemberState, RunId, RunStatus, SetStatus, Status};
use rollset_spec::{CampaignId, ScaleSetId, TargetId};

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::{console, signals};

pub type RunRef = (ScaleSetId, RunId);

/// The time limit for a command's last read of the status. It outlasts the retries of a call to a server that
/// is restarting.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(90);

/// Returns when every run has stopped moving, at the time-out, or on Ctrl-C.
pub async fn follow(
    backend: &dyn Backend,
    runs: &[RunRef],
    timeout: Option<Duration>,
) -> Result<Vec<Status>> {
    let bars = bars();
    let progress = |id: &ScaleSetId| Progress::new(id.name(), bars.as_ref());
    let all = try_join_all(runs.iter().map(|(id, run)| follow_one(backend, id, run, progress(id))));
    let seen = wait_then_read(all, timeout, statuses(backend, runs)).await;
    seen.inspect_err(|_| runs.iter().for_each(|(id, _)| hint_after_error(&id.into())))
}

/// Like [`follow`] for a campaign, whose sets need their steps too.
pub async fn campaign(
    backend: &dyn Backend,
    id: &CampaignId,
    timeout: Option<Duration>,
) -> Result<CampaignStatus> {
    let follow = Box::pin(follow_campaign(backend, id));
    wait_then_read(follow, timeout, backend.require_campaign(id)).await.inspect_err(|error| {
        if !matches!(error, Error::NotFound(_)) {
            hint_after_error(&id.into());
        }
    })
}

/// Waits for `follow`, the time-out or Ctrl-C, and then reads the status once more.
///
/// Dropping `follow` in the middle of a step is safe, for the same reasons that a crash is.
async fn wait_then_read<T, U>(
    follow: impl Future<Output = Result<U>>,
    timeout: Option<Duration>,
    final_read: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        ended = follow => drop(ended?),
        () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => {}
        () = signals::shutdown() => {}
    }
    let unseen = |why| Err(Error::Other(format!("where the run stands is not known: {why}")));
    tokio::select! {
        seen = final_read => seen,
        () = tokio::time::sleep(FINAL_READ_TIMEOUT) => unseen("no answer came"),
        () = signals::shutdown() => unseen("interrupted"),
    }
}

/// Reads the runs' statuses, and prints how to wait for each unfinished one.
pub async fn statuses(backend: &dyn Backend, runs: &[RunRef]) -> Result<Vec<Status>> {
    let statuses = try_join_all(runs.iter().map(|(id, run)| backend.status(id, Some(run)))).await?;
    let statuses: Vec<_> = statuses.into_iter().flatten().collect();
    for Status { target, run, .. } in &statuses {
        hint_if_unfinished(backend, &target.into(), run);
    }
    Ok(statuses)
}

pub fn hint_if_unfinished(backend: &dyn Backend, id: &TargetId, run: &RunStatus) {
    if run.is_moving() && backend.has_workers() {
        console::say(format!("The run goes on. To follow it: rollset wait '{id}'"));
    } else if run.is_moving() {
        console::say(format!("The run is stored, and goes on under `rollset serve` or: rollset wait '{id}'"));
    }
}

/// Without this hint, a command that lost track of a run would look like a run that had failed.
fn hint_after_error(id: &TargetId) {
    console::say(format!("The run could not be followed. To pick it up: rollset wait '{id}'"));
}

async fn follow_campaign(backend: &dyn Backend, id: &CampaignId) -> Result<()> {
    let target = TargetId::from(id);
    let mut progress = Progress::new(target.name(), bars().as_ref());
    // A set's last notifications are sent by an extra step. It is made at once, because the campaign may
    // otherwise see the set end and stop stepping it.
    let step_set = async |set: &SetStatus| {
        let set = TargetId::from(&set.target);
        match backend.step(&set).await? {
            Duration::ZERO => backend.step(&set).await,
            pause => Ok(pause),
        }
    };
    loop {
        let pause = backend.step(&target).await?;
        let Some(status) = backend.campaign(id).await?.filter(|status| status.run.is_moving()) else {
            return Ok(());
        };
        let sets = |states: &'static [MemberState]| {
            status.sets.iter().filter(move |set| states.contains(&set.state))
        };
        let pauses = try_join_all(
            sets(&[
                MemberState::Running,
                MemberState::AwaitingApproval,
                MemberState::Paused,
                MemberState::RollingBack,
            ])
            .map(step_set),
        )
        .await?;
        let done = sets(&[MemberState::Succeeded, MemberState::RolledBack]).count();
        progress.show(done, status.sets.len(), "sets done", &status.run);
        tokio::time::sleep(pauses.into_iter().fold(pause, Duration::min)).await;
    }
}

async fn follow_one(
    backend: &dyn Backend,
    id: &ScaleSetId,
    run: &RunId,
    mut progress: Progress,
) -> Result<()> {
    let target = TargetId::from(id);
    loop {
        let pause = backend.step(&target).await?;
        match backend.status(id, Some(run)).await? {
            Some(status) if !status.run.is_moving() => {
                // The last notifications are sent by a step of their own.
                if pause.is_zero() && status.queued.is_empty() {
                    backend.step(&target).await?;
                }
                return Ok(());
            }
            Some(Status { run, .. }) => {
                let InstanceCounts { updated, in_progress, pending, failed, .. } = run.instances;
                progress.show(updated, updated + in_progress + pending + failed, "updated", &run);
            }
            None => progress.say("waiting for the request to arrive".to_owned()),
        }
        tokio::time::sleep(pause).await;
    }
}

fn bars() -> Option<MultiProgress> {
    std::io::stderr().is_terminal().then(MultiProgress::new)
}

/// A live bar on a terminal, and elsewhere a line for each change.
struct Progress {
    name: String,
    bar: Option<ProgressBar>,
    last: String,
}

impl Progress {
    fn new(name: &str, bars: Option<&MultiProgress>) -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {prefix:.bold} [{bar:20}] {elapsed:>3} {wide_msg}");
        let bar = bars.zip(style.ok()).map(|(bars, style)| {
            let style = style.progress_chars("=> ");
            let bar = bars.add(ProgressBar::new(1).with_style(style).with_prefix(name.to_owned()));
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        });
        Self { name: name.to_owned(), bar, last: String::new() }
    }

    fn show(&mut self, done: usize, all: usize, what: &str, run: &RunStatus) {
        if all > 0
            && let Some(bar) = &self.bar
        {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
        }
        let waiting =
            run.waiting_for.as_ref().map_or("planning".to_owned(), |what| format!("waiting for {what}"));
        self.say(if all > 0 { format!("{done} of {all} {what}; {waiting}") } else { waiting });
    }

    fn say(&mut self, line: String) {
        if line == self.last {
            return;
        }
        match &self.bar {
            Some(bar) => bar.set_message(console::sanitize(&line)),
            None => console::say(format!("{}: {line}", self.name)),
        }
        self.last = line;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_time_out_ends_a_command_whose_backend_never_answers() {
        let error =
            wait_then_read::<(), ()>(pending(), Some(Duration::from_secs(1)), pending()).await.unwrap_err();
        assert_eq!(error.to_string(), "where the run stands is not known: no answer came");
    }
}
