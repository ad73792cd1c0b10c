//! Compares a plan with a home and its ledger, and decides every change. Writes nothing.

mod changes;
mod configs;
mod conflicts;
mod details;
mod found;
mod obstacles;
mod states;
mod users_copies;
mod users_skills;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;

use super::excerpts::{ExcerptCache, Excerpts};
use super::ledger::{Address, Fingerprint, Ledger};
use super::saved;
use super::trees::{StatCache, TreeKind};
use super::view::View;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::files::{Digest, FileTree, RelPath};
use crate::home::Report;
use crate::plan::Plan;
use crate::program::{Entry, Item, Obstacle, Place, ProgramLock, Subject};
use configs::Configs;
pub(super) use configs::Rewrite;
use found::Found;

/// Everything that a commit has to do.
#[derive(Default)]
pub(super) struct Survey<'a> {
    pub report: Report,
    pub swaps: Vec<Swap<'a>>,
    pub rewrites: Vec<Rewrite>,
    /// Where this run keeps people's edits.
    pub saved_directory: RelPath,
    /// Edited values that are about to be replaced, by the file in that directory that will keep
    /// them.
    pub edited_values: BTreeMap<RelPath, Vec<Value>>,
    /// The ledger that is true at every moment of the commit; `None` if nothing changes.
    pub ledger_during: Option<Ledger>,
    /// The ledger that is true after it.
    pub ledger_after: Ledger,
    pub stats_after: StatCache,
    pub stats_changed: bool,
    /// `None` if the one in the home is still right.
    pub excerpts_after: Option<ExcerptCache>,
}

/// A tree to create, replace or remove.
pub(super) struct Swap<'a> {
    pub path: RelPath,
    pub new: Option<NewTree<'a>>,
    /// `None` if there is nothing at the path.
    pub old: Option<OldTree>,
}

/// What a tree is to become.
#[derive(Clone, Copy)]
pub(super) enum NewTree<'a> {
    Files(&'a FileTree),
    /// A link into a store, by its target.
    Link(&'a str),
}

/// What we wrote to a tree that is about to go.
pub(super) struct OldTree {
    pub content: Fingerprint,
    /// Its value for the stat cache, if it was unchanged.
    pub stat_digest: Option<Digest>,
    /// Whether anything in it was changed or added.
    pub has_user_edits: bool,
}

/// An entry of the plan, with its place in this home and what stands there.
struct Claim<'a> {
    entry: &'a Entry,
    address: Address,
    content: Fingerprint,
    found: Found,
}

/// What becomes of one extension.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Loads,
    /// It is written, and the user's files keep the program from loading it.
    Ignored,
    LeftOut,
}

/// How much is read of a large configuration file that holds entries of ours.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Excerpt,
    Whole,
}

struct Surveyor<'a> {
    plan: &'a Plan,
    view: View<'a>,
    configs: Configs<'a>,
    /// The plan's places, each with the path that it resolves to.
    places: Vec<(RelPath, &'a Place)>,
    /// Paths with their links followed.
    resolved: BTreeMap<RelPath, RelPath>,
    /// The ledger and the stat cache as they were found.
    ledger_before: Ledger,
    stats_before: StatCache,
    /// The old ledger with each intended change added, as far as the survey has come.
    ledger_during: Ledger,
    /// The addresses that the plan's extensions have taken.
    claimed: BTreeSet<Address>,
    /// The user's Skills by name, once a Skill is new to the home.
    users_skills: Option<BTreeMap<String, RelPath>>,
    obstacles: BTreeMap<Subject, Obstacle>,
    /// The plugins that are left out, and whose parts therefore are too.
    plugins_left_out: BTreeSet<&'a str>,
    survey: Survey<'a>,
}

impl<'a> Survey<'a> {
    pub(super) fn take(plan: &'a Plan, view: View<'a>) -> Result<Self, Diagnostics> {
        let excerpts = Rc::new(Excerpts::new(view));
        let mut survey = Self::take_with(plan, view, &excerpts, Extent::Excerpt);
        // An edit, and the place of an error, need the whole of a file.
        let excerpted = excerpts.paths();
        let needs_whole = match &survey {
            Ok(survey) => survey.rewrites.iter().any(|rewrite| excerpted.contains(&rewrite.path)),
            Err(_) => !excerpted.is_empty(),
        };
        if needs_whole {
            survey = Self::take_with(plan, view, &excerpts, Extent::Whole);
        }
        Ok(Self { excerpts_after: excerpts.new_cache(), ..survey? })
    }

