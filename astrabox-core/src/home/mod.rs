//! The home writer: brings a directory to the state of a plan, and loses nothing of the user's.
//!
//! [`survey`] reads the home and decides everything; [`commit`] carries it out. Both reach the
//! disk only through the [`Home`]'s directory handle.

mod archive;
mod commit;
mod configs;
mod ledger;
mod neighbours;
mod survey;
#[cfg(test)]
mod tests;
mod trees;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};

use crate::{Code, Diagnostic, Diagnostics, Plan, Pointer, RelPath, Report, limits};
pub use archive::Owner;
use survey::Survey;

/// A handle to a home directory. No link inside it can lead a read or a write outside it.
#[derive(Debug)]
pub struct Home {
    dir: Dir,
    path: Option<PathBuf>,
    patience: Duration,
    /// How many more steps a commit takes before it stops as if killed.
    #[cfg(test)]
    fuse: std::sync::atomic::AtomicIsize,
}

impl Home {
    /// Opens a directory that exists.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
        Ok(Self { path: Some(path.as_ref().canonicalize()?), ..Self::from(dir) })
    }

    /// Opens a directory, and creates it first if need be.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        std::fs::create_dir_all(&path)?;
        Self::open(path)
    }

    /// Sets how long to wait for another writer. The default is 30 seconds.
    pub fn with_lock_timeout(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Locks the directory itself, so that a run that fails leaves no lock file behind.
    fn lock(&self) -> Result<std::fs::File, Diagnostic> {
        let failed = |error| unwritable(&RelPath::ROOT, &error);
        let handle = self.dir.open(".").map_err(failed)?.into_std();
        let (started, mut pause) = (Instant::now(), Duration::from_micros(200));
        loop {
            match handle.try_lock() {
                Ok(()) => return Ok(handle),
                Err(std::fs::TryLockError::Error(error)) => return Err(failed(error)),
                Err(_) if started.elapsed() >= self.patience => {
                    return Err(busy("holds the home's lock"));
                }
                Err(_) => std::thread::sleep(pause),
            }
            pause = Duration::from_millis(20).min(pause * 2);
        }
    }
}

impl From<Dir> for Home {
    fn from(dir: Dir) -> Self {
        Self {
            dir,
            path: None,
            patience: Duration::from_secs(30),
            #[cfg(test)]
            fuse: isize::MAX.into(),
        }
    }
}

impl Plan {
    /// Brings a home to this plan's state.
    ///
    /// Nothing is written unless everything can be. After a failure or a kill, every file and
    /// every Skill is whole, and the next run finishes the job. This blocks: on an async runtime,
    /// call it from a blocking task.
    pub fn apply(&self, home: &Home) -> Result<Report, Diagnostics> {
        let _lock = home.lock()?;
        // A running program takes no notice of our lock, and may save a file while we work.
        for _ in 0..5 {
            let survey = Survey::take(self, View::of(Some(home), self))?;
            if commit::run(home, &survey)? {
                return Ok(survey.report);
            }
        }
        Err(busy("keeps changing the home's configuration").into())
    }

    /// What [`apply`](Self::apply) would change. Writes nothing.
    pub fn diff(&self, home: &Home) -> Result<Report, Diagnostics> {
        Ok(Survey::take(self, View::of(Some(home), self))?.report)
    }
}

/// Reads a home, or an empty one.
#[derive(Clone, Copy)]
struct View<'a> {
    home: Option<&'a Home>,
    sandbox_path: Option<&'a str>,
}

impl<'a> View<'a> {
    fn of(home: Option<&'a Home>, plan: &'a Plan) -> Self {
        Self { home, sandbox_path: plan.layout.sandbox_home() }
    }

