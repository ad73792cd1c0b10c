//! Carries out a survey: stage, record the intent, rename.
//!
//! Each step that the program could see is one rename, and the ledger is true before and after
//! each. So there is nothing to replay after a kill: the next survey sees what is left to do.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::time::{Duration, SystemTime};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rayon::prelude::*;
use rustix::fs::RenameFlags;

use super::configs::Rewrite;
use super::ledger::own;
use super::survey::{Survey, Swap};
use super::{Home, View, trees, unwritable};
use crate::{Code, Diagnostic, Digest, File, FileTree, Pointer, RelPath};

/// Returns `false`, having changed nothing, if someone saved one of the files since the survey.
pub(super) fn run(home: &Home, survey: &Survey<'_>) -> Result<bool, Diagnostic> {
    let root = home.dir.dir_metadata().at(&RelPath::ROOT)?;
    let owner = rustix::process::geteuid().is_root().then(|| (root.uid(), root.gid()));
    let commit = Commit { home, dir: &home.dir, owner: owner.filter(|owner| *owner != (0, 0)) };
    if survey.intent.is_none() && !survey.stats_changed {
        // What a killed run left. It holds nothing but our own files.
        home.dir.remove_dir_all(own("staging")).unwrap_or_default();
        return Ok(true);
    }
    let done = commit.all(survey);
    #[cfg(test)]
    commit.step()?;
    home.dir.remove_dir_all(own("staging")).unwrap_or_default();
    home.dir.remove_dir(own("")).unwrap_or_default();
    // Failing to refresh the stat cache costs only time, as in a home that is read-only.
    if survey.intent.is_some() { done } else { Ok(true) }
}

struct Commit<'a> {
    home: &'a Home,
    dir: &'a Dir,
    /// Whom to hand new files to, where we are root and the home is not.
    owner: Option<(u32, u32)>,
}

