//! Data on standard output, for a person or a program. Everything else goes to standard error.

mod campaigns;
mod checks;
mod details;
mod diagnosis;
mod markdown;
mod plans;

use std::io::Write;
use std::path::Path;

use rollset_compute::{CampaignPlan, DryRun};
use rollset_spec::{SetNames, TargetId, printable, shorten_images};
use serde::Serialize;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

pub use self::campaigns::{campaign_rollback, campaign_sets};
pub use self::details::{counts, health, minutes_left, policy, status};
pub use self::diagnosis::diagnoses;
pub use self::plans::dry_run;
use crate::console::{self, print, sanitize, say};
use crate::error::{Error, Exit, Result};
use crate::wire::AnyStatus;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    /// Where to append the same as Markdown, for the summary of a CI job.
    pub summary: Option<&'static Path>,
}

/// A plan or a status, which has a form of its own in Markdown.
pub trait Report: Serialize {
    fn text(&self) -> String;
    fn markdown(&self) -> String;
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Plan {
    Set(DryRun),
    Campaign(Box<CampaignPlan>),
}

impl Plan {
    pub fn has_work(&self) -> bool {
        match self {
            Self::Set(plan) => plan.has_work(),
            Self::Campaign(plan) => plan.has_work(),
        }
    }

    pub fn is_refused(&self) -> bool {
        match self {
            Self::Set(plan) => plan.is_refused(),
            Self::Campaign(plan) => plan.is_refused(),
        }
    }
}

impl Report for Plan {
    fn text(&self) -> String {
        match self {
            Self::Set(plan) => dry_run(plan),
            Self::Campaign(plan) => campaigns::plan(plan),
        }
    }

    fn markdown(&self) -> String {
        let verdict = match (self.is_refused(), self.has_work()) {
            (true, _) => "refused",
            (_, true) => "changes",
            (_, false) => "nothing to do",
        };
        match self {
            Self::Set(plan) => {
                markdown::heading("Plan for", &plan.target().short_name(), verdict)
                    + &markdown::fenced(&self.text())
            }
            Self::Campaign(plan) => {
                markdown::heading("Plan for", &plan.target.to_string(), verdict)
                    + &campaigns::plan_in_markdown(plan)
            }
        }
    }
}

impl Report for AnyStatus {
    fn text(&self) -> String {
        match self {
            Self::Set(set) => status(set),
            Self::Campaign(campaign) => campaigns::status(campaign),
        }
    }

    fn markdown(&self) -> String {
        let name = match self {
            Self::Set(set) => set.target.short_name(),
            Self::Campaign(campaign) => campaign.target.to_string(),
        };
        let state = self.run().state.to_string().replace('_', " ");
        markdown::heading("Run of", &name, &state) + &markdown::fenced(&self.text())
    }
}

impl Output {
    pub fn print(self, data: &impl Serialize, text: impl Fn() -> String) -> Result<()> {
        self.summarise(|| markdown::fenced(&text()));
        if self.json { print_json(data) } else { print(&sanitize(&text())) }
    }

    /// One request gives an object, and several give an array.
    pub fn print_each<T: Serialize>(self, items: &[T], text: impl Fn(&T) -> String) -> Result<()> {
        match items {
            [one] => self.print(one, || text(one)),
            _ => self.print(&items, || items.iter().map(&text).collect::<Vec<_>>().join("\n")),
        }
    }

    pub fn report<T: Report>(self, items: &[T]) -> Result<()> {
        self.summarise(|| items.iter().map(T::markdown).collect());
        Self { summary: None, ..self }.print_each(items, T::text)
    }

    /// A summary that cannot be written is no reason to hide what a run has done, or to change its exit code.
    fn summarise(self, markdown: impl FnOnce() -> String) {
        let Some(path) = self.summary else { return };
        let file = std::fs::File::options().create(true).append(true).open(path);
        if let Err(error) = file.and_then(|mut file| file.write_all(markdown().as_bytes())) {
            console::warn(format!("--summary: cannot write {}: {error}", path.display()));
        }
    }

    pub fn error(self, error: &Error) -> Exit {
        let (mut problems, mut lines) = (Vec::new(), String::new());
        if let Error::Invalid(found) = error {
            say(found);
            (problems, lines) = (found.iter().collect(), format!("{found}\n"));
        }
        self.summarise(|| markdown::fenced(&format!("{lines}error: {error}")));
        console::error(error);
        if self.json {
            // If the JSON cannot be printed, the exit code still reports the failure.
            print_json(&json!({ "error": error.to_string(), "problems": problems })).ok();
        }
        error.exit()
    }
}

pub fn print_json(data: &impl Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(data).map_err(Error::other)?)
}

/// As `3 sets`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Each count that is not zero, with its words.
fn listed(counts: &[(usize, &str)]) -> Vec<String> {
    counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect()
}

/// A state as `--json` spells it.
pub fn word(state: impl Serialize) -> Option<String> {
    json!(state).as_str().map(str::to_owned)
}

pub fn target_name(target: &TargetId, names: &SetNames) -> String {
    if let TargetId::Set(id) = target { names.name(id) } else { target.to_string() }
}

/// Left-aligned columns. A cell is one line, whatever it holds.
pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let cells: Vec<_> = rows.flatten().map(|cell| printable(&cell)).collect();
    // All at once, so that two images of one name are seen to differ.
    let cells = shorten_images(&cells.iter().flat_map(|cell| [cell, "\n"]).collect::<String>());
    let cells: Vec<_> = cells.lines().map(str::to_owned).collect();
    let rows = cells.as_chunks::<N>().0.iter().cloned();
    let rows: Vec<_> = std::iter::once(headings.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width() + 2));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_character_takes_two_columns() {
        let rows = [["東京".to_owned(), "b".to_owned()]];
        assert_eq!(table(["X", "Y"], rows.into_iter()), "X     Y\n東京  b");
    }

    #[test]
    fn text_cannot_steer_the_terminal_or_forge_a_row() {
        let rows = [["a\u{1b}[2J".to_owned(), "b\nc".to_owned()]];
        assert_eq!(table(["X", "Y"], rows.into_iter()), "X           Y\na\\u{1b}[2J  b\\nc");
        assert_eq!(sanitize("a\r\n\u{202e}b\u{2028}"), "a\\r\n\\u{202e}b\\u{2028}");
    }
}
