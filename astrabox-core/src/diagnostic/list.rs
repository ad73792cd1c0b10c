//! All the problems of one piece of work.

use std::cmp::Ordering;
use std::error::Error;
use std::fmt;

use serde::Serialize;

use super::{Code, Diagnostic, Pointer, Severity};
use crate::limits;

/// Every problem that was found, in the order of the stages that found them.
///
/// Past [`limits::DIAGNOSTICS`] errors, one more says that the rest are left out. The same holds
/// for warnings, which therefore never crowd out an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Diagnostics {
    list: Vec<Diagnostic>,
    #[serde(skip)]
    errors: usize,
}

impl Diagnostics {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one problem.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        let is_error = diagnostic.is_error();
        let same_severity = if is_error { self.errors } else { self.list.len() - self.errors };
        match same_severity.cmp(&limits::DIAGNOSTICS) {
            Ordering::Less => self.list.push(diagnostic),
            Ordering::Equal => self.list.push(too_many(diagnostic.severity)),
            Ordering::Greater => return,
        }
        self.errors += usize::from(is_error);
    }

    /// Keeps the value, or records the problem.
    pub fn keep<T>(&mut self, result: Result<T, impl Into<Self>>) -> Option<T> {
        result.map_err(|problems| self.extend(problems.into())).ok()
    }

    /// Records the problems of a step that gives a value in spite of them, and returns that value.
    #[doc(hidden)]
    pub fn absorb<T>(&mut self, (value, problems): (T, Self)) -> T {
        self.extend(problems);
        value
    }

    /// Whether anything here is more than a warning.
    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// The code of the first problem that is more than a warning.
    pub fn first_error_code(&self) -> Option<Code> {
        self.iter().find(|problem| problem.is_error()).map(|problem| problem.code)
    }

    /// The HTTP status to answer with: the lowest among the errors, since a request that is wrong
    /// won't get better by a retry. 200 if there are none.
    pub fn status(&self) -> u16 {
        let errors = self.iter().filter(|problem| problem.is_error());
        errors.map(|error| error.status).min().unwrap_or(200)
    }

    /// The value with the warnings, or everything if there is an error.
    pub fn finish<T>(self, value: T) -> Result<(T, Self), Self> {
        if self.has_errors() { Err(self) } else { Ok((value, self)) }
    }

    /// The value, unless there is an error. Any warnings are dropped.
    pub fn into_result<T>(self, value: T) -> Result<T, Self> {
        if self.has_errors() { Err(self) } else { Ok(value) }
    }
}

impl std::ops::Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.list
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::from_iter([diagnostic])
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, more: I) {
        for diagnostic in more {
            self.push(diagnostic);
        }
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(all: I) -> Self {
        let mut diagnostics = Self::new();
        diagnostics.extend(all);
        diagnostics
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.list.into_iter()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.iter().map(ToString::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

/// The source is that of the first problem which has one.
impl Error for Diagnostics {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.iter().find_map(Error::source)
    }
}

fn too_many(severity: Severity) -> Diagnostic {
    let message =
        format!("there are more than {} {severity}s; the rest are left out", limits::DIAGNOSTICS);
    let help = "start with those above";
    match severity {
        Severity::Error => Diagnostic::error(Code::LimitExceeded, &Pointer::ROOT, message, help),
        Severity::Warning => {
            Diagnostic::warning(Code::LimitExceeded, &Pointer::ROOT, message, help)
        }
    }
}
