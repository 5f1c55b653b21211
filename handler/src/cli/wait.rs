//! Following runs to their end, and making their steps where nobody else will.

use std::io::IsTerminal;
use std::time::Duration;

use futures::future::try_join_all;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rollset_compute::{CampaignStatus, InstanceCounts, MemberState, RunId, RunStatus, SetStatus, Status};
use rollset_spec::{CampaignId, ScaleSetId, TargetId};

use crate::backend::Desk;
use crate::error::Failure;
use crate::{console, signals};

pub type Followed = (ScaleSetId, RunId);

/// For the reading that a command ends with. It outlasts the repeats of a call to a server that is restarting.
const LAST_LOOK: Duration = Duration::from_secs(90);

/// Returns when every run has stopped moving, at the time-out, or on Ctrl-C.
pub async fn follow(
    desk: &dyn Desk,
    runs: &[Followed],
    timeout: Option<Duration>,
) -> Result<Vec<Status>, Failure> {
    let bars = bars();
    let all = try_join_all(
        runs.iter().map(|(id, run)| follow_one(desk, id, run, Progress::new(id.name(), bars.as_ref()))),
    );
    let seen = attend(all, timeout, statuses(desk, runs)).await;
    seen.inspect_err(|_| runs.iter().for_each(|(id, _)| say_how_to_find(&id.into())))
}

/// The same for a campaign, whose sets need their steps too.
pub async fn campaign(
    desk: &dyn Desk,
    id: &CampaignId,
    timeout: Option<Duration>,
) -> Result<CampaignStatus, Failure> {
    let subject = TargetId::from(id);
    let seen = attend(Box::pin(follow_campaign(desk, id)), timeout, desk.known_campaign(id)).await;
    seen.inspect_err(|failure| {
        if !matches!(failure, Failure::Unknown(_)) {
            say_how_to_find(&subject);
        }
    })
}

/// Follows for as long as that is wanted, and then takes a last look.
///
/// Breaking off in the middle of a step is safe, for the same reasons that a crash is.
async fn attend<T, U>(
    follow: impl Future<Output = Result<U, Failure>>,
    timeout: Option<Duration>,
    last_look: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::select! {
        ended = follow => drop(ended?),
        () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => {}
        () = signals::shutdown() => {}
    }
    let unseen = |why| Err(Failure::Stopped(format!("where the run stands is not known: {why}")));
    tokio::select! {
        seen = last_look => seen,
        () = tokio::time::sleep(LAST_LOOK) => unseen("no answer came"),
        () = signals::shutdown() => unseen("interrupted"),
    }
}

/// Where the runs stand, with a word on how to pick up each that is unfinished.
pub async fn statuses(desk: &dyn Desk, runs: &[Followed]) -> Result<Vec<Status>, Failure> {
    let statuses = try_join_all(runs.iter().map(|(id, run)| desk.status(id, Some(run)))).await?;
    let statuses: Vec<_> = statuses.into_iter().flatten().collect();
    for Status { target, run, .. } in &statuses {
        say_how_to_go_on(desk, &target.into(), run);
    }
    Ok(statuses)
}

pub fn say_how_to_go_on(desk: &dyn Desk, id: &TargetId, run: &RunStatus) {
    if run.is_moving() && desk.is_staffed() {
        console::say(format!("The run goes on. To follow it: rollset wait '{id}'"));
    } else if run.is_moving() {
        console::say(format!("The run is stored, and goes on under `rollset serve` or: rollset wait '{id}'"));
    }
}

/// Without this, a command that could not follow a run would look like a run that had failed.
fn say_how_to_find(id: &TargetId) {
    console::say(format!("The run could not be followed. To pick it up: rollset wait '{id}'"));
}

async fn follow_campaign(desk: &dyn Desk, id: &CampaignId) -> Result<(), Failure> {
    let subject = TargetId::from(id);
    let mut progress = Progress::new(subject.name(), bars().as_ref());
    // A set's last notifications are sent by a step of their own, and the campaign may hear of its end before that.
    let step_set = async |set: &SetStatus| {
        let set = TargetId::from(&set.target);
        match desk.step(&set).await? {
            Duration::ZERO => desk.step(&set).await,
            pause => Ok(pause),
        }
    };
    loop {
        let pause = desk.step(&subject).await?;
        let Some(status) = desk.campaign(id).await?.filter(|status| status.run.is_moving()) else {
            return Ok(());
        };
        let sets =
            |states: [MemberState; 2]| status.sets.iter().filter(move |set| states.contains(&set.state));
        let pauses =
            try_join_all(sets([MemberState::Running, MemberState::RollingBack]).map(step_set)).await?;
        let done = sets([MemberState::Succeeded, MemberState::RolledBack]).count();
        progress.show(done, status.sets.len(), "sets done", &status.run);
        tokio::time::sleep(pauses.into_iter().fold(pause, Duration::min)).await;
    }
}

async fn follow_one(
    desk: &dyn Desk,
    id: &ScaleSetId,
    run: &RunId,
    mut progress: Progress,
) -> Result<(), Failure> {
    let subject = TargetId::from(id);
    loop {
        let pause = desk.step(&subject).await?;
        match desk.status(id, Some(run)).await? {
            Some(status) if !status.run.is_moving() => {
                // The last notifications are sent by a step of their own.
                if pause.is_zero() && status.queued.is_empty() {
                    desk.step(&subject).await?;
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
            let bar = bars.add(
                ProgressBar::new(1).with_style(style.progress_chars("=> ")).with_prefix(name.to_owned()),
            );
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        });
        Self { name: name.to_owned(), bar, last: String::new() }
    }

    fn show(&mut self, done: usize, all: usize, what: &str, run: &RunStatus) {
        if let Some(bar) = self.bar.as_ref().filter(|_| all > 0) {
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
            Some(bar) => bar.set_message(console::plain(&line)),
            None => console::say(format!("{}: {line}", self.name)),
        }
        self.last = line;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_time_out_ends_a_command_whose_desk_never_answers() {
        let failure = attend::<(), ()>(pending(), Some(Duration::from_secs(1)), pending()).await.unwrap_err();
        assert_eq!(failure.to_string(), "where the run stands is not known: no answer came");
    }
}
