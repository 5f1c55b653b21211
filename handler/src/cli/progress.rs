//! How far a run has got: a live bar on a terminal, and elsewhere one line for each event.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use jiff::Timestamp;
use rollset_compute::{RunStatus, StageState};

use super::output::minutes_left;
use crate::console;

/// The message has a line of its own, and wraps, so that none of it is cut.
const TEMPLATE: &str = "{spinner} {prefix:.bold} [{bar:20}] {elapsed:>3}\n  {msg}";

pub fn bars() -> Option<MultiProgress> {
    std::io::stderr().is_terminal().then(MultiProgress::new)
}

pub struct Progress {
    name: String,
    bar: Option<ProgressBar>,
    last: String,
}

impl Progress {
    pub fn new(name: &str, bars: Option<&MultiProgress>) -> Self {
        let bar = bars.zip(ProgressStyle::with_template(TEMPLATE).ok()).map(|(bars, style)| {
            let style = style.progress_chars("=> ");
            let bar = bars.add(ProgressBar::new(1).with_style(style).with_prefix(name.to_owned()));
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        });
        Self { name: name.to_owned(), bar, last: String::new() }
    }

    pub fn show(&mut self, done: usize, all: usize, what: &str, run: &RunStatus) {
        if all > 0
            && let Some(bar) = &self.bar
        {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
        }
        let place = run.stages.iter().position(|stage| stage.state != StageState::Passed);
        let stage = place.map(|place| format!("stage {} of {}", place + 1, run.stages.len()));
        let counts = (all > 0).then(|| format!("{done} of {all} {what}"));
        let waiting =
            run.waiting_for.as_ref().map_or("planning".to_owned(), |what| format!("waiting for {what}"));
        let parts: Vec<_> = [stage, counts, Some(waiting)].into_iter().flatten().collect();
        self.say(parts.join("; "), minutes_left(run, Timestamp::now()));
    }

    /// The passing of time is no event, so off a terminal only a new `event` makes a line.
    pub fn say(&mut self, event: String, minutes_left: Option<u64>) {
        let left = minutes_left.map(|minutes| humantime::format_duration(Duration::from_mins(minutes)));
        let line = left.map_or_else(|| event.clone(), |left| format!("{event}; about {left} left"));
        match &self.bar {
            Some(bar) => bar.set_message(console::sanitize(&line)),
            None if event != self.last => console::say(format!("{}: {line}", self.name)),
            None => {}
        }
        self.last = event;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
