//! Carries out a survey: stage, record the intent, rename.
//!
//! Each step that the program could see is one rename, and the ledger is true before and after
//! each. So there is nothing to replay after a kill: the next survey sees what is left to do.

mod files;
mod retire;
mod trees;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Instant;

use cap_std::fs::Dir;
use serde::Serialize;

use super::errors::{Writing, busy};
use super::excerpts::ExcerptCache;
use super::ledger::Ledger;
use super::locks::ProgramLocks;
use super::placement::{Placement, WorkArea};
use super::survey::Survey;
use super::trees::StatCache;
use super::view::View;
use super::{Home, disk};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::files::{Digest, RelPath};
use crate::home::{Change, Report};
use crate::plan::Plan;
use retire::Retired;
use trees::StagedTree;

/// How often the home is surveyed before a program that keeps saving its files is given up on.
const ATTEMPTS: usize = 20;

/// One run of [`Plan::apply`], which holds the home's lock.
pub(super) struct Commit<'a> {
    home: &'a Home,
    dir: &'a Dir,
    plan: &'a Plan,
    started: Instant,
    /// The work areas in use, by their directories.
    areas: BTreeMap<RelPath, WorkArea>,
    /// Trees that are staged, by their path and content. They outlast an attempt.
    staged: BTreeMap<(RelPath, Digest), StagedTree>,
    /// Makes each name in a work area a new one.
    names_used: usize,
    /// The changes that have been made so far.
    done: Vec<Change>,
}

/// Whether the home was still as the survey found it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Done,
    /// Someone has changed something since. What they wrote is in place, and ours is not.
    Outdated,
}

/// Whether a file must outlast a power cut.
#[derive(Clone, Copy)]
enum Durability {
    Synced,
    Disposable,
}

/// What an attempt has put in place so far.
#[derive(Default)]
struct Published {
    paths: BTreeSet<RelPath>,
    retired: Vec<Retired>,
}

impl<'a> Commit<'a> {
    pub(super) fn run(home: &'a Home, plan: &'a Plan) -> Result<Report, Diagnostics> {
        let mut commit = Self {
            home,
            dir: &home.dir,
            plan,
            started: Instant::now(),
            areas: BTreeMap::new(),
            staged: BTreeMap::new(),
            names_used: 0,
            done: Vec::new(),
        };
        let recovered = commit.recover();
        let report = commit.attempt_until_done();
        commit.step()?;
        commit.clean_up();
        let mut report = report?;
        report.diagnostics.extend(recovered);
        Ok(report)
    }

    fn attempt_until_done(&mut self) -> Result<Report, Diagnostics> {
        let mut locks = None;
        for attempt in 1..=ATTEMPTS {
            let mut survey = Survey::take(self.plan, View::of(Some(self.home), self.plan))?;
            if self.attempt(&mut survey, locks)? == Outcome::Done {
                return Ok(Report { changes: std::mem::take(&mut self.done), ..survey.report });
            }
            // Staging may have taken all the time, and a second attempt needs little.
            if attempt > 1 && !self.has_time_left() {
                break;
            }
            // The program is running. With the trees staged, a whole attempt is short enough for it
            // to wait.
            locks = Some(ProgramLocks::take(self.home, &survey.program_locks())?);
        }
        Err(busy("keeps changing the home's configuration").into())
    }

    fn has_time_left(&self) -> bool {
        self.started.elapsed() < self.home.lock_timeout
    }

    fn attempt(
        &mut self,
        survey: &mut Survey<'_>,
        locks: Option<ProgramLocks<'_>>,
    ) -> Result<Outcome, Diagnostic> {
        let placement = Placement::decide(self.dir, survey)?;
        let Some(intent) = &survey.ledger_during else {
            if survey.stats_changed {
                self.save_cache(&StatCache::path(), &survey.stats_after, &placement.own);
            }
            if let Some(excerpts) = &survey.excerpts_after {
                self.save_cache(&ExcerptCache::path(), excerpts, &placement.own);
            }
            return Ok(Outcome::Done);
        };
        self.stage_trees(&survey.swaps, &placement)?;
        let staged_files = self.stage_files(&survey.rewrites, &placement)?;
        self.save_ledger(intent, &placement.own)?;
        self.save_edits(survey, &placement.own)?;

        let locks = match locks {
            Some(locks) => locks,
            None => ProgramLocks::take(self.home, &survey.program_locks())?,
        };
        let mut published = Published::default();
        let outcome = self.publish(survey, &staged_files, &placement, &mut published)?;
        drop(locks);

        let mut changes = std::mem::take(&mut survey.report.changes);
        changes.retain(|change| published.paths.contains(&change.path));
        for retired in published.retired {
            let saved = self.retire(&retired, &survey.saved_directory)?;
            for change in changes.iter_mut().filter(|change| change.path == retired.was_at) {
                change.saved.clone_from(&saved);
            }
        }
        self.done.extend(changes);
        if outcome == Outcome::Done {
            self.remove_empty_directories(&mut survey.ledger_after);
            self.save_ledger(&survey.ledger_after, &placement.own)?;
            if survey.stats_changed || !survey.stats_after.0.is_empty() {
                self.save_cache(&StatCache::path(), &survey.stats_after, &placement.own);
            }
        }
        Ok(outcome)
    }