    fn take_with(
        plan: &'a Plan,
        view: View<'a>,
        excerpts: &Rc<Excerpts<'a>>,
        extent: Extent,
    ) -> Result<Self, Diagnostics> {
        let mut surveyor = Surveyor::new(plan, view, excerpts, extent)?;
        let mut problems = Diagnostics::new();
        let mut fates = Vec::new();
        for item in &plan.items {
            let fate = problems.keep(surveyor.place(item));
            if let (Subject::Plugin(name), Some(Fate::LeftOut)) = (&item.subject, fate) {
                surveyor.plugins_left_out.insert(name);
            }
            fates.extend(fate.map(|fate| (&item.subject, fate)));
        }
        for address in surveyor.unwanted_addresses() {
            problems.keep(surveyor.release(address));
        }
        states::record(&fates, plan, &mut surveyor.survey.report);
        surveyor.finish(problems)
    }

    /// The program's own locks on the files that will be rewritten.
    pub(super) fn program_locks(&self) -> BTreeSet<ProgramLock> {
        self.rewrites.iter().filter_map(|rewrite| rewrite.lock.clone()).collect()
    }
}

impl<'a> Surveyor<'a> {
    fn new(
        plan: &'a Plan,
        view: View<'a>,
        excerpts: &Rc<Excerpts<'a>>,
        extent: Extent,
    ) -> Result<Self, Diagnostic> {
        let mut places = Vec::new();
        for place in &plan.places {
            for path in place.paths() {
                // A place that can't be reached matters only if something is written there.
                if let Ok(resolved) = view.resolve(path) {
                    places.push((resolved, place));
                }
            }
        }
        let mut ledger = Ledger::load(view)?;
        let stats: StatCache = view.read_cache(&StatCache::path());
        let survey = Survey {
            saved_directory: saved::next_directory(view.home.map(|home| &home.dir)),
            stats_after: stats.clone(),
            ..Survey::default()
        };
        let mut surveyor = Self {
            plan,
            view,
            configs: Configs::new(
                view,
                plan,
                (extent == Extent::Excerpt).then(|| excerpts.clone()),
            ),
            places,
            resolved: BTreeMap::new(),
            ledger_before: Ledger::default(),
            stats_before: stats,
            ledger_during: Ledger::default(),
            claimed: BTreeSet::new(),
            users_skills: None,
            obstacles: BTreeMap::new(),
            plugins_left_out: BTreeSet::new(),
            survey,
        };
        // The user may have moved a file since, and left a link in its place.
        for (Address { path, selector }, record) in std::mem::take(&mut ledger.entries) {
            let moved = if selector.is_some() {
                surveyor.resolve(&path)
            } else {
                surveyor.resolve_parent(&path)
            };
            ledger.entries.insert(Address { path: moved.unwrap_or(path), selector }, record);
        }
        surveyor.obstacles = obstacles::find(plan, view, &ledger, excerpts);
        surveyor.ledger_before = ledger.clone();
        surveyor.ledger_during = ledger.clone();
        surveyor.survey.ledger_after = ledger;
        Ok(surveyor)
    }

    fn resolve(&mut self, path: &RelPath) -> Result<RelPath, Diagnostic> {
        if !self.resolved.contains_key(path) {
            self.resolved.insert(path.clone(), self.view.resolve(path)?);
        }
        Ok(self.resolved[path].clone())
    }

    /// A link where a tree should be is the user's entry, so it is not followed.
    fn resolve_parent(&mut self, path: &RelPath) -> Result<RelPath, Diagnostic> {
        let name = path.strip(&path.parent()).unwrap_or_default();
        Ok(self.resolve(&path.parent())?.join(&name))
    }

    /// Takes all of an extension's addresses, or none if the user has something in the way.
    fn place(&mut self, item: &'a Item) -> Result<Fate, Diagnostic> {
        if item.plugin.as_deref().is_some_and(|plugin| self.plugins_left_out.contains(plugin)) {
            return Ok(Fate::LeftOut);
        }
        let claims = item
            .entries
            .iter()
            .map(|entry| self.locate(item, entry))
            .collect::<Result<Vec<_>, _>>()?;
        if self.has_users_copy(item, &claims) {
            return Ok(Fate::Loads);
        }
        let fate = self.fate(item, &claims);
        if item.has_guard && fate != Fate::Loads {
            return self.without_guard(item);
        }
        if fate == Fate::LeftOut {
            return Ok(fate);
        }
        let first_change = self.survey.report.changes.len();
        let first_address = claims.first().map(|claim| claim.address.clone());
        for claim in claims {
            self.claimed.insert(claim.address.clone());
            self.claim(item, claim);
        }
        if let Some(address) = first_address {
            self.add_cause(item, &address, first_change);
        }
        Ok(fate)
    }

