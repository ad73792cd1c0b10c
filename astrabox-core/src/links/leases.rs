//! Leases, by which an embedder keeps what its sandboxes use from being pruned.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{fs, io};

use serde::Serialize;

use super::{LinkStore, MountContents, ensure_private_directory, entries, unless_absent};
use crate::files::Digest;

/// Keeps one mount in a store, until its holder is released.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Lease {
    /// The name that it was taken under, such as a sandbox's id.
    pub holder: String,
    /// The mount's directory on this machine.
    pub mount: PathBuf,
    /// When it was last taken.
    pub taken_at: SystemTime,
}

impl MountContents {
    /// Unpacks the mount, and keeps it for this holder. This blocks.
    pub(crate) fn lease(&self, holder: &str) -> io::Result<()> {
        let _held = self.store.hold()?;
        let directory = self.store.leases_of(holder);
        if !self.is_still_unpacked() {
            self.unpack_while_held()?;
        }
        ensure_private_directory(&directory)?;
        // The file's name is the lease. What it holds only says whose it is.
        fs::write(directory.join(&self.name), holder)
    }
}

impl LinkStore {
    /// Every lease, by holder and then oldest first. This blocks.
    pub fn leases(&self) -> io::Result<Vec<Lease>> {
        let mut leases = Vec::new();
        for file in self.lease_files()? {
            let read = || {
                let holder = String::from_utf8_lossy(&fs::read(file.path())?).into_owned();
                let mount = self.path("mounts").join(file.file_name());
                Ok(Lease { holder, mount, taken_at: file.metadata()?.modified()? })
            };
            read().map(|lease| leases.push(lease)).or_else(unless_absent)?;
        }
        leases.sort_by(|a, b| (&a.holder, a.taken_at).cmp(&(&b.holder, b.taken_at)));
        Ok(leases)
    }

    /// Ends all the leases of a holder, and returns how many there were. This blocks.
    pub fn release(&self, holder: &str) -> io::Result<usize> {
        let directory = self.leases_of(holder);
        let leases = entries(&directory)?;
        for lease in &leases {
            // Each has been in use until now.
            let mount = fs::File::open(self.path("mounts").join(lease.file_name()));
            mount.and_then(|mount| mount.set_modified(SystemTime::now())).or_else(unless_absent)?;
        }
        fs::remove_dir_all(directory).or_else(unless_absent)?;
        Ok(leases.len())
    }

    /// The names of the mounts that have a lease.
    pub(super) fn leased(&self) -> io::Result<BTreeSet<OsString>> {
        Ok(self.lease_files()?.iter().map(fs::DirEntry::file_name).collect())
    }

    fn lease_files(&self) -> io::Result<Vec<fs::DirEntry>> {
        let mut files = Vec::new();
        for holder in entries(&self.path("leases"))? {
            files.extend(entries(&holder.path())?);
        }
        Ok(files)
    }

    fn leases_of(&self, holder: &str) -> PathBuf {
        self.path("leases").join(format!("{:.32}", Digest::of(holder)))
    }
}
