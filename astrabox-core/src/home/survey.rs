//! Compares a plan with a home and its ledger, and decides every change. Writes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::configs::{Configs, Rewrite};
use super::ledger::{Content, Ledger, Record, Slot, own};
use super::trees::{self, Comparison, StatCache};
use super::{View, neighbours};
use crate::edit::Edit;
use crate::plan::{Entry, Item, Rival, Subject};
use crate::program::{ConfigFile, Place};
use crate::{
    Action, AgentState, Change, Code, Diagnostic, Diagnostics, Digest, FileTree, Plan, Pointer,
    RelPath, Report, ServerState,
};

/// Everything that a commit has to do.
#[derive(Default)]
pub(super) struct Survey<'a> {
    pub report: Report,
    pub swaps: Vec<Swap<'a>>,
    pub rewrites: Vec<Rewrite>,
    /// Edited values that are about to be replaced, by the file that will keep them.
    pub rescued: BTreeMap<RelPath, Vec<Value>>,
    /// The ledger that is true at every moment of the commit; `None` if nothing changes.
    pub intent: Option<Ledger>,
    /// The ledger that is true after it.
    pub ledger: Ledger,
    pub stats: StatCache,
    pub stats_changed: bool,
    /// Whether the home holds bytes that a power cut must not cost.
    pub durable: bool,
}

/// A tree to create, replace or remove.
pub(super) struct Swap<'a> {
    pub path: RelPath,
    pub new: Option<&'a FileTree>,
    pub occupied: bool,
    /// Where the old tree goes if it holds someone's work, and its files that are merely ours.
    pub rescue: Option<(RelPath, BTreeSet<RelPath>)>,
}

/// What stands in a slot.
struct Found {
    present: bool,
    value: Option<Value>,
    /// What we wrote there, if the slot is ours.
    written: Option<Content>,
    /// How it compares with that, or else with what is wanted.
    comparison: Comparison,
}

impl Found {
    fn is_intact(&self) -> bool {
        self.present && self.comparison.changed.is_empty()
    }
}

struct Surveyor<'a> {
    plan: &'a Plan,
    view: View<'a>,
    configs: Configs<'a>,
    /// The plan's places, each with the path that it resolves to.
    places: Vec<(RelPath, &'a Place)>,
    resolved: BTreeMap<RelPath, RelPath>,
    before: Ledger,
    stats: StatCache,
    intent: Ledger,
    /// The user's Skills by name, once a Skill is new to the home.
    namesakes: Option<BTreeMap<String, RelPath>>,
    saved: Option<RelPath>,
    survey: Survey<'a>,
}

impl<'a> Survey<'a> {
    pub(super) fn take(plan: &'a Plan, view: View<'a>) -> Result<Self, Diagnostics> {
        let mut surveyor = Surveyor::new(plan, view)?;
        let mut problems = Diagnostics::new();
        let mut wanted = BTreeSet::new();
        let (mut placed, mut refused) = (0, 0);
        for item in &plan.items {
            let Some(slots) = problems.keep(surveyor.item(item)) else { continue };
            let extension = usize::from(item.subject != Subject::Setting);
            let ignored =
                slots.iter().flatten().filter_map(|slot| surveyor.configs.ignored(&slot.path));
            let ignored: Vec<Diagnostic> = ignored.collect();
            *if slots.is_some() && ignored.is_empty() { &mut placed } else { &mut refused } +=
                extension;
            if let Subject::Server(name) = &item.subject {
                let state = match slots {
                    None => ServerState::Conflict,
                    Some(_) if !ignored.is_empty() => ServerState::Ignored,
                    Some(_) if plan.export_only => ServerState::ExportOnly,
                    Some(_) => ServerState::Configured,
                };
                surveyor.survey.report.servers.insert(name.clone(), state);
            }
            wanted.extend(slots.into_iter().flatten());
            ignored.into_iter().for_each(|warning| surveyor.warn_once(warning));
        }
        surveyor.survey.report.state = match (placed, refused) {
            (_, 0) => AgentState::Configured,
            (0, _) => AgentState::NotConfigured,
            _ => AgentState::PartlyConfigured,
        };
        let mine = surveyor
            .before
            .entries
            .iter()
            .filter(|(_, record)| record.programs.contains(plan.program));
        let stale: Vec<Slot> =
            mine.map(|(slot, _)| slot).filter(|slot| !wanted.contains(slot)).cloned().collect();
        for slot in stale {
            problems.keep(surveyor.release(slot));
        }
        surveyor.finish(problems)
    }
}

