//! What is wrong with an input, and where.

use std::fmt;

use derive_more::Display;
use serde::Serialize;
use utoipa::ToSchema;

use crate::text::{printable, truncated};

/// Past this many, more problems tell the reader nothing and only cost memory.
const MAX_PROBLEMS: usize = 500;

/// The rule that a piece of text broke. It never holds the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) &'static str);

impl ParseError {
    pub(crate) fn unless(valid: bool, rule: &'static str) -> Result<(), Self> {
        if valid { Ok(()) } else { Err(Self(rule)) }
    }
}

impl From<ParseError> for String {
    fn from(error: ParseError) -> Self {
        error.0.to_owned()
    }
}

/// One problem in an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = InputProblem)]
pub struct Problem {
    /// The file that the field was written in, if the input came from files.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub file: Option<String>,
    /// The field's path, such as `spec.network_interface[0].name`, or `document` for the whole input.
    pub field: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1.
    pub column: usize,
    /// The rule and the cure. It quotes no value, since any value might be a misplaced secret.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, field, line, column, message } = self;
        file.iter().try_for_each(|file| write!(f, "{file}:"))?;
        write!(f, "{line}:{column}: {field}: {message}")
    }
}

/// Every problem found in an input, in the order of the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Display)]
#[display("{}", self.lines(|found| found.problem.to_string()))]
pub struct Problems {
    found: Vec<Entry>,
    left_out: usize,
    repeats: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    position: Position,
    problem: Problem,
    /// The problem as a line of text, with nothing that the input's author wrote.
    without_values: String,
}

impl Problems {
    /// The problems, in the order of the text.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.found.iter().map(|found| &found.problem)
    }

    /// Like `Display`, but with no text taken from the input, so that it is safe to store and to log.
    pub fn without_values(&self) -> String {
        self.lines(|found| found.without_values.clone())
    }

    /// Names the file of each problem. `names` has the files in the order in which they were read.
    #[must_use]
    pub fn in_files(mut self, names: &[&str]) -> Self {
        for Entry { position, problem, .. } in &mut self.found {
            problem.file = names.get(position.file).map(|name| printable(name));
        }
        self
    }

    /// Adds the problems that one file had before it could be read as a part of the input.
    pub(crate) fn add_of_file(&mut self, file: usize, others: Self) {
        for entry in others.found {
            self.insert_entry(Entry { position: Position { file, ..entry.position }, ..entry });
        }
    }

    fn lines(&self, show: impl Fn(&Entry) -> String) -> String {
        let rest = (self.left_out > 0).then(|| format!("and {} more", self.left_out));
        self.found.iter().map(show).chain(rest).collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn one(place: &Place, message: impl Into<String>) -> Self {
        let mut problems = Self::default();
        problems.add(place, message);
        problems
    }

    /// `message` must hold nothing from the input.
    pub(crate) fn add(&mut self, place: &Place, message: impl Into<String>) {
        let message = message.into();
        self.insert(place, place.field().to_owned(), message.clone(), &message);
    }

    /// Adds a problem whose `message` quotes the input. `without_values` is the form that is safe to store.
    pub(crate) fn add_quoting(&mut self, place: &Place, message: &str, without_values: &str) {
        self.insert(place, place.field().to_owned(), truncated(message, 400), without_values);
    }

    /// Adds a problem with `key`, a name that the author chose within `place`.
    pub(crate) fn add_for_key(&mut self, place: &Place, key: &str, message: impl Into<String>) {
        let message = message.into();
        let without_values = format!("a key here {message}");
        let shown = if key.is_empty() { "\"\"".to_owned() } else { truncated(key, 64) };
        self.insert(place, place.child(&shown).path, message, &without_values);
    }

    fn insert(&mut self, place: &Place, field: String, message: String, without_values: &str) {
        let position @ Position { line, column, .. } = place.position;
        let problem = Problem { file: None, field, line, column, message };
        let without_values = format!("{line}:{column}: {}: {without_values}", place.field());
        self.insert_entry(Entry { position, problem, without_values });
    }

    fn insert_entry(&mut self, entry: Entry) {
        let index = self.found.partition_point(|other| other.position <= entry.position);
        let mut at_same_place =
            self.found[..index].iter().rev().take_while(|it| it.position == entry.position);
        // An overlay is read with each request, and so are its faults.
        if at_same_place.any(|other| *other == entry) {
            self.repeats += 1;
        } else if self.is_full() {
            self.left_out += 1;
        } else {
            self.found.insert(index, entry);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.found.len() == MAX_PROBLEMS
    }

    pub(crate) fn count(&self) -> usize {
        self.found.len() + self.left_out + self.repeats
    }
}

impl std::error::Error for Problems {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    /// Which of the input's files, counted from 0.
    pub file: usize,
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { file: 0, line: 1, column: 1 };

    /// Where a JSON parser stopped. It says column 0 for the very start of a line.
    pub fn of_json(error: &serde_json::Error) -> Self {
        Self { line: error.line().max(1), column: error.column().max(1), ..Self::START }
    }

    /// Where `text` ends, if it starts here.
    pub fn after(self, text: &str) -> Self {
        text.chars().fold(self, |at, c| match c {
            '\n' => Self { line: at.line + 1, column: 1, ..at },
            _ => Self { column: at.column + 1, ..at },
        })
    }
}

/// A field's path and position in a request. The path holds only declared names and indices.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    path: String,
    position: Position,
}

impl Place {
    pub fn document(position: Position) -> Self {
        Self { path: String::new(), position }
    }

    pub fn child(&self, name: &str) -> Self {
        let path = if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
        Self { path, position: self.position }
    }

    pub fn index(&self, index: usize) -> Self {
        Self { path: format!("{}[{index}]", self.path), position: self.position }
    }

    pub fn at(&self, position: Position) -> Self {
        Self { path: self.path.clone(), position }
    }

    pub fn file(&self) -> usize {
        self.position.file
    }

    pub fn field(&self) -> &str {
        if self.path.is_empty() { "document" } else { &self.path }
    }
}