    /// New trees come before the configuration that names them, and old ones go after it.
    fn publish(
        &mut self,
        survey: &mut Survey<'_>,
        staged_files: &[Option<RelPath>],
        placement: &Placement,
        published: &mut Published,
    ) -> Result<Outcome, Diagnostic> {
        for rewrite in &survey.rewrites {
            if !self.holds(&rewrite.path, rewrite.original.as_ref())? {
                return Ok(Outcome::Outdated);
            }
        }
        let (additions, removals): (Vec<_>, Vec<_>) =
            survey.swaps.iter().partition(|swap| swap.new.is_some());
        for swap in additions {
            let area = placement.area(&swap.path);
            if self.swap(swap, area, &mut survey.stats_after, published)? == Outcome::Outdated {
                return Ok(Outcome::Outdated);
            }
        }
        for (rewrite, staged) in survey.rewrites.iter().zip(staged_files) {
            let outcome =
                self.rewrite(rewrite, staged.as_ref(), placement, &survey.saved_directory)?;
            if outcome == Outcome::Outdated {
                return Ok(Outcome::Outdated);
            }
            published.paths.insert(rewrite.path.clone());
        }
        for swap in removals {
            let area = placement.area(&swap.path);
            if self.swap(swap, area, &mut survey.stats_after, published)? == Outcome::Outdated {
                return Ok(Outcome::Outdated);
            }
        }
        Ok(Outcome::Done)
    }

    /// Removes the directories that we once made, if this run has left them empty.
    fn remove_empty_directories(&mut self, ledger: &mut Ledger) {
        let above_changes: BTreeSet<RelPath> =
            self.done.iter().flat_map(|change| change.path.ancestors()).collect();
        for directory in above_changes.iter().rev() {
            if ledger.directories.contains(directory) && self.dir.remove_dir(directory).is_ok() {
                ledger.directories.remove(directory);
            }
        }
    }

    fn save_ledger(&mut self, ledger: &Ledger, own: &WorkArea) -> Result<(), Diagnostic> {
        self.replace_own_file(&Ledger::path(), &ledger.to_bytes()?, Durability::Synced, own)
    }

    /// Failing to refresh a cache costs only time, as in a home that is read-only.
    fn save_cache(&mut self, path: &RelPath, cache: &impl Serialize, own: &WorkArea) {
        if let Ok(bytes) = serde_json::to_vec(cache) {
            let _ = self.replace_own_file(path, &bytes, Durability::Disposable, own);
        }
    }

    /// Writes a file in `~/.astrabox`, whole or not at all.
    fn replace_own_file(
        &mut self,
        path: &RelPath,
        bytes: &[u8],
        durability: Durability,
        own: &WorkArea,
    ) -> Result<(), Diagnostic> {
        let staged = self.new_staged_path(own)?;
        let write = || -> io::Result<()> {
            let mut file = own.access.create_file(self.dir, &staged, 0o600)?;
            file.write_all(bytes)?;
            match durability {
                Durability::Synced => file.sync_data(),
                Durability::Disposable => Ok(()),
            }
        };
        write().writing(path)?;
        self.step()?;
        self.in_new_directory(path, own, || self.dir.rename(&staged, self.dir, path)).writing(path)
    }

    /// Runs `create`, and again after making the directories above `path` if they are missing.
    fn in_new_directory(
        &self,
        path: &RelPath,
        area: &WorkArea,
        create: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        match create() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                area.access.create_directories(self.dir, &path.parent())?;
                create()
            }
            created => created,
        }
    }

    /// A path in a work area's staging directory at which there is nothing yet.
    fn new_staged_path(&mut self, area: &WorkArea) -> Result<RelPath, Diagnostic> {
        self.open_area(area)?;
        self.names_used += 1;
        Ok(area.staging().join(&RelPath::trusted(self.names_used.to_string())))
    }

    /// Makes a work area's directories when it is first used.
    fn open_area(&mut self, area: &WorkArea) -> Result<(), Diagnostic> {
        if self.areas.insert(area.directory.clone(), area.clone()).is_some() {
            return Ok(());
        }
        area.access.create_directories(self.dir, &area.staging()).writing(&area.staging())
    }

    /// What can't be removed now is tried again by the next run.
    fn clean_up(&self) {
        for area in self.areas.values() {
            let _ = disk::remove_tree(self.dir, &area.staging());
            let _ = self.dir.remove_dir(area.retired());
            let _ = self.dir.remove_dir(&area.directory);
        }
    }

    /// A point at which the tests stop a commit, or change the home under it.
    fn step(&self) -> Result<(), Diagnostic> {
        #[cfg(test)]
        if !(self.home.at_step)() {
            return Err(io::Error::from(io::ErrorKind::Interrupted)).writing(&RelPath::ROOT);
        }
        Ok(())
    }
}
