//! Deletes the mounts that nobody needs any more.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde::Serialize;

use super::{LinkStore, ensure_private_directory, entries, unless_absent};

/// What pruning a store came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// How many mounts were deleted.
    pub deleted: usize,
    /// How many are left.
    pub kept: usize,
}

impl LinkStore {
    /// Deletes each mount that for this long has had no lease, and no plan applied with it.
    /// It reads no home, and is safe while others use the store. This blocks.
    pub fn prune(&self, unused_for: Duration) -> io::Result<Pruned> {
        let lock = match fs::File::options().append(true).open(self.path("lock")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Pruned::default()),
            opened => opened?,
        };
        // One prune mustn't empty the trash while another fills it.
        ensure_private_directory(&self.path("trash"))?;
        let trash = fs::File::open(self.path("trash"))?;
        trash.lock()?;
        // Others wait only for the renames, and not for the deleting.
        lock.lock()?;
        let pruned = self.move_unused_to_trash(unused_for)?;
        drop(lock);

        for batch in entries(&self.path("trash"))? {
            fs::remove_dir_all(batch.path()).or_else(unless_absent)?;
        }
        self.delete_unshared_files()?;
        Ok(pruned)
    }

    fn move_unused_to_trash(&self, unused_for: Duration) -> io::Result<Pruned> {
        let batch = tempfile::tempdir_in(self.path("trash"))?.keep();
        let leased = self.leased()?;
        let mut pruned = Pruned::default();
        for mount in entries(&self.path("mounts"))? {
            let idle = mount.metadata()?.modified()?.elapsed().unwrap_or_default();
            if leased.contains(&mount.file_name()) || idle < unused_for {
                pruned.kept += 1;
            } else {
                fs::rename(mount.path(), batch.join(mount.file_name()))?;
                pruned.deleted += 1;
            }
        }
        // Nobody is unpacking now, so this holds only what a killed process left.
        fs::rename(self.path("staging"), batch.join("staging")).or_else(unless_absent)?;
        Ok(pruned)
    }

    /// A file with one link is in no mount. If one is just taking it, that writes it again.
    fn delete_unshared_files(&self) -> io::Result<()> {
        for caller in entries(&self.path("files"))? {
            for file in entries(&caller.path())? {
                if file.metadata().is_ok_and(|found| found.nlink() == 1) {
                    fs::remove_file(file.path()).or_else(unless_absent)?;
                }
            }
        }
        Ok(())
    }
}
