//! The ways in which a home can't be read or written.

use std::io::{self, ErrorKind};

use crate::diagnostic::{Code, Diagnostic, Pointer};
use crate::files::RelPath;

pub(super) fn unreadable(path: &RelPath, why: &str) -> Diagnostic {
    let message = format!("~/{path} can't be used: {why}");
    let help = "correct the file or move it away; nothing in the home was changed";
    Diagnostic::error(Code::HomeFileUnreadable, &Pointer::ROOT, message, help)
}

pub(super) fn too_large(path: &RelPath, why: &str) -> Diagnostic {
    let message = format!("~/{path} can't be used: {why}");
    let help = "make it smaller, or move it away";
    Diagnostic::error(Code::LimitExceeded, &Pointer::ROOT, message, help)
}

pub(super) fn unwritable(path: &RelPath, error: &io::Error) -> Diagnostic {
    let message = format!("~/{path} can't be written: {error}");
    let help = match error.kind() {
        ErrorKind::ReadOnlyFilesystem => "mount it for writing",
        ErrorKind::ResourceBusy => "it is a mount or holds one; mount a directory above it instead",
        _ => "check the home's permissions and free space, then prepare again; every file is whole",
    };
    Diagnostic::error(Code::HomeUnwritable, &Pointer::ROOT, message, help)
}

/// `what` goes on from "another process".
pub(super) fn busy(what: &str) -> Diagnostic {
    let message = format!("another process {what}");
    Diagnostic::error(Code::HomeBusy, &Pointer::ROOT, message, "try again once it has finished")
        .with_retry(true)
}

/// Names the path that a failed write is about.
pub(super) trait Writing<T> {
    fn writing(self, path: &RelPath) -> Result<T, Diagnostic>;
}

impl<T> Writing<T> for io::Result<T> {
    fn writing(self, path: &RelPath) -> Result<T, Diagnostic> {
        self.map_err(|error| unwritable(path, &error))
    }
}