    /// What is at a path, without following a link there.
    fn metadata(self, path: &RelPath) -> Result<Option<Metadata>, Diagnostic> {
        match self.home.map(|home| home.dir.symlink_metadata(path)).transpose() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map_err(|error| unreadable(path, &error.to_string())),
        }
    }

    /// The path with every link in it followed. Its end need not exist.
    fn resolve(self, path: &RelPath) -> Result<RelPath, Diagnostic> {
        let Some(home) = self.home else { return Ok(path.clone()) };
        let escape = || {
            let message = format!("~/{path} is behind a link that leaves the home, or loops");
            let help = "replace the link with what it points to; if it is a path of the sandbox, give the home's path there";
            Diagnostic::error(Code::HomeFileUnreadable, &Pointer::ROOT, message, help)
        };
        let mut left: VecDeque<String> = path.names().map(str::to_owned).collect();
        let (mut here, mut links) = (RelPath::ROOT, 0);
        while let Some(name) = left.pop_front() {
            if name == ".." {
                here = if here.is_root() { return Err(escape()) } else { here.parent() };
                continue;
            }
            let next = here.child(&name).map_err(|_| escape())?;
            if !self.metadata(&next)?.is_some_and(|found| found.is_symlink()) {
                here = next;
                continue;
            }
            links += 1;
            let target = home
                .dir
                .read_link_contents(&next)
                .ok()
                .filter(|_| links <= 40)
                .ok_or_else(escape)?;
            let mut target = target.as_path();
            if target.is_absolute() {
                let bases = [self.sandbox_path.map(Path::new), home.path.as_deref()];
                let inside =
                    bases.into_iter().flatten().find_map(|base| target.strip_prefix(base).ok());
                (here, target) = (RelPath::ROOT, inside.ok_or_else(escape)?);
            }
            for step in target.components().rev().filter(|step| *step != Component::CurDir) {
                left.push_front(step.as_os_str().to_str().ok_or_else(escape)?.to_owned());
            }
        }
        Ok(here)
    }

    /// A regular file's bytes. A FIFO, a device or a huge file is refused without waiting on it.
    fn read(self, path: &RelPath) -> Result<Option<(Vec<u8>, Metadata)>, Diagnostic> {
        let (Some(home), Some(metadata)) = (self.home, self.metadata(path)?) else {
            return Ok(None);
        };
        if !metadata.is_file() {
            return Err(unreadable(path, "it is not a regular file"));
        }
        let too_large = || {
            let message = format!("~/{path} is larger than {} MiB", limits::CONFIG_BYTES >> 20);
            Diagnostic::error(
                Code::LimitExceeded,
                &Pointer::ROOT,
                message,
                "make it smaller, or move it away",
            )
        };
        if metadata.len() > limits::CONFIG_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
        open_file(&home.dir, path)
            .and_then(|file| file.take(limits::CONFIG_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(path, &error.to_string()))?;
        if bytes.len() as u64 > limits::CONFIG_BYTES {
            return Err(too_large());
        }
        Ok(Some((bytes, metadata)))
    }
}

fn open_file(dir: &Dir, path: &RelPath) -> io::Result<cap_std::fs::File> {
    dir.open_with(path, OpenOptions::new().read(true).nonblock(true).follow(FollowSymlinks::No))
}

fn unreadable(path: &RelPath, why: &str) -> Diagnostic {
    let message = format!("~/{path} can't be used: {why}");
    let help = "correct the file or move it away; nothing in the home was changed";
    Diagnostic::error(Code::HomeFileUnreadable, &Pointer::ROOT, message, help)
}

fn too_large(path: &RelPath, why: &str) -> Diagnostic {
    let message = format!("~/{path} can't be used: {why}");
    Diagnostic::error(
        Code::LimitExceeded,
        &Pointer::ROOT,
        message,
        "make it smaller, or move it away",
    )
}

fn unwritable(path: &RelPath, error: &io::Error) -> Diagnostic {
    let message = format!("~/{path} can't be written: {error}");
    let help = match error.kind() {
        ErrorKind::CrossesDevices => {
            "keep the program's directories and ~/.astrabox on one file system"
        }
        _ => "check the home's permissions and free space, then prepare again; every file is whole",
    };
    Diagnostic::error(Code::HomeUnwritable, &Pointer::ROOT, message, help)
}

fn busy(what: &str) -> Diagnostic {
    let (message, help) = (format!("another process {what}"), "try again once it has finished");
    Diagnostic::error(Code::HomeBusy, &Pointer::ROOT, message, help).with_retry(true)
}