impl<'a> Surveyor<'a> {
    fn new(plan: &'a Plan, view: View<'a>) -> Result<Self, Diagnostic> {
        let mut places = Vec::new();
        for place in &plan.places {
            match place {
                Place::Inside(directory) => {
                    places.extend(view.resolve(directory).map(|path| (path, place)))
                }
                Place::Keys(file, _) => {
                    let paths = file.candidates().filter_map(|each| view.resolve(each).ok());
                    places.extend(paths.map(|path| (path, place)));
                }
            }
        }
        let (stored, stats) = (Ledger::load(view)?, StatCache::load(view));
        let mut surveyor = Self {
            plan,
            view,
            configs: Configs::new(view, plan),
            places,
            resolved: BTreeMap::new(),
            before: Ledger::default(),
            intent: stored.clone(),
            namesakes: None,
            saved: None,
            survey: Survey {
                stats: stats.clone(),
                durable: stored != Ledger::default(),
                ..Survey::default()
            },
            stats,
        };
        // The user may have moved a file since, and left a link in its place.
        for (Slot { path, selector }, record) in std::mem::take(&mut surveyor.intent.entries) {
            let moved = if selector.is_some() {
                surveyor.resolve(&path)
            } else {
                surveyor.resolve_parent(&path)
            };
            surveyor.intent.entries.insert(Slot { path: moved.unwrap_or(path), selector }, record);
        }
        surveyor.before = surveyor.intent.clone();
        surveyor.survey.ledger = surveyor.intent.clone();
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

    /// Claims an extension's slots, or returns `None` if the user has an entry in the way.
    fn item(&mut self, item: &'a Item) -> Result<Option<Vec<Slot>>, Diagnostic> {
        let mut claims = Vec::new();
        for entry in &item.entries {
            let (slot, file, content) = match entry {
                Entry::Value(file, selector, value) => {
                    let slot =
                        Slot { path: self.configs.choose(file)?, selector: Some(selector.clone()) };
                    (slot, Some(file), Content::of_value(value))
                }
                Entry::Tree(path, tree) => (
                    Slot { path: self.resolve_parent(path)?, selector: None },
                    None,
                    Content::of_tree(tree),
                ),
            };
            let found = self.look(&slot, file, Some(&content))?;
            claims.push((entry, slot, content, found));
        }
        let foreign = claims
            .iter()
            .find(|(.., found)| found.present && found.written.is_none() && !found.is_intact());
        let own: Vec<(&Slot, bool)> =
            claims.iter().map(|(_, slot, _, found)| (slot, found.present)).collect();
        let obstacle = foreign.map(|(_, slot, ..)| slot.to_string());
        let new = claims.iter().all(|(.., found)| !found.present);
        let obstacle = obstacle.or_else(|| if new { self.namesake(&item.subject) } else { None });
        if let Some(path) =
            obstacle.or_else(|| item.rivals.iter().find_map(|rival| self.rival(item, rival, &own)))
        {
            if item.subject != Subject::Setting {
                let message = format!(
                    "the {} is left out: the user has their own {path}, which stays",
                    item.subject
                );
                self.warn(item, message, "rename one of the two, or remove the user's");
            }
            return Ok(None);
        }
        let mut slots = Vec::new();
        for (entry, slot, content, found) in claims {
            self.claim(item, entry, &slot, content, found)?;
            slots.push(slot);
        }
        Ok(Some(slots))
    }

    fn warn(&mut self, item: &Item, message: String, help: &str) {
        let warning = Diagnostic::warning(Code::HomeEntryConflict, &item.origin, message, help);
        self.survey.report.diagnostics.push(warning);
    }

    fn warn_once(&mut self, warning: Diagnostic) {
        let warnings = &mut self.survey.report.diagnostics;
        warnings.extend((!warnings.contains(&warning)).then_some(warning));
    }

    /// The place at which the user has this rival, if they do.
    fn rival(&mut self, item: &Item, rival: &Rival, own: &[(&Slot, bool)]) -> Option<String> {
        let (slot, count) = match rival {
            Rival::Path(path) => {
                let slot = Slot { path: self.resolve_parent(path).ok()?, selector: None };
                self.view.metadata(&slot.path).ok()??;
                // A link to our own copy is no rival.
                (
                    Slot {
                        path: self.view.resolve(&slot.path).unwrap_or(slot.path),
                        selector: None,
                    },
                    1,
                )
            }
            Rival::Value(file, pattern, equal) => {
                let path = self.resolve(&file.path).ok()?;
                let values = self.configs.matches(&path, file, pattern);
                let count = values
                    .iter()
                    .filter(|value| equal.as_ref().is_none_or(|equal| equal == *value))
                    .count();
                let among = equal.is_some()
                    && own.iter().any(|(slot, present)| *present && slot.path == path);
                (Slot { path, selector: Some(pattern.clone()) }, count.saturating_sub(among.into()))
            }
        };
        if count == 0 || own.iter().any(|(each, _)| **each == slot) {
            return None;
        }
        let Some(record) = self.before.entries.get(&slot) else { return Some(slot.to_string()) };
        let differs = |entry: &Entry| matches!((entry, &record.written), (Entry::Tree(_, tree), Some(other)) if tree.digest() != other.digest);
        if !record.programs.contains(self.plan.program) && item.entries.iter().any(differs) {
            let message = format!(
                "another program's version of the {} is in {slot}, and may be used instead",
                item.subject
            );
            self.warn(item, message, "rename it, or give each program a home of its own");
        }
        None
    }

    /// Where the user has a Skill that the program would know by this one's name.
    fn namesake(&mut self, subject: &Subject) -> Option<String> {
        let (Subject::Skill(name), Some(home)) = (subject, self.view.home) else { return None };
        let (view, before) = (self.view, &self.before);
        let ours = |path: &RelPath| {
            before.entries.contains_key(&Slot { path: path.clone(), selector: None })
        };
        let roots =
            self.plan.named_by_frontmatter.iter().filter_map(|root| view.resolve(root).ok());
        let names =
            self.namesakes.get_or_insert_with(|| neighbours::skills(&home.dir, roots, &ours));
        names.get(name).map(|path| format!("~/{path}"))
    }

    fn look(
        &mut self,
        slot: &Slot,
        file: Option<&ConfigFile>,
        wanted: Option<&Content>,
    ) -> Result<Found, Diagnostic> {
        let (present, value) = match (&slot.selector, file) {
            (Some(selector), Some(file)) => {
                let value = self.configs.get(&slot.path, file, selector)?;
                (value.is_some(), value)
            }
            _ => (self.view.metadata(&slot.path)?.is_some(), None),
        };
        let compare = |content: &Content| match (&value, self.view.home) {
            (Some(value), _) if Digest::of_value(value) == content.digest => Comparison::default(),
            (None, Some(home)) if present => {
                trees::compare(&home.dir, &slot.path, content, &self.stats)
            }
            _ => Comparison { changed: BTreeSet::from([RelPath::ROOT]), seal: None },
        };
        let record = self.before.entries.get(slot);
        let intended = record.and_then(|record| record.intended.as_ref());
        let landed = intended.filter(|content| compare(content).changed.is_empty());
        let written = landed.or(record.and_then(|record| record.written.as_ref())).cloned();
        let comparison = written.as_ref().or(wanted).map(compare).unwrap_or_default();
        Ok(Found { present, value, written, comparison })
    }

    fn claim(
        &mut self,
        item: &Item,
        entry: &'a Entry,
        slot: &Slot,
        content: Content,
        found: Found,
    ) -> Result<(), Diagnostic> {
        if found.present && found.written.is_none() {
            // The user's own entry is the very same. It serves, and stays theirs.
            self.survey.ledger.entries.remove(slot);
            return Ok(());
        }
        let record = self.before.entries.get(slot).filter(|_| found.written.is_some());
        let mut programs = record.map(|record| record.programs.clone()).unwrap_or_default();
        programs.insert(self.plan.program.to_owned());
        let same = found.written.as_ref().is_some_and(|written| written.digest == content.digest);
        if let (true, true, Some(seal)) = (same, found.is_intact(), found.comparison.seal) {
            self.survey.stats.0.insert(slot.path.clone(), seal);
        }
        if !same || !found.is_intact() {
            if let Some(other) = programs.iter().find(|each| !same && *each != self.plan.program) {
                let message = format!(
                    "the {} in ~/{} is shared with {other}, which now gets this version too",
                    item.subject, slot.path
                );
                self.warn(item, message, "rename it, or give each program a home of its own");
            }
            let intended = Some(content.clone());
            let record =
                Record { programs: programs.clone(), written: found.written.clone(), intended };
            self.intent.entries.insert(slot.clone(), record);
            let action = match (found.present, same) {
                (_, true) => Action::Restore,
                (false, false) => Action::Create,
                (true, false) => Action::Update,
            };
            self.change(action, slot, Some(entry), found)?;
        }
        self.survey
            .ledger
            .entries
            .insert(slot.clone(), Record { programs, written: Some(content), intended: None });
        Ok(())
    }

    /// Gives up a slot that the plan no longer wants.
    fn release(&mut self, slot: Slot) -> Result<(), Diagnostic> {
        let place = self.places.iter().find(|(path, place)| match (place, &slot.selector) {
            (Place::Keys(_, keys), Some(selector)) => {
                *path == slot.path && selector.path.starts_with(keys)
            }
            (Place::Inside(_), None) => !slot.path.is_root() && *path == slot.path.parent(),
            _ => false,
        });
        let file = match place.map(|(_, place)| *place) {
            Some(Place::Keys(file, _)) => Some(file),
            Some(Place::Inside(_)) => None,
            None => {
                let message = "the ledger lists entries outside the program's directories, which are left as they are";
                let help = "if the program's directory has moved, prepare an empty Agent with the old one to remove them";
                self.warn_once(Diagnostic::warning(
                    Code::HomeEntryConflict,
                    &Pointer::ROOT,
                    message,
                    help,
                ));
                return Ok(());
            }
        };
        if let Some(record) = self.survey.ledger.entries.get_mut(&slot) {
            record.programs.remove(self.plan.program);
            if !record.programs.is_empty() {
                return Ok(());
            }
        }
        self.survey.ledger.entries.remove(&slot);
        self.survey.stats.0.remove(&slot.path);
        let found = self.look(&slot, file, None)?;
        if found.present && found.written.is_some() {
            self.change(Action::Remove, &slot, None, found)?;
        }
        Ok(())
    }

    /// Schedules a change, and the rescue of anyone's work that it would overwrite.
    fn change(
        &mut self,
        action: Action,
        slot: &Slot,
        entry: Option<&'a Entry>,
        found: Found,
    ) -> Result<(), Diagnostic> {
        let (mut value, mut saved) = (None, None);
        if let Some(selector) = &slot.selector {
            if let Some(Entry::Value(.., new)) = entry {
                value = Some(crate::files::sorted(new));
            }
            if let Some(edited) = found.value.as_ref().filter(|_| !found.is_intact()) {
                let path =
                    RelPath::trusted(format!("{}.edits.json", self.saved()?.join(&slot.path)));
                let edit = json!({ "path": selector.path, "value": edited });
                self.survey.rescued.entry(saved.insert(path).clone()).or_default().push(edit);
            }
            self.configs
                .edit(&slot.path, Edit { selector: selector.clone(), value: value.clone() });
        } else {
            let files = found.written.into_iter().flat_map(|written| written.files.into_keys());
            let ours = files.filter(|file| !found.comparison.changed.contains(file)).collect();
            let home = self.view.home.filter(|_| found.present);
            if home.is_some_and(|home| trees::holds_more_than(&home.dir, &slot.path, &ours)) {
                saved = Some(self.saved()?.join(&slot.path));
            }
            let new = if let Some(Entry::Tree(_, tree)) = entry { Some(tree) } else { None };
            let rescue = saved.clone().map(|path| (path, ours));
            self.survey.swaps.push(Swap {
                path: slot.path.clone(),
                new,
                occupied: found.present,
                rescue,
            });
        }
        let key = slot.selector.as_ref().map(ToString::to_string);
        self.survey.report.changes.push(Change {
            action,
            path: slot.path.clone(),
            key,
            value,
            saved,
        });
        Ok(())
    }

    /// This run's directory for rescued work. Earlier ones are never touched.
    fn saved(&mut self) -> Result<RelPath, Diagnostic> {
        let mut number = 1;
        while self.saved.is_none() {
            let path = own(&format!("saved/{number}"));
            self.saved = self.view.metadata(&path)?.is_none().then_some(path);
            number += 1;
        }
        Ok(self.saved.clone().unwrap_or_default())
    }

    fn finish(self, mut problems: Diagnostics) -> Result<Survey<'a>, Diagnostics> {
        let Self { configs, mut survey, mut intent, before, stats, view, .. } = self;
        let rewrites = configs.finish(&mut survey.ledger.files);
        survey.rewrites =
            rewrites.into_iter().filter_map(|rewrite| problems.keep(rewrite)).collect();
        if problems.has_errors() {
            // A file that doesn't parse stops each of its entries, and is one problem.
            let mut seen = BTreeSet::new();
            return Err(problems
                .into_iter()
                .filter(|each| seen.insert(each.message.clone()))
                .collect());
        }
        let parents: BTreeSet<RelPath> =
            survey.report.changes.iter().flat_map(|change| change.path.ancestors()).collect();
        for parent in parents {
            if view.metadata(&parent)?.is_none() {
                survey.ledger.directories.insert(parent);
            }
        }
        intent.directories.clone_from(&survey.ledger.directories);
        for (path, record) in &survey.ledger.files {
            let both = intent.files.entry(path.clone()).or_default();
            both.created |= record.created;
            both.scaffolds.retain(|scaffold| !record.scaffolds.contains(scaffold));
            both.scaffolds.extend(record.scaffolds.iter().cloned());
        }
        survey.durable |= survey.rewrites.iter().any(|rewrite| rewrite.original.is_some());
        survey.stats_changed = survey.stats != stats;
        survey.intent =
            (!survey.report.changes.is_empty() || survey.ledger != before).then_some(intent);
        Ok(survey)
    }
}
