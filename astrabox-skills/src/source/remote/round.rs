//! Puts what is wanted of one source at one pin into the cache, as far as its files have arrived.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::budget::Budget;
use crate::cache::{Bundle, Cache, EntryKey, KnownContents, NewBundle};
use crate::failure::Failure;
use crate::source::files::{FileSource, NodeId};
use crate::source::http::Route;
use crate::source::walk::{Selection, Walker};

/// One directory to fetch.
#[derive(Clone)]
pub(super) struct Wanted {
    /// The index of the job's task that it is for.
    pub task: usize,
    /// Its key in the cache.
    pub key: EntryKey,
    pub selection: Selection,
}

/// A task's index, and what came of it.
pub(super) type Outcome = (usize, Result<Arc<Bundle>, Failure>);

/// Which directories the files so far complete, and what the others lack.
#[derive(Default)]
pub(super) struct Round {
    pub done: Vec<Outcome>,
    pub incomplete: Vec<Wanted>,
    pub missing: BTreeSet<NodeId>,
}

/// Where a job puts what it has fetched, and what that may cost.
#[derive(Clone)]
pub(super) struct Destination {
    pub cache: Cache,
    pub budget: Arc<Budget>,
    /// What the cache has of earlier commits.
    pub known: Arc<KnownContents>,
}

impl Destination {
    /// `root_for` gives the directory that a selection's path starts from. This blocks.
    pub(super) fn store(
        &self,
        source: &dyn FileSource,
        root_for: impl Fn(&Selection) -> NodeId,
        wanted: Vec<Wanted>,
        route: &Route,
    ) -> Result<Round, Failure> {
        let mut walker = Walker::new(source, &self.budget);
        let mut round = Round::default();
        let mut complete = Vec::new();
        for mut wanted in wanted {
            match walker.select(root_for(&wanted.selection), &mut wanted.selection) {
                Ok(file_list) if file_list.missing.is_empty() => complete.push((wanted, file_list)),
                Ok(file_list) => {
                    round.missing.extend(file_list.missing);
                    round.incomplete.push(wanted);
                }
                Err(failure) => round.done.push((wanted.task, Err(failure))),
            }
        }
        // All are counted before any is written.
        for (wanted, file_list) in &complete {
            self.budget.check()?;
            let new = NewBundle { key: wanted.key, file_list, source, known: &self.known, route };
            round.done.push((wanted.task, self.cache.put(&new, &self.budget)));
        }
        self.budget.check().map(|()| round)
    }
}
