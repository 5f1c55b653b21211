//! Waits for runs to end, and executes their steps where no other worker does.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::try_join_all;
use rollset_compute::{
    CampaignProgress, InstanceCounts, Retreat, RunId, RunStatus, Status, notifier_of, target_of,
    target_of_any,
};
use rollset_engine::Target;
use rollset_spec::{CampaignId, ScaleSetId, SetNames, TargetId};
use tokio::sync::watch;
use tokio::time::sleep;

use super::output::target_name;
use super::progress::{Progress, bars};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::wire::AnyStatus;
use crate::{console, signals};

/// A set's run, or whichever campaign is the current one of its id.
pub enum RunRef {
    Set(ScaleSetId, RunId),
    Campaign(CampaignId),
}

impl RunRef {
    pub fn new(target: TargetId, run: RunId) -> Self {
        match target {
            TargetId::Set(id) => Self::Set(id, run),
            TargetId::Campaign(id) => Self::Campaign(id),
        }
    }

    pub fn target(&self) -> TargetId {
        match self {
            Self::Set(id, _) => id.into(),
            Self::Campaign(id) => id.into(),
        }
    }
}

/// How often a command looks for notifications to send.
const NOTIFY_POLL: Duration = Duration::from_secs(1);

/// Once its runs have stopped, a command waits for a receiver's first retry, and for no later one.
const FIRST_RETRY: Duration = Duration::from_secs(6);
const LONGEST_FLUSH: Duration = Duration::from_secs(30);

/// The time limit for a command's last read of the status. It outlasts the retries of a call to a server that
/// is restarting.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(90);

/// Returns when every run has stopped moving, at the time-out, or on Ctrl-C.
pub async fn follow(
    backend: &dyn Backend,
    runs: &[RunRef],
    timeout: Option<Duration>,
) -> Result<Vec<AnyStatus>> {
    let all = Box::pin(follow_all(backend, runs));
    wait_then_read(all, timeout, statuses(backend, runs)).await.inspect_err(|error| {
        if !matches!(error, Error::NotFound(_)) {
            for run in runs {
                hint_after_error(&run.target());
            }
        }
    })
}

async fn follow_all(backend: &dyn Backend, runs: &[RunRef]) -> Result<()> {
    let members = try_join_all(runs.iter().map(|run| members(backend, run))).await?;
    let own: Vec<_> = runs.iter().map(|run| target_of_any(&run.target())).collect();
    let notifiers = own.iter().chain(members.iter().flatten()).map(notifier_of).collect();
    let (has_stopped, stopped) = watch::channel(false);
    let follow = async {
        let sets = runs.iter().filter_map(|run| if let RunRef::Set(id, _) = run { Some(id) } else { None });
        let (bars, names) = (bars(), SetNames::of(sets));
        let one = async |(run, members): (&RunRef, _)| {
            let progress = Progress::new(&target_name(&run.target(), &names), bars.as_ref());
            match run {
                RunRef::Set(id, run) => follow_set(backend, id, run, progress).await,
                RunRef::Campaign(id) => follow_campaign(backend, id, members, progress).await,
            }
        };
        try_join_all(runs.iter().zip(&members).map(one)).await?;
        has_stopped.send_replace(true);
        sleep(LONGEST_FLUSH).await;
        Ok::<_, Error>(false)
    };
    let are_all_sent = tokio::select! {
        are_all_sent = follow => are_all_sent?,
        are_all_sent = send_notifications(backend, &notifiers, stopped) => are_all_sent,
    };
    if !are_all_sent {
        console::warn(
            "some notifications have yet to be taken. They are stored, and `rollset serve` or `rollset wait` sends them.",
        );
    }
    Ok(())
}

/// The sets of a campaign whose steps fall to this process.
async fn members(backend: &dyn Backend, run: &RunRef) -> Result<HashSet<Target>> {
    Ok(match run {
        RunRef::Campaign(id) if !backend.has_workers() => {
            backend.require_campaign(id).await?.sets.iter().map(|set| target_of(&set.target)).collect()
        }
        _ => HashSet::new(),
    })
}

