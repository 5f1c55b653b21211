//! Data on standard output, for a person or a program. Everything else goes to standard error.

mod checks;
mod details;
mod diagnosis;

use rollset_spec::printable;
use serde::Serialize;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

pub use self::details::{campaign, campaign_sets, counts, dry_run, health, policy, short_name, status};
pub use self::diagnosis::diagnoses;
use crate::console::{self, print, sanitize, say};
use crate::error::{Error, Exit, Result};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn print(self, data: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json { print_json(data) } else { print(&sanitize(&text())) }
    }

    /// One request gives an object, and several give an array.
    pub fn print_each<T: Serialize>(self, items: &[T], text: impl Fn(&T) -> String) -> Result<()> {
        match items {
            [one] => self.print(one, || text(one)),
            _ => self.print(&items, || items.iter().map(text).collect::<Vec<_>>().join("\n")),
        }
    }

    pub fn error(self, error: &Error) -> Exit {
        let mut problems = Vec::new();
        if let Error::Invalid { file, problems: found } = error {
            found.to_string().lines().for_each(|line| say(format!("{file}:{line}")));
            problems.extend(found.iter());
        }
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

/// Left-aligned columns. A cell is one line, whatever it holds.
pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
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
