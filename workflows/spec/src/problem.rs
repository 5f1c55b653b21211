//! What is wrong with an input, and where.

use derive_more::Display;
use serde::Serialize;
use utoipa::ToSchema;

use crate::text::truncated;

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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema, Display)]
#[schema(as = InputProblem)]
#[display("{line}:{column}: {field}: {message}")]
pub struct Problem {
    /// The field's path, such as `spec.network_interface[0].name`, or `document` for the whole input.
    pub field: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1.
    pub column: usize,
    /// The rule and the cure. It quotes no value, since any value might be a misplaced secret.
    pub message: String,
}

/// Every problem found in an input, in the order of the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Display)]
#[display("{}", self.lines(|found| found.problem.to_string()))]
pub struct Problems {
    found: Vec<Entry>,
    left_out: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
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
        if self.is_full() {
            self.left_out += 1;
            return;
        }
        let Position { line, column } = place.position;
        let index = self.found.partition_point(|f| (f.problem.line, f.problem.column) <= (line, column));
        let problem = Problem { field, line, column, message };
        let without_values = format!("{line}:{column}: {}: {without_values}", place.field());
        self.found.insert(index, Entry { problem, without_values });
    }

    pub(crate) fn is_full(&self) -> bool {
        self.found.len() == MAX_PROBLEMS
    }

    pub(crate) fn count(&self) -> usize {
        self.found.len() + self.left_out
    }
}

impl std::error::Error for Problems {}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// Where a JSON parser stopped. It says column 0 for the very start of a line.
    pub fn of_json(error: &serde_json::Error) -> Self {
        Self { line: error.line().max(1), column: error.column().max(1) }
    }

    /// Where `text` ends, if it starts here.
    pub fn after(self, text: &str) -> Self {
        text.chars().fold(self, |Self { line, column }, c| match c {
            '\n' => Self { line: line + 1, column: 1 },
            _ => Self { line, column: column + 1 },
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

    pub fn field(&self) -> &str {
        if self.path.is_empty() { "document" } else { &self.path }
    }
}
