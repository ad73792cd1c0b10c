//! The store that linked homes point into.
//!
//! An Agent's Skills and plugins are unpacked there once, as one directory that its sandboxes mount
//! read-only. Each home then holds only links into that mount, and its configuration files.
//!
//! | path in the store | holds |
//! | --- | --- |
//! | `v1/mounts/CALLER-CONTENT/DIGEST/NAME/` | one Skill or plugin, in the mount of one Agent |
//! | `v1/files/CALLER/DIGEST` | a hard link to each file, so that a caller's mounts share it |
//! | `v1/leases/HOLDER/CALLER-CONTENT` | a lease on that mount, with its holder's name in it |
//! | `v1/staging/`, `v1/trash/` | what is being written, and what is being deleted |

mod contents;
mod leases;
mod prune;
mod unpack;

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use crate::diagnostic::Invalid;
use crate::files::RelPath;
pub(crate) use contents::MountContents;
pub use leases::Lease;
pub use prune::Pruned;

/// Another user, such as a container runtime's, can mount what it is told of, and list nothing.
const PASSAGE_MODE: u32 = 0o711;
const PRIVATE_MODE: u32 = 0o700;

/// A directory on this machine that holds the Skills and plugins of linked homes. Any number of
/// processes may share it.
///
/// Give it to [`Layout::linked_to`](crate::program::Layout::linked_to). Applying a plan then fills
/// it, and the plan's [`mounts`](crate::program::SandboxSetup::mounts) say what to mount. Nothing
/// is ever deleted from it but by [`prune`](Self::prune), which spares what has a
/// [lease](crate::plan::Plan::lease).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LinkStore {
    directory: PathBuf,
    mount_point: String,
}

/// A directory that a sandbox must see, read-only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Mount {
    /// The directory on this machine.
    pub from: PathBuf,
    /// Where the sandbox sees it.
    pub to: PathBuf,
}

impl LinkStore {
    /// The store in a directory, which is created when it is first written. Keep it outside every
    /// home, and outside all else that a sandbox sees.
    pub fn new(directory: impl AsRef<Path>) -> io::Result<Self> {
        let directory = without_parents(std::path::absolute(directory)?)?;
        if directory.to_str().is_none() {
            return Err(io::Error::new(ErrorKind::InvalidFilename, "its path is not UTF-8"));
        }
        Ok(Self { directory, mount_point: "/mnt/astrabox".to_owned() })
    }

    /// Says where sandboxes see their mount. The default is `/mnt/astrabox`.
    pub fn mounted_at(self, path: &str) -> Result<Self, Invalid> {
        // The path stands in programs' rules, where other characters may be a pattern.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
        match path.parse::<RelPath>() {
            Ok(names)
                if path.starts_with('/') && !names.is_root() && path.chars().all(is_plain) =>
            {
                Ok(Self { mount_point: format!("/{names}"), ..self })
            }
            _ => Err(Invalid::new(
                "a store can't be mounted at this path",
                "give a whole path of letters, digits and `._-`, such as `/mnt/astrabox`",
            )),
        }
    }

    /// The store's directory on this machine.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Where sandboxes see their mount.
    pub fn mount_point(&self) -> &str {
        &self.mount_point
    }

    /// Another layout gets another directory, so that releases can share a store.
    fn root(&self) -> PathBuf {
        self.directory.join("v1")
    }

    fn path(&self, part: &str) -> PathBuf {
        self.root().join(part)
    }

    /// Keeps pruning away until the result is dropped, and makes the store if there is none.
    fn hold(&self) -> io::Result<fs::File> {
        let lock = match fs::File::open(self.path("lock")) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.create()?,
            opened => opened?,
        };
        lock.lock_shared()?;
        Ok(lock)
    }

    /// Makes the store, and returns its lock, which is made last.
    fn create(&self) -> io::Result<fs::File> {
        fs::create_dir_all(&self.directory)?;
        ensure_directory(&self.root(), PASSAGE_MODE)?;
        fs::File::options().create(true).append(true).mode(0o600).open(self.path("lock"))
    }
}

/// Resolves a path up to its last `..`, so that each of its ancestors is a directory above it.
fn without_parents(path: PathBuf) -> io::Result<PathBuf> {
    let is_parent = |above: &&Path| above.ends_with(Component::ParentDir);
    let Some(start) = path.ancestors().find(is_parent) else { return Ok(path) };
    let mut resolved = start.canonicalize()?;
    resolved.extend(path.components().skip(start.components().count()));
    Ok(resolved)
}

/// Makes a directory whose parent exists, with this mode whatever the umask is.
fn ensure_directory(path: &Path, mode: u32) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => fs::set_permissions(path, Permissions::from_mode(mode)),
    }
}

/// Makes a directory and those above it, for the store's owner alone.
fn ensure_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_MODE).create(path)
}

/// The entries of a directory. One that doesn't exist has none, and nor has a stray file.
fn entries(directory: &Path) -> io::Result<Vec<fs::DirEntry>> {
    match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        listed => listed?.collect(),
    }
}

/// Treats "there is no such file" as success.
fn unless_absent(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