    /// What the user's entries, settings and files leave of an extension.
    fn fate(&mut self, item: &Item, claims: &[Claim<'_>]) -> Fate {
        if self.is_in_conflict(item, claims) {
            return Fate::LeftOut;
        }
        let mut fate = self.fate_among_settings(item);
        if fate == Fate::LeftOut {
            return fate;
        }
        for claim in claims {
            if let Some(warning) = self.configs.ignored(&claim.address.path) {
                self.warn_once(warning);
                fate = Fate::Ignored;
            }
        }
        fate
    }

    fn locate(&mut self, item: &Item, entry: &'a Entry) -> Result<Claim<'a>, Diagnostic> {
        match entry {
            Entry::Value(file, selector, value) => {
                let address =
                    Address { path: self.configs.choose(file)?, selector: Some(selector.clone()) };
                let content = Fingerprint::of_value(value);
                let found = self.look_at_value(&address, file, Some(&content))?;
                Ok(Claim { entry, address, content, found })
            }
            Entry::Tree(path, tree) => {
                let address = Address { path: self.resolve_parent(path)?, selector: None };
                let content = Fingerprint::of_tree(tree, self.link_at(path, &address));
                let kind = match item.subject {
                    Subject::Plugin(_) => TreeKind::Plugin,
                    _ => TreeKind::Skill,
                };
                let found = self.look_at_tree(&address, kind, Some(&content))?;
                Ok(Claim { entry, address, content, found })
            }
        }
    }

    /// What the plan's link at this path points to. A tree that another program of the home loads
    /// too is copied, since that one's sandbox has another mount, or none.
    fn link_at(&self, path: &RelPath, address: &Address) -> Option<&'a str> {
        let record = self.ledger_before.entries.get(address);
        let mut programs = record.into_iter().flat_map(|record| &record.programs);
        let is_shared = programs.any(|program| program != self.plan.program);
        self.plan.link_at(path).filter(|_| !is_shared)
    }

    /// The addresses that this program had, and that its plan no longer takes.
    fn unwanted_addresses(&self) -> Vec<Address> {
        let ours = self
            .ledger_before
            .entries
            .iter()
            .filter(|(_, record)| record.programs.contains(self.plan.program));
        ours.map(|(address, _)| address)
            .filter(|address| !self.claimed.contains(address))
            .cloned()
            .collect()
    }

    fn warn_once(&mut self, warning: Diagnostic) {
        let warnings = &mut self.survey.report.diagnostics;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    fn finish(self, mut problems: Diagnostics) -> Result<Survey<'a>, Diagnostics> {
        let Self {
            configs, mut survey, mut ledger_during, ledger_before, stats_before, view, ..
        } = self;
        for rewrite in configs.finish(&mut survey.ledger_after.files) {
            survey.rewrites.extend(problems.keep(rewrite));
        }
        if problems.has_errors() {
            // A file that doesn't parse stops each of its entries, and is one problem.
            let mut seen = BTreeSet::new();
            let is_new = |problem: &Diagnostic| seen.insert(problem.message.clone());
            return Err(problems.into_iter().filter(is_new).collect());
        }
        let parents: BTreeSet<RelPath> =
            survey.report.changes.iter().flat_map(|change| change.path.ancestors()).collect();
        for parent in parents {
            if view.metadata(&parent)?.is_none() {
                survey.ledger_after.directories.insert(parent);
            }
        }
        ledger_during.directories.clone_from(&survey.ledger_after.directories);
        for (path, record) in &survey.ledger_after.files {
            let both = ledger_during.files.entry(path.clone()).or_default();
            both.created |= record.created;
            both.scaffolds.retain(|scaffold| !record.scaffolds.contains(scaffold));
            both.scaffolds.extend(record.scaffolds.iter().cloned());
        }
        survey.stats_changed = survey.stats_after != stats_before;
        if !survey.report.changes.is_empty() || survey.ledger_after != ledger_before {
            survey.ledger_during = Some(ledger_during);
        }
        Ok(survey)
    }
}
