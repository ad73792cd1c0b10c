//! Decides how each change will be written, and refuses one that is bound to fail.
//!
//! A preview and a commit both do this, so the first predicts what the second refuses.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use cap_std::fs::{Dir, MetadataExt};
use rustix::fs::{Access as Permission, AtFlags};

use super::access::Access;
use super::disk::{self, Mount};
use super::errors::Writing;
use super::ledger::own_path;
use super::survey::{NewTree, OldTree, Survey};
use crate::diagnostic::Diagnostic;
use crate::files::RelPath;

/// The name of a work directory on a mount other than that of `~/.astrabox`. It exists only while a
/// commit runs, or after one was killed.
pub(super) const WORK_DIRECTORY: &str = ".astrabox-work";

/// A directory in which new files are staged, on the mount that they will be renamed within.
#[derive(Clone)]
pub(super) struct WorkArea {
    pub directory: RelPath,
    pub access: Access,
}

/// How one path is written.
pub(super) enum Method {
    /// Staged in a work area, and renamed.
    Rename(WorkArea),
    /// Overwritten, since it is a mounted file or its directory is read-only.
    InPlace,
}

pub(super) struct Placement {
    /// `~/.astrabox`.
    pub own: WorkArea,
    methods: BTreeMap<RelPath, Method>,
}

impl WorkArea {
    /// The one in `~/.astrabox`.
    pub(super) fn own(home: &Dir) -> io::Result<Self> {
        let metadata = home.dir_metadata()?;
        Ok(Self { directory: own_path(""), access: Access::of(&metadata, &metadata) })
    }

    /// What is being written. It holds nothing but our own files, and is emptied after a kill.
    pub(super) fn staging(&self) -> RelPath {
        self.directory.join(&RelPath::trusted("staging"))
    }

    /// What has been taken out of use, and may hold someone's work.
    pub(super) fn retired(&self) -> RelPath {
        self.directory.join(&RelPath::trusted("retired"))
    }
}

impl Placement {
    pub(super) fn decide(home: &Dir, survey: &Survey<'_>) -> Result<Self, Diagnostic> {
        let own = WorkArea::own(home).writing(&RelPath::ROOT)?;
        let mut placement = Self { own, methods: BTreeMap::new() };
        if survey.ledger_during.is_none() {
            return Ok(placement);
        }
        let mut areas = Areas::new(home, &placement.own)?;
        for swap in &survey.swaps {
            let area = areas.for_child_of(&swap.path.parent())?;
            if let Some(old) = &swap.old {
                check_movable(home, &swap.path, old).writing(&swap.path)?;
            }
            match swap.new {
                Some(NewTree::Files(tree)) => {
                    areas.reserve(&area, tree.iter().map(|(_, file)| file.size()))?
                }
                Some(NewTree::Link(_)) => areas.reserve(&area, [0])?,
                None => {}
            }
            placement.methods.insert(swap.path.clone(), Method::Rename(area));
        }
        for rewrite in &survey.rewrites {
            let path = &rewrite.path;
            let area = areas.for_child_of(&path.parent());
            let exists = rewrite.original.is_some();
            let method = if exists && (area.is_err() || is_mounted(home, path).writing(path)?) {
                check_writable(home, path).writing(path)?;
                Method::InPlace
            } else {
                let area = area?;
                areas.reserve(&area, [rewrite.text.len() as u64])?;
                Method::Rename(area)
            };
            placement.methods.insert(path.clone(), method);
        }
        Ok(placement)
    }

    /// How a path that the survey changes is written.
    pub(super) fn method(&self, path: &RelPath) -> &Method {
        self.methods.get(path).unwrap_or(&Method::InPlace)
    }

    /// The work area for a path that is renamed.
    pub(super) fn area(&self, path: &RelPath) -> &WorkArea {
        match self.method(path) {
            Method::Rename(area) => area,
            Method::InPlace => &self.own,
        }
    }
}

/// Finds the work area of each directory, and counts what will be staged in it.
struct Areas<'a> {
    home: &'a Dir,
    own: &'a WorkArea,
    own_mount: Mount,
    by_parent: BTreeMap<RelPath, WorkArea>,
    rooms: BTreeMap<RelPath, Room>,
}

impl<'a> Areas<'a> {
    fn new(home: &'a Dir, own: &'a WorkArea) -> Result<Self, Diagnostic> {
        let nearest = nearest_directory(home, &own.directory);
        check_writable(home, &nearest).writing(&own.directory)?;
        let own_mount = mount_of(home, &nearest).writing(&nearest)?;
        Ok(Self { home, own, own_mount, by_parent: BTreeMap::new(), rooms: BTreeMap::new() })
    }