impl Commit<'_> {
    fn all(&self, survey: &Survey<'_>) -> Result<bool, Diagnostic> {
        self.dir.remove_dir_all(own("staging")).or_else(absent).at(&own("staging"))?;
        self.make_directories(&own("staging"))?;
        let mut stats = survey.stats.clone();
        if let Some(intent) = &survey.intent {
            let seals = survey.swaps.par_iter().enumerate().filter_map(|(index, swap)| {
                let seal = self.stage_tree(&staged("tree", index), swap.new?, &swap.path);
                Some(seal.map(|seal| (swap.path.clone(), seal)))
            });
            stats.0.extend(seals.collect::<Result<Vec<_>, _>>()?);
            for (index, Rewrite { path, original, text }) in survey.rewrites.iter().enumerate() {
                let like = original.as_ref().map(|(_, metadata)| metadata);
                let stage = |text: &String| {
                    self.write(&staged("file", index), text.as_bytes(), like, like.is_some())
                };
                text.iter().try_for_each(stage).at(path)?;
            }
            self.probe(survey)?;
            let view = View { home: Some(self.home), sandbox_path: None };
            for Rewrite { path, original, .. } in &survey.rewrites {
                if view.read(path)?.map(|(bytes, _)| bytes).as_ref()
                    != original.as_ref().map(|(bytes, _)| bytes)
                {
                    return Ok(false);
                }
            }
            self.replace(&own("ledger.json"), &intent.to_bytes(), survey.durable)?;
            self.publish(survey)?;
            let mut ledger = survey.ledger.clone();
            let removed = survey.report.changes.iter().flat_map(|change| change.path.ancestors());
            for directory in removed.collect::<BTreeSet<_>>().iter().rev() {
                if ledger.directories.contains(directory) && self.dir.remove_dir(directory).is_ok()
                {
                    ledger.directories.remove(directory);
                }
            }
            self.replace(&own("ledger.json"), &ledger.to_bytes(), survey.durable)?;
        }
        self.replace(&own("stat-v1.json"), &serde_json::to_vec(&stats).unwrap_or_default(), false)?;
        Ok(true)
    }

    /// Fails before anything is changed if a rename is bound to fail later.
    fn probe(&self, survey: &Survey<'_>) -> Result<(), Diagnostic> {
        let device = self.dir.metadata(own("staging")).at(&own("staging"))?.dev();
        let parents: BTreeSet<RelPath> =
            survey.report.changes.iter().map(|change| change.path.parent()).collect();
        parents.iter().try_for_each(|parent| {
            let nearest =
                [parent.clone()].into_iter().chain(parent.ancestors().rev()).chain([RelPath::ROOT]);
            let Some(dir) = nearest.filter_map(|path| self.dir.open_dir(path).ok()).next() else {
                return Ok(());
            };
            if dir.dir_metadata().at(parent)?.dev() != device {
                return Err(unwritable(parent, &ErrorKind::CrossesDevices.into()));
            }
            let writable = rustix::fs::accessat(
                &dir,
                ".",
                rustix::fs::Access::WRITE_OK,
                rustix::fs::AtFlags::EACCESS,
            );
            writable.map_err(io::Error::from).at(parent)
        })
    }

    /// New trees come before the configuration that names them, and old ones go after it.
    fn publish(&self, survey: &Survey<'_>) -> Result<(), Diagnostic> {
        for (path, edits) in &survey.rescued {
            self.make_directories(&path.parent())?;
            self.replace(path, format!("{:#}\n", serde_json::json!(edits)).as_bytes(), true)?;
        }
        let swaps = || survey.swaps.iter().enumerate();
        for (index, swap) in swaps().filter(|(_, swap)| swap.new.is_some()) {
            self.swap(&staged("tree", index), swap)?;
        }
        for (index, Rewrite { path, text, .. }) in survey.rewrites.iter().enumerate() {
            match text {
                Some(_) => self.rename(&staged("file", index), path)?,
                None => self
                    .step()
                    .and_then(|()| self.dir.remove_file(path).or_else(absent).at(path))?,
            }
        }
        swaps()
            .filter(|(_, swap)| swap.new.is_none())
            .try_for_each(|(index, swap)| self.swap(&staged("tree", index), swap))
    }

    fn swap(&self, staged: &RelPath, swap: &Swap<'_>) -> Result<(), Diagnostic> {
        // Staging is emptied after a kill, so someone's work never passes through it.
        let old = swap.rescue.as_ref().map_or(staged, |(saved, _)| saved);
        match (swap.new, swap.occupied) {
            (None, _) => self.rename(&swap.path, old)?,
            (Some(_), false) => self.rename(staged, &swap.path)?,
            (Some(_), true) => {
                if old != staged {
                    self.rename(staged, old)?;
                }
                self.exchange(old, &swap.path)?;
            }
        }
        if let Some((saved, ours)) = &swap.rescue
            && let Ok(saved) = self.dir.open_dir_nofollow(saved)
        {
            ours.iter().for_each(|file| saved.remove_file(file).unwrap_or_default());
            let directories: BTreeSet<RelPath> = ours.iter().flat_map(RelPath::ancestors).collect();
            directories
                .iter()
                .rev()
                .for_each(|directory| saved.remove_dir(directory).unwrap_or_default());
        }
        Ok(())
    }

    fn exchange(&self, spare: &RelPath, live: &RelPath) -> Result<(), Diagnostic> {
        self.step()?;
        let (from, to) = (
            self.dir.open_dir(spare.parent()).at(spare)?,
            self.dir.open_dir(live.parent()).at(live)?,
        );
        match rustix::fs::renameat_with(
            &from,
            spare.name(),
            &to,
            live.name(),
            RenameFlags::EXCHANGE,
        ) {
            // NFS and some sandboxes' file systems can't exchange. There the tree is absent for a moment.
            Err(
                rustix::io::Errno::INVAL | rustix::io::Errno::NOSYS | rustix::io::Errno::NOTSUP,
            ) => {
                let aside = own("staging/aside");
                self.rename(spare, &aside)?;
                self.rename(live, spare)?;
                self.rename(&aside, live)
            }
            result => result.map_err(io::Error::from).at(live),
        }
    }

    fn rename(&self, from: &RelPath, to: &RelPath) -> Result<(), Diagnostic> {
        self.step()?;
        match self.dir.rename(from, self.dir, to) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.make_directories(&to.parent())?;
                self.dir.rename(from, self.dir, to).at(to)
            }
            result => result.at(to),
        }
    }

    fn replace(&self, path: &RelPath, bytes: &[u8], durable: bool) -> Result<(), Diagnostic> {
        self.write(&own("staging/next"), bytes, None, durable).at(path)?;
        self.rename(&own("staging/next"), path)
    }

    /// Writes a new file with the mode and owner of `like`, or else for the home's owner alone.
    fn write(
        &self,
        path: &RelPath,
        bytes: &[u8],
        like: Option<&Metadata>,
        durable: bool,
    ) -> io::Result<()> {
        let mut file = self.create(self.dir, path, 0o600)?;
        file.write_all(bytes)?;
        if let Some(like) = like {
            // Only root may give a file away. For anyone else it is theirs already, or can't be.
            std::os::unix::fs::fchown(&file, Some(like.uid()), Some(like.gid()))
                .unwrap_or_default();
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(
                like.mode() & 0o777,
            ))?;
        }
        if durable { file.sync_data() } else { Ok(()) }
    }

    /// Writes a tree, and returns its value for the stat cache.
    fn stage_tree(
        &self,
        at: &RelPath,
        tree: &FileTree,
        shown: &RelPath,
    ) -> Result<Digest, Diagnostic> {
        let files: Vec<(RelPath, &File)> =
            tree.iter().map(|(path, file)| (at.join(path), file)).collect();
        let directories: BTreeSet<RelPath> =
            files.iter().flat_map(|(path, _)| path.ancestors()).collect();
        let mut inside = directories.iter().filter(|directory| directory.strip(at).is_some());
        inside.try_for_each(|directory| self.make_directory(directory)).at(shown)?;
        // Dated a moment back, so that any later write moves the time, however coarse the clock.
        let written = SystemTime::now() - Duration::from_secs(2);
        let stamps = files.par_iter().with_min_len(16).map(|(path, file)| {
            let bytes = file.read().map_err(|error| {
                let message = format!("the content of ~/{shown} can't be read: {error}");
                Diagnostic::error(Code::SourceUnavailable, &Pointer::ROOT, message, "prepare again")
                    .with_retry(true)
            })?;
            let write = || {
                let mut target = self.create(self.dir, path, file.mode())?;
                target.write_all(&bytes)?;
                target.set_modified(written)?;
                Metadata::from_file(&target)
            };
            write().at(shown).map(|metadata| trees::stamp(&metadata))
        });
        Ok(trees::seal(tree.digest(), stamps.collect::<Result<Vec<_>, _>>()?.into_iter()))
    }

    fn create(&self, dir: &Dir, path: &RelPath, mode: u32) -> io::Result<std::fs::File> {
        let file = dir
            .open_with(path, OpenOptions::new().write(true).create_new(true).mode(mode))?
            .into_std();
        self.hand_over(&file)?;
        Ok(file)
    }

    fn make_directories(&self, path: &RelPath) -> Result<(), Diagnostic> {
        let mut all = path.ancestors().chain([path.clone()]).filter(|each| !each.is_root());
        all.try_for_each(|each| match self.make_directory(&each) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.at(&each),
        })
    }

    fn make_directory(&self, path: &RelPath) -> io::Result<()> {
        self.dir.create_dir(path)?;
        // By a handle that is known to be a directory: the agent may be swapping names under us.
        self.owner.map_or(Ok(()), |_| {
            self.hand_over(&self.dir.open_dir_nofollow(path)?.open(".")?.into_std())
        })
    }

    fn hand_over(&self, file: &std::fs::File) -> io::Result<()> {
        self.owner.map_or(Ok(()), |(user, group)| {
            std::os::unix::fs::fchown(file, Some(user), Some(group))
        })
    }

    /// A point at which the tests stop a commit.
    fn step(&self) -> Result<(), Diagnostic> {
        #[cfg(test)]
        if self.home.fuse.fetch_sub(1, std::sync::atomic::Ordering::Relaxed) <= 0 {
            return Err(unwritable(&RelPath::ROOT, &ErrorKind::Interrupted.into()));
        }
        Ok(())
    }
}

fn staged(kind: &str, index: usize) -> RelPath {
    own(&format!("staging/{kind}-{index}"))
}

fn absent(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

/// Names the path that an I/O error is about.
trait At<T> {
    fn at(self, path: &RelPath) -> Result<T, Diagnostic>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &RelPath) -> Result<T, Diagnostic> {
        self.map_err(|error| unwritable(path, &error))
    }
}
