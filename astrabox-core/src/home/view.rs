//! Reading a home without being led out of it, and without waiting on it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};
use serde::de::DeserializeOwned;

use super::Home;
use super::errors::{too_large, unreadable};
use crate::diagnostic::{Code, Diagnostic, Pointer};
use crate::files::RelPath;
use crate::limits;
use crate::plan::Plan;

/// How many links Linux follows in one path.
const MAX_LINKS: usize = 40;

/// A regular file as it was read.
pub(super) struct FileSnapshot {
    pub bytes: Vec<u8>,
    pub metadata: Metadata,
}

/// Reads a home, or an empty one.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub home: Option<&'a Home>,
    sandbox_path: Option<&'a str>,
}

impl<'a> View<'a> {
    pub(super) fn of(home: Option<&'a Home>, plan: &'a Plan) -> Self {
        Self { home, sandbox_path: plan.layout.sandbox_home() }
    }

    /// What is at a path, without following a link there.
    pub(super) fn metadata(self, path: &RelPath) -> Result<Option<Metadata>, Diagnostic> {
        match self.home.map(|home| home.dir.symlink_metadata(path)).transpose() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map_err(|error| unreadable(path, &error.to_string())),
        }
    }

    /// The path with every link in it followed. Its end need not exist.
    pub(super) fn resolve(self, path: &RelPath) -> Result<RelPath, Diagnostic> {
        self.resolve_until(path, |_| false)
    }

    /// Like [`resolve`](Self::resolve), but a link at the path's end is not followed if it
    /// `is_end`.
    pub(super) fn resolve_until(
        self,
        path: &RelPath,
        is_end: impl Fn(&RelPath) -> bool,
    ) -> Result<RelPath, Diagnostic> {
        let Some(home) = self.home else { return Ok(path.clone()) };
        let escape = || {
            let message = format!("~/{path} is behind a link that leaves the home, or loops");
            let help = "replace the link with what it points to; if it is a path of the sandbox, \
                        give the home's path there";
            Diagnostic::error(Code::HomeFileUnreadable, &Pointer::ROOT, message, help)
        };
        let mut names: VecDeque<String> = path.names().map(str::to_owned).collect();
        let mut here = RelPath::ROOT;
        let mut links = 0;
        while let Some(name) = names.pop_front() {
            if name == ".." {
                if here.is_root() {
                    return Err(escape());
                }
                here = here.parent();
                continue;
            }
            let next = here.child(&name).map_err(|_| escape())?;
            let is_link = self.metadata(&next)?.is_some_and(|found| found.is_symlink());
            if !is_link || (names.is_empty() && is_end(&next)) {
                here = next;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(escape());
            }
            let target = home.dir.read_link_contents(&next).map_err(|_| escape())?;
            let mut target = target.as_path();
            if target.is_absolute() {
                target = self.strip_home(home, target).ok_or_else(escape)?;
                here = RelPath::ROOT;
            }
            for step in target.components().rev().filter(|step| *step != Component::CurDir) {
                names.push_front(step.as_os_str().to_str().ok_or_else(escape)?.to_owned());
            }
        }
        Ok(here)
    }

    /// The rest of an absolute path that starts with the home's, in the sandbox or on this machine.
    fn strip_home<'p>(self, home: &Home, path: &'p Path) -> Option<&'p Path> {
        let in_sandbox = self.sandbox_path.and_then(|base| path.strip_prefix(base).ok());
        in_sandbox.or_else(|| path.strip_prefix(&home.path).ok())
    }

    /// Opens a regular file, if there is one. A FIFO or a device is refused without waiting on it.
    pub(super) fn open(
        self,
        path: &RelPath,
    ) -> Result<Option<(cap_std::fs::File, Metadata)>, Diagnostic> {
        let (Some(home), Some(metadata)) = (self.home, self.metadata(path)?) else {
            return Ok(None);
        };
        if !metadata.is_file() {
            return Err(unreadable(path, "it is not a regular file"));
        }
        match open_file(&home.dir, path) {
            Ok(file) => Ok(Some((file, metadata))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unreadable(path, &error.to_string())),
        }
    }

    /// Reads a configuration file, if there is one.
    pub(super) fn read(self, path: &RelPath) -> Result<Option<FileSnapshot>, Diagnostic> {
        self.read_at_most(path, limits::CONFIG_BYTES)
    }

    /// Reads a cache of ours. One that is absent or damaged is empty.
    pub(super) fn read_cache<T: DeserializeOwned + Default>(self, path: &RelPath) -> T {
        let file = self.read_at_most(path, limits::DOCUMENT_BYTES as u64).ok().flatten();
        file.and_then(|file| serde_json::from_slice(&file.bytes).ok()).unwrap_or_default()
    }

    fn read_at_most(self, path: &RelPath, limit: u64) -> Result<Option<FileSnapshot>, Diagnostic> {
        let Some((file, metadata)) = self.open(path)? else { return Ok(None) };
        let mut bytes = Vec::new();
        if metadata.len() <= limit {
            bytes.reserve_exact(metadata.len() as usize + 1);
            let read = file.take(limit + 1).read_to_end(&mut bytes);
            read.map_err(|error| unreadable(path, &error.to_string()))?;
        }
        if metadata.len().max(bytes.len() as u64) > limit {
            return Err(too_large(path, &format!("it is larger than {} MiB", limit >> 20)));
        }
        Ok(Some(FileSnapshot { bytes, metadata }))
    }
}

/// Opens a file for reading, unless it is a link. If it is a FIFO, this doesn't wait.
pub(super) fn open_file(dir: &Dir, path: impl AsRef<Path>) -> io::Result<cap_std::fs::File> {
    dir.open_with(path, OpenOptions::new().read(true).nonblock(true).follow(FollowSymlinks::No))
}