    fn for_child_of(&mut self, parent: &RelPath) -> Result<WorkArea, Diagnostic> {
        if let Some(known) = self.by_parent.get(parent) {
            return Ok(known.clone());
        }
        let area = self.find(&nearest_directory(self.home, parent)).writing(parent)?;
        self.by_parent.insert(parent.clone(), area.clone());
        Ok(area)
    }

    fn find(&self, directory: &RelPath) -> io::Result<WorkArea> {
        check_writable(self.home, directory)?;
        let mount = mount_of(self.home, directory)?;
        if mount == self.own_mount {
            return Ok(self.own.clone());
        }
        // As high up as it can be, since programs look into the directories further down.
        let is_usable = |above: &RelPath| {
            mount_of(self.home, above).is_ok_and(|found| found == mount)
                && check_writable(self.home, above).is_ok()
        };
        let top = [RelPath::ROOT].into_iter().chain(directory.ancestors()).find(is_usable);
        let top = top.unwrap_or_else(|| directory.clone());
        let work = top.join(&RelPath::trusted(WORK_DIRECTORY));
        if self.home.symlink_metadata(&work).is_ok_and(|found| !found.is_dir()) {
            return Err(io::Error::other(format!("~/{work} is in the way")));
        }
        let access = Access::of(&self.home.dir_metadata()?, &self.home.metadata(&top)?);
        Ok(WorkArea { directory: work, access })
    }

    fn reserve(
        &mut self,
        area: &WorkArea,
        file_sizes: impl IntoIterator<Item = u64>,
    ) -> Result<(), Diagnostic> {
        let room = self.rooms.entry(area.directory.clone()).or_insert_with(|| {
            Room::in_directory(self.home, &nearest_directory(self.home, &area.directory))
        });
        let reserved = file_sizes.into_iter().try_for_each(|size| room.take_file(size));
        reserved.ok_or(ErrorKind::StorageFull.into()).writing(&area.directory.parent())
    }
}

/// What a file system has free. Where it doesn't say, there is no end to it.
struct Room {
    block_size: u64,
    blocks: u64,
    inodes: u64,
}

impl Room {
    fn in_directory(home: &Dir, directory: &RelPath) -> Self {
        let Some(volume) = home.open(directory).ok().and_then(|dir| rustix::fs::fstatvfs(dir).ok())
        else {
            return Self { block_size: 1, blocks: u64::MAX, inodes: u64::MAX };
        };
        Self {
            block_size: volume.f_frsize.max(1),
            blocks: if volume.f_blocks > 0 { volume.f_bfree } else { u64::MAX },
            inodes: if volume.f_files > 0 { volume.f_ffree } else { u64::MAX },
        }
    }

    /// `None` if it doesn't fit.
    fn take_file(&mut self, size: u64) -> Option<()> {
        self.blocks = self.blocks.checked_sub(size.div_ceil(self.block_size))?;
        self.inodes = self.inodes.checked_sub(1)?;
        Some(())
    }
}

/// The directory itself if it exists, or else the nearest one above it that does.
fn nearest_directory(home: &Dir, path: &RelPath) -> RelPath {
    let mut upwards = [path.clone()].into_iter().chain(path.ancestors().rev());
    upwards.find(|directory| home.is_dir(directory)).unwrap_or_default()
}

fn mount_of(home: &Dir, directory: &RelPath) -> io::Result<Mount> {
    Mount::of(&home.open_dir(directory)?, ".")
}

fn is_mounted(home: &Dir, path: &RelPath) -> io::Result<bool> {
    Mount::is_at(&home.open_dir(path.parent())?, path.name())
}

fn check_writable(home: &Dir, path: &RelPath) -> io::Result<()> {
    let name = if path.is_root() { "." } else { path.name() };
    let parent = home.open_dir(path.parent())?;
    Ok(rustix::fs::accessat(&parent, name, Permission::WRITE_OK, AtFlags::EACCESS)?)
}

/// Moving a directory writes to it, which its owner can always allow.
fn check_movable(home: &Dir, path: &RelPath, old: &OldTree) -> io::Result<()> {
    let holds_mount =
        || home.open_dir(path).is_ok_and(|tree| disk::holds_mount(&tree, disk::DEPTH));
    if is_mounted(home, path)? || (old.has_user_edits && holds_mount()) {
        return Err(ErrorKind::ResourceBusy.into());
    }
    let found = home.symlink_metadata(path)?;
    if found.is_dir() && found.uid() != rustix::process::geteuid().as_raw() {
        return check_writable(home, path);
    }
    Ok(())
}
