//! Problems, each with a stable code, a status, a place and a way to fix it.

mod backend;
mod code;
mod list;
mod place;

use std::error::Error;
use std::path::Path;
use std::{fmt, io};

use serde::Serialize;

use crate::detect;
use crate::text::clip;

pub use crate::text::Printable;
pub use backend::BackendError;
use backend::Cause;
pub use code::Code;
pub use list::Diagnostics;
pub use place::{Location, Pointer};

/// One problem. Its text never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Diagnostic(Box<Details>);

/// The fields of a [`Diagnostic`], which is boxed to keep every `Result` small.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Details {
    /// Whether it stops the work.
    pub severity: Severity,
    /// The kind of problem.
    pub code: Code,
    /// The HTTP status of the code; 200 for a warning.
    pub status: u16,
    /// Where in the document. Empty for the document as a whole.
    pub path: Pointer,
    /// What is wrong.
    pub message: String,
    /// How to fix it.
    pub help: String,
    /// For a failure outside the document: whether the same request may work later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retryable: Option<bool>,
    /// The place in a text, where one is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    #[serde(skip)]
    cause: Option<Cause>,
}

impl Diagnostic {
    /// An error. Its texts may quote other people's, so they are cut to a readable length, and any
    /// well-known token in them is starred out.
    pub fn error(
        code: Code,
        path: &Pointer,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        const LONGEST_TEXT: usize = 4096;
        let shown = |text: String| detect::redact_tokens(clip(&text, LONGEST_TEXT).into_owned());
        Self(Box::new(Details {
            severity: Severity::Error,
            code,
            status: code.status(),
            path: Pointer(shown(path.0.clone())),
            message: shown(message.into()),
            help: shown(help.into()),
            retryable: None,
            location: None,
            cause: None,
        }))
    }

    /// A warning.
    pub fn warning(
        code: Code,
        path: &Pointer,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self::error(code, path, message, help).into_warning()
    }

    /// The `INTERNAL_ERROR` for a task or a thread that ended without a result, as by a panic.
    /// `cause` is kept as the source and not shown, since a panic's message may hold anything.
    pub fn internal(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let message = "the work ended without a result, most likely by a panic";
        let help = "this is a bug; report it with the process's log";
        Self::error(Code::InternalError, &Pointer::ROOT, message, help)
            .with_retry(false)
            .with_source(cause)
    }

    /// The `FILE_UNREADABLE` for a file of the host, such as an Agent's or a profile's.
    pub fn unreadable_file(path: &Path, error: io::Error) -> Self {
        let message = format!("can't read {}: {error}", path.display());
        let help = "check the path, and its permissions";
        Self::error(Code::FileUnreadable, &Pointer::ROOT, message, help).with_source(error)
    }

    /// Keeps the error behind this problem, for [`Error::source`]. It is never shown or serialized.
    pub fn with_source(mut self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        self.0.cause = Some(Cause::new(source));
        self
    }

    /// The same problem, where it doesn't stop the work.
    pub fn into_warning(mut self) -> Self {
        self.0.severity = Severity::Warning;
        self.0.status = 200;
        self
    }

    /// The same problem, with a remark in brackets after its help.
    #[doc(hidden)]
    pub fn with_note(mut self, note: &str) -> Self {
        self.0.help += &format!(" ({note})");
        self
    }

    /// Fetched content that turns out to be damaged as it is written.
    pub(crate) fn damaged_content(of: impl fmt::Display, error: &io::Error) -> Self {
        let message = format!("the content of {of} can't be read: {error}");
        Self::error(Code::SourceUnavailable, &Pointer::ROOT, message, "prepare again")
            .with_retry(true)
    }

    /// Says whether a retry may help.
    pub fn with_retry(mut self, retryable: bool) -> Self {
        self.0.retryable = Some(retryable);
        self
    }

    /// Gives the place in a text.
    pub(crate) fn with_words(mut self, message: String, help: String) -> Self {
        self.0.message = message;
        self.0.help = help;
        self
    }

    pub(crate) fn with_location(mut self, location: Location) -> Self {
        self.0.location = Some(location);
        self
    }

    /// Whether this is more than a warning.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl std::ops::Deref for Diagnostic {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.severity, self.code)?;
        if !self.path.is_root() {
            write!(f, " {}", Printable(self.path.as_str()))?;
        }
        write!(f, ": {} (help: {})", Printable(&self.message), Printable(&self.help))
    }
}

impl Error for Diagnostic {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_ref().map(Cause::as_error)
    }
}

/// What is wrong with a value and how to fix it, before it has a code and a place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {help}")]
pub struct Invalid {
    /// What is wrong.
    pub message: String,
    /// How to fix it.
    pub help: String,
}

impl Invalid {
    /// A problem and its remedy.
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }

    /// The error for this problem at a place.
    pub fn at(self, code: Code, path: &Pointer) -> Diagnostic {
        Diagnostic::error(code, path, self.message, self.help)
    }
}

/// Whether a problem stops the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The work is refused.
    Error,
    /// The work goes on.
    Warning,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}
