//! Who may use the files and directories that are made in a home.
//!
//! AstraBox often runs as another user than the agent, as in an init container. What it makes must
//! be as usable to the agent as the home itself is.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, fchown};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{AtFlags, Gid, Uid};

use crate::files::{Ownership, RelPath};

const ROOT: u32 = 0;
const GROUP_BITS: u32 = 0o070;
const GROUP_WRITE: u32 = 0o020;
const OTHER_BITS: u32 = 0o007;
const OTHER_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// Makes files and directories for whoever uses the home.
#[derive(Clone, Copy)]
pub(super) enum Access {
    /// The home is ours, so what we make needs no change.
    Own,
    /// We are root, and the home is a user's.
    HandOver { uid: u32, gid: u32 },
    /// The home's user gets at it through its group, as with Kubernetes' `fsGroup`, or because
    /// everyone does, as with an `emptyDir`. New files give them the same permission bits.
    Share { gid: u32, bits: u32 },
}

impl Access {
    /// For what is made on the mount whose top directory in the home is `volume`.
    pub(super) fn of(home: &Metadata, volume: &Metadata) -> Self {
        let user = rustix::process::geteuid().as_raw();
        if user == ROOT && home.uid() != ROOT {
            return Self::HandOver { uid: home.uid(), gid: home.gid() };
        }
        if user == ROOT && volume.uid() != ROOT {
            return Self::HandOver { uid: volume.uid(), gid: volume.gid() };
        }
        if user != ROOT && home.uid() == user {
            return Self::Own;
        }
        let mode = volume.mode();
        let mut bits = 0;
        if volume.gid() != ROOT || mode & GROUP_WRITE != 0 {
            bits |= mode & GROUP_BITS;
        }
        // In a sticky directory such as /tmp, others are strangers.
        if mode & OTHER_WRITE != 0 && mode & STICKY == 0 {
            bits |= mode & OTHER_BITS;
        }
        if bits == 0 { Self::Own } else { Self::Share { gid: volume.gid(), bits } }
    }

    /// Makes a file that doesn't exist yet.
    pub(super) fn create_file(self, home: &Dir, path: &RelPath, mode: u32) -> io::Result<File> {
        let file =
            home.open_with(path, OpenOptions::new().write(true).create_new(true).mode(mode))?;
        let file = file.into_std();
        self.grant(&file, mode)?;
        Ok(file)
    }

    /// Makes a directory whose parent exists.
    pub(super) fn create_directory(self, home: &Dir, path: &RelPath) -> io::Result<()> {
        home.create_dir(path)?;
        if let Self::Own = self {
            return Ok(());
        }
        // By a handle that is known to be a directory: the agent may be swapping names under us.
        let directory = home.open_dir_nofollow(path)?.open(".")?.into_std();
        self.grant(&directory, directory.metadata()?.permissions().mode())
    }

    /// Makes a symbolic link whose parent exists.
    pub(super) fn create_link(self, home: &Dir, path: &RelPath, target: &str) -> io::Result<()> {
        home.symlink_contents(target, path)?;
        if let Self::HandOver { uid, gid } = self {
            let parent = home.open_dir(path.parent())?;
            let (owner, group) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
            rustix::fs::chownat(parent, path.name(), owner, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    /// Makes a directory and those above it, as far as they don't exist.
    pub(super) fn create_directories(self, home: &Dir, path: &RelPath) -> io::Result<()> {
        for directory in path.ancestors().chain([path.clone()]).filter(|path| !path.is_root()) {
            match self.create_directory(home, &directory) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => made?,
            }
        }
        Ok(())
    }

    fn grant(self, file: &File, mode: u32) -> io::Result<()> {
        match self {
            Self::Own => Ok(()),
            Self::HandOver { uid, gid } => fchown(file, Some(uid), Some(gid)),
            Self::Share { gid, bits } => {
                let owners = (mode >> 6) & 0o7;
                let mut shared = bits & (owners << 3 | owners);
                // The bits are meant for the home's group, and for no other.
                if fchown(file, None, Some(gid)).is_err() {
                    shared &= OTHER_BITS;
                }
                file.set_permissions(Permissions::from_mode(mode & 0o7777 | shared))
            }
        }
    }
}

/// Gives a file the owner and the mode of the one that it will replace.
pub(super) fn inherit(file: &File, old: &Metadata) -> io::Result<()> {
    Ownership { uid: old.uid(), gid: old.gid(), mode: old.mode() }.give_to(file)
}