/// Steps the notifiers beside the runs, so that no receiver holds one up. It ends after the runs have stopped, and says
/// whether every message has been sent.
async fn send_notifications(
    backend: &dyn Backend,
    notifiers: &HashSet<Target>,
    mut stopped: watch::Receiver<bool>,
) -> bool {
    loop {
        let is_last = *stopped.borrow_and_update();
        // A store that fails is for the runs to report.
        match backend.step_due(notifiers).await.unwrap_or(Some(Duration::MAX)) {
            None if is_last => return true,
            Some(pause) if is_last && pause > FIRST_RETRY => return false,
            pause => drop(
                tokio::time::timeout(NOTIFY_POLL.min(pause.unwrap_or(NOTIFY_POLL)), stopped.changed()).await,
            ),
        }
    }
}

/// Waits for `follow`, the time-out or Ctrl-C, and then reads the status once more.
///
/// Dropping `follow` in the middle of a step is safe, for the same reasons that a crash is.
async fn wait_then_read<T>(
    follow: impl Future<Output = Result<()>>,
    timeout: Option<Duration>,
    final_read: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        ended = follow => ended?,
        () = sleep(timeout.unwrap_or(Duration::MAX)) => {}
        () = signals::shutdown() => {}
    }
    let unseen = |why| Err(Error::Other(format!("where the run stands is not known: {why}")));
    tokio::select! {
        seen = final_read => seen,
        () = sleep(FINAL_READ_TIMEOUT) => unseen("no answer came"),
        () = signals::shutdown() => unseen("interrupted"),
    }
}

/// Reads the runs' statuses, and prints how to wait for each unfinished one.
pub async fn statuses(backend: &dyn Backend, runs: &[RunRef]) -> Result<Vec<AnyStatus>> {
    let read = async |run: &RunRef| {
        Ok::<_, Error>(match run {
            RunRef::Set(id, run) => backend.status(id, Some(run)).await?.map(|it| AnyStatus::Set(it.into())),
            RunRef::Campaign(id) => Some(AnyStatus::Campaign(backend.require_campaign(id).await?.into())),
        })
    };
    let statuses: Vec<_> = try_join_all(runs.iter().map(read)).await?.into_iter().flatten().collect();
    for status in &statuses {
        hint_if_unfinished(backend, &status.target(), status.run());
    }
    Ok(statuses)
}

fn hint_if_unfinished(backend: &dyn Backend, id: &TargetId, run: &RunStatus) {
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

async fn follow_campaign(
    backend: &dyn Backend,
    id: &CampaignId,
    members: &HashSet<Target>,
    mut progress: Progress,
) -> Result<()> {
    let target = TargetId::from(id);
    let step = async || {
        let pause = backend.step(&target).await?;
        Ok::<_, Error>(backend.step_due(members).await?.map_or(pause, |due| due.min(pause)))
    };
    loop {
        let pause = step().await?;
        match backend.campaign_progress(id).await? {
            Some(CampaignProgress { run, done, total }) if run.is_moving() => {
                progress.show(done, total, "sets done", &run);
            }
            // The last rows are handed over to the notifiers by a step of their own.
            _ => return step().await.map(drop),
        }
        sleep(pause).await;
    }
}

async fn follow_set(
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
                // The last rows are handed over to the notifier by a step of their own.
                if pause.is_zero() && status.queued.is_empty() {
                    backend.step(&target).await?;
                }
                return Ok(());
            }
            Some(Status { run, .. }) => {
                let InstanceCounts { updated, in_progress, pending, failed, .. } = run.instances;
                let done = if run.direction == Some(Retreat::RollingBack) { "restored" } else { "updated" };
                progress.show(updated, updated + in_progress + pending + failed, done, &run);
            }
            None => progress.say("waiting for the request to arrive".to_owned(), None),
        }
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_time_out_ends_a_command_whose_backend_never_answers() {
        let error =
            wait_then_read::<()>(pending(), Some(Duration::from_secs(1)), pending()).await.unwrap_err();
        assert_eq!(error.to_string(), "where the run stands is not known: no answer came");
    }
}
