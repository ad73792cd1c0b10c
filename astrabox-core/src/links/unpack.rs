//! Fills an Agent's mount, and mends one that has lost or changed a file.
//!
//! Each file is checked against its digest as it is written, and appears whole. After that its
//! size, mode and date vouch for it: a write moves the date, and a power cut shortens a file.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use tempfile::NamedTempFile;

use super::{
    MountContents, PASSAGE_MODE, ensure_directory, ensure_private_directory, unless_absent,
};
use crate::files::{FIXED_DATE, File, FileTree};

/// A sandbox's user is seldom the store's owner.
const DIRECTORY_MODE: u32 = 0o755;

impl MountContents {
    /// Brings the mount to these contents, and marks it as used now. This blocks.
    pub(crate) fn unpack(&self) -> io::Result<()> {
        let _held = self.store.hold()?;
        self.unpack_while_held()
    }

    pub(super) fn unpack_while_held(&self) -> io::Result<()> {
        let directory = self.directory();
        let mount = match fs::File::open(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ensure_directory(&self.store.path("mounts"), PASSAGE_MODE)?;
                ensure_directory(&directory, DIRECTORY_MODE)?;
                fs::File::open(&directory)?
            }
            opened => opened?,
        };
        if !self.is_whole(&mount) {
            // Of many homes at once, one unpacks. A sandbox could hold a lock on the mount itself.
            ensure_private_directory(&self.store.path("staging"))?;
            let turn = fs::File::create(self.store.path("staging").join(&self.name))?;
            turn.lock()?;
            if !self.is_whole(&mount) {
                tracing::info_span!("unpack").in_scope(|| self.fill(&directory))?;
            }
        }
        *self.found_whole.lock() = mount.metadata()?.created().ok();
        mount.set_modified(SystemTime::now())
    }

    /// Whether this has been unpacked, and the mount has not been pruned since.
    pub(super) fn is_still_unpacked(&self) -> bool {
        let created = self.directory().metadata().and_then(|mount| mount.created());
        created.is_ok_and(|created| *self.found_whole.lock() == Some(created))
    }

    fn is_whole(&self, mount: &fs::File) -> bool {
        self.trees.iter().all(|(place, tree)| {
            let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
            rustix::fs::openat(mount, place.as_str(), flags, Mode::empty()).is_ok_and(|directory| {
                tree.iter().all(|(path, file)| is_as_written(&directory, path.as_ref(), file))
            })
        })
    }

    fn fill(&self, mount: &Path) -> io::Result<()> {
        ensure_private_directory(&self.shared_files())?;
        ensure_directory(mount, DIRECTORY_MODE)?;
        for (place, tree) in &self.trees {
            ensure_directory(&mount.join(place.parent()), DIRECTORY_MODE)?;
            let root = mount.join(place);
            make_directories(&root, tree)?;
            for (path, file) in tree.iter() {
                let path = root.join(path);
                if !is_as_written(CWD, &path, file) {
                    self.put(file, &path)?;
                }
            }
        }
        Ok(())
    }

    /// Gives a file its place, as a hard link to the caller's copy if there is one.
    fn put(&self, file: &File, path: &Path) -> io::Result<()> {
        let shared = self.shared_file(file.digest(), file.executable);
        if is_as_written(CWD, &shared, file) && fs::hard_link(&shared, path).is_ok() {
            return Ok(());
        }
        let mut staged = NamedTempFile::new_in(self.store.path("staging"))?;
        file.copy_to(staged.as_file_mut())?;
        staged.as_file().set_permissions(Permissions::from_mode(file.mode()))?;
        staged.as_file().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(FIXED_DATE))?;
        staged.persist(path).map_err(|failed| failed.error)?;
        // Where hard links fail, each mount has files of its own.
        let _ = fs::remove_file(&shared)
            .or_else(unless_absent)
            .and_then(|()| fs::hard_link(path, &shared));
        Ok(())
    }
}

fn make_directories(root: &Path, tree: &FileTree) -> io::Result<()> {
    ensure_directory(root, DIRECTORY_MODE)?;
    let directories: BTreeSet<_> = tree.iter().flat_map(|(path, _)| path.ancestors()).collect();
    directories.iter().try_for_each(|path| ensure_directory(&root.join(path), DIRECTORY_MODE))
}

fn is_as_written(directory: impl AsFd, path: &Path, file: &File) -> bool {
    rustix::fs::statat(directory, path, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|found| {
        FileType::from_raw_mode(found.st_mode).is_file()
            && Mode::from_raw_mode(found.st_mode) == Mode::from_bits_truncate(file.mode() as _)
            && u64::try_from(found.st_size) == Ok(file.size())
            && u64::try_from(found.st_mtime) == Ok(FIXED_DATE)
    })
}
