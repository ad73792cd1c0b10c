//! The file of `--lock`.

use std::path::PathBuf;

use astrabox::diagnostic::Pointer;
use astrabox::{Code, Context, Diagnostic, Diagnostics, Lock};
use clap::Args;

use crate::error::system_error;
use crate::files;

#[derive(Args, Clone)]
pub(crate) struct LockFile {
    /// Keep branches at the commits in this file, which prepare, run, update and egress write
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    /// Never write the lock, and fail if it lacks a source
    #[arg(long, requires = "lock")]
    locked: bool,
}

impl LockFile {
    /// The file's lock. It is empty if no file is named, or the file doesn't exist yet.
    fn read(&self) -> Result<Lock, Diagnostics> {
        match &self.lock {
            Some(path) if path.exists() => Lock::parse(&files::read_document(path)?),
            _ => Ok(Lock::default()),
        }
    }

    /// The context with the file's lock.
    pub(crate) fn add_to(&self, context: Context) -> Result<Context, Diagnostics> {
        Ok(context.lock(self.read()?).locked(self.locked))
    }

    /// A warning for a command that won't make the file, if its name may be a slip.
    pub(crate) fn warning_if_absent(&self) -> Option<Diagnostic> {
        let path = self.lock.as_ref().filter(|path| !path.exists())?;
        let message =
            format!("there is no lock {}, so each branch is taken as it is now", path.display());
        let help = "check the path, or make it with `astrabox update`";
        Some(Diagnostic::warning(Code::SourceNotPinned, &Pointer::ROOT, message, help))
    }

    /// Adds to the file, and unpins nothing. This is for a command that fetches only some sources.
    pub(crate) fn extend(&self, newer: &Lock) -> Result<(), Diagnostics> {
        Ok(self.save(&self.read()?.with(newer))?)
    }

    /// Replaces the file, unless it is up to date or `--locked` is given.
    pub(crate) fn save(&self, lock: &Lock) -> Result<(), Diagnostic> {
        let Some(path) = &self.lock else { return Ok(()) };
        let text = lock.to_json();
        if self.locked || std::fs::read_to_string(path).is_ok_and(|stored| stored == text) {
            return Ok(());
        }
        files::replace(path, |file| {
            file.write_all(text.as_bytes()).map_err(|error| system_error("write the lock", error))
        })
    }
}
