//! Staging Skills and plugins, and putting them in place.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use cap_std::fs::{Dir, Metadata};
use rayon::prelude::*;

use super::retire::Retired;
use super::{Commit, Outcome, Published};
use crate::diagnostic::Diagnostic;
use crate::files::{Digest, File, FileTree, RelPath};
use crate::home::access::Access;
use crate::home::disk;
use crate::home::errors::{Writing, unwritable};
use crate::home::ledger::file_key;
use crate::home::placement::{Placement, WorkArea};
use crate::home::survey::{NewTree, Swap};
use crate::home::trees::{self, Stamp, StatCache};

pub(super) struct StagedTree {
    path: RelPath,
    /// Its value for the stat cache. A link has none.
    stat_digest: Option<Digest>,
}

impl NewTree<'_> {
    fn digest(self) -> Digest {
        match self {
            Self::Files(tree) => tree.digest(),
            Self::Link(target) => Digest::of(target),
        }
    }
}

impl Commit<'_> {
    /// Writes each new tree that an earlier attempt hasn't staged already.
    pub(super) fn stage_trees(
        &mut self,
        swaps: &[Swap<'_>],
        placement: &Placement,
    ) -> Result<(), Diagnostic> {
        let mut wanted = Vec::new();
        for swap in swaps {
            let Some(new) = swap.new else { continue };
            let key = (swap.path.clone(), new.digest());
            if self.staged.contains_key(&key) {
                continue;
            }
            let area = placement.area(&swap.path);
            let path = self.new_staged_path(area)?;
            match new {
                NewTree::Files(tree) => wanted.push((key, tree, path, area.access)),
                NewTree::Link(target) => {
                    area.access.create_link(self.dir, &path, target).writing(&swap.path)?;
                    self.staged.insert(key, StagedTree { path, stat_digest: None });
                }
            }
        }
        if wanted.is_empty() {
            // Even no work would start the pool's threads.
            return Ok(());
        }
        let home = self.dir;
        let staged = wanted.into_par_iter().map(|((target, digest), tree, path, access)| {
            let stamps = write_tree(home, &path, tree, access)
                .map_err(|error| staging_failed(&target, &error))?;
            let stat_digest = Some(trees::stat_digest(digest, &stamps));
            Ok(((target, digest), StagedTree { path, stat_digest }))
        });
        self.staged.extend(staged.collect::<Result<Vec<_>, Diagnostic>>()?);
        Ok(())
    }

    /// Creates, replaces or removes one tree. The old one is only moved aside.
    pub(super) fn swap(
        &mut self,
        swap: &Swap<'_>,
        area: &WorkArea,
        stats: &mut StatCache,
        published: &mut Published,
    ) -> Result<Outcome, Diagnostic> {
        let live = &swap.path;
        let staged = swap.new.and_then(|tree| self.staged.remove(&(live.clone(), tree.digest())));
        let new = staged.as_ref().map(|staged| &staged.path);
        let outcome = match &swap.old {
            None => self.create_tree(new, live, area)?,
            Some(old) => {
                let path = self.new_retired_path(area, live)?;
                let outcome = self.replace_tree(new, live, &path, area)?;
                if self.dir.symlink_metadata(&path).is_ok() {
                    published.retired.push(Retired {
                        path,
                        was_at: live.clone(),
                        contents: vec![old.content.clone()],
                        stat_digest: old.stat_digest,
                    });
                }
                outcome
            }
        };
        if outcome == Outcome::Done {
            match staged.and_then(|staged| staged.stat_digest) {
                Some(stat_digest) => stats.0.insert(live.clone(), stat_digest),
                None => stats.0.remove(live),
            };
            published.paths.insert(live.clone());
        }
        Ok(outcome)
    }

    fn create_tree(
        &self,
        new: Option<&RelPath>,
        live: &RelPath,
        area: &WorkArea,
    ) -> Result<Outcome, Diagnostic> {
        let Some(new) = new else { return Ok(Outcome::Done) };
        self.step()?;
        match self.in_new_directory(live, area, || disk::rename_new(self.dir, new, live)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Outcome::Outdated),
            created => created.map(|()| Outcome::Done).writing(live),
        }
    }

    /// Moves the live tree to `retired`, and puts any new one in its place.
    fn replace_tree(
        &self,
        new: Option<&RelPath>,
        live: &RelPath,
        retired: &RelPath,
        area: &WorkArea,
    ) -> Result<Outcome, Diagnostic> {
        disk::unprotect(self.dir, live);
        if let Some(new) = new {
            // Staging is emptied after a kill, so someone's work must never pass through it.
            self.step()?;
            self.dir.rename(new, self.dir, retired).writing(live)?;
            self.step()?;
            if let Ok(true) = disk::exchange(self.dir, retired, live) {
                return Ok(Outcome::Done);
            }
            self.dir.rename(retired, self.dir, new).writing(live)?;
        }
        // Where the two can't trade places, the tree is absent for a moment.
        self.step()?;
        match disk::move_tree(self.dir, live, retired) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) =>
            {
                Ok(Outcome::Outdated)
            }
            Err(error) => Err(unwritable(live, &error)),
            Ok(()) => self.create_tree(new, live, area),
        }
    }
}

/// Returns each file's stamp by its key in the ledger.
fn write_tree(
    home: &Dir,
    at: &RelPath,
    tree: &FileTree,
    access: Access,
) -> io::Result<BTreeMap<RelPath, Stamp>> {
    let mut directories = BTreeSet::new();
    for (path, _) in tree.iter().filter(|(path, _)| !path.is_root()) {
        let parent = path.parent();
        if !directories.contains(&parent) {
            directories.extend(parent.ancestors().chain([RelPath::ROOT]));
            directories.insert(parent);
        }
    }
    for directory in &directories {
        access.create_directory(home, &at.join(directory))?;
    }
    // Dated a moment back, so that any later write moves the time, however coarse the clock.
    let written = SystemTime::now() - Duration::from_secs(2);
    let files: Vec<(&RelPath, &File)> = tree.iter().collect();
    let write_file = |(path, file): (&RelPath, &File)| {
        let mut target = access.create_file(home, &at.join(path), file.mode())?;
        file.copy_to(&mut target)?;
        target.set_modified(written)?;
        Ok((file_key(path), trees::stamp(&Metadata::from_file(&target)?)))
    };
    files.into_par_iter().with_min_len(16).map(write_file).collect()
}

fn staging_failed(target: &RelPath, error: &io::Error) -> Diagnostic {
    match error.kind() {
        ErrorKind::InvalidData => Diagnostic::damaged_content(format_args!("~/{target}"), error),
        _ => unwritable(target, error),
    }
}
