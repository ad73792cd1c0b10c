//! The home writer: brings a directory to the state of a plan, and loses nothing of the user's.
//!
//! `survey` reads the home and decides every change, `placement` how each will be written, and
//! `commit` carries that out. All reach the disk only through the [`Home`]'s directory handle.

mod access;
mod archive;
mod commit;
mod disk;
mod errors;
mod excerpts;
mod ledger;
mod locks;
mod placement;
mod report;
mod saved;
mod survey;
#[cfg(test)]
mod tests;
mod trees;
mod view;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::time::Instant;
use std::{fmt, io};

use cap_std::fs::Dir;

use crate::audit::Activity;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::plan::Plan;
pub use crate::review::Action;
pub use archive::Owner;
use commit::Commit;
use placement::Placement;
pub use report::{AgentState, Change, Report, ServerState};
pub use saved::SavedWork;
use survey::Survey;
use view::View;

/// A handle to a home directory. No link inside it can lead a read or a write outside it.
pub struct Home {
    dir: Dir,
    /// Where the home is on this machine. Links in it that start with this path are followed.
    path: PathBuf,
    lock_timeout: Duration,
    /// Runs before each step of a commit, which stops as if killed if it returns `false`.
    #[cfg(test)]
    at_step: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Home {
    /// Opens a directory that exists.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self {
            dir: Dir::open_ambient_dir(&path, cap_std::ambient_authority())?,
            path: path.as_ref().canonicalize()?,
            lock_timeout: Duration::from_secs(30),
            #[cfg(test)]
            at_step: Box::new(|| true),
        })
    }

    /// Opens a directory, and creates it first if need be.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        std::fs::create_dir_all(&path)?;
        Self::open(path)
    }

    /// Sets how long to wait for another writer. The default is 30 seconds.
    pub fn with_lock_timeout(self, lock_timeout: Duration) -> Self {
        Self { lock_timeout, ..self }
    }
}

impl fmt::Debug for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Home").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Plan {
    /// Brings a home to this plan's state.
    ///
    /// Nothing is written unless everything can be. After a failure or a kill, every file and
    /// every Skill is whole, and the next run finishes the job. This blocks: on an async runtime,
    /// call it from a blocking task.
    ///
    /// If the home is to be linked, this first unpacks whatever the store lacks.
    pub fn apply(&self, home: &Home) -> Result<Report, Diagnostics> {
        self.recorded(Some(home), || {
            self.check_store_is_apart(home)?;
            self.unpack()?;
            let _lock = tracing::info_span!("lock").in_scope(|| locks::lock_home(home))?;
            Commit::run(home, self)
        })
    }

    fn unpack(&self) -> Result<(), Diagnostic> {
        let Some(linked) = &self.linked else { return Ok(()) };
        linked.unpack().map_err(|error| linked.failure(error))
    }

    /// An agent could change a store in its home, and read every tenant's content there.
    fn check_store_is_apart(&self, home: &Home) -> Result<(), Diagnostic> {
        let Some(linked) = &self.linked else { return Ok(()) };
        // A link in the home that leads out of it is the agent's to move.
        let mut on_the_way = linked.store.directory().ancestors().flat_map(Path::canonicalize);
        if !on_the_way.any(|real| real.starts_with(&home.path)) {
            return Ok(());
        }
        let message = "the store is in the home, where the agent could change it";
        Err(Diagnostic::error(Code::InvalidRequest, &Pointer::ROOT, message, "keep the two apart"))
    }

    /// Runs an apply in its span, and reports how it went.
    fn recorded(
        &self,
        home: Option<&Home>,
        apply: impl FnOnce() -> Result<Report, Diagnostics>,
    ) -> Result<Report, Diagnostics> {
        let started = Instant::now();
        let outcome = tracing::info_span!("apply").in_scope(apply);
        self.recorder.record(|| Activity::Apply {
            program: self.program.to_owned(),
            plan: self.fingerprint(),
            home: home.map(|home| home.path.clone()),
            secrets: self
                .sandbox
                .injections
                .iter()
                .map(|injection| injection.secret.clone())
                .collect(),
            changes: outcome.as_ref().map_or(0, |report| report.changes.len()),
            elapsed: started.elapsed(),
            error: outcome.as_ref().err().and_then(Diagnostics::first_error_code),
        });
        outcome
    }

    /// What [`apply`](Self::apply) would change, or why it would refuse. Writes nothing.
    pub fn diff(&self, home: &Home) -> Result<Report, Diagnostics> {
        self.check_store_is_apart(home)?;
        let survey = Survey::take(self, View::of(Some(home), self))?;
        Placement::decide(&home.dir, &survey)?;
        Ok(survey.report)
    }
}
