//! The user's own entries that have the name of an extension of ours. They stay, and ours is left
//! out.

use super::{Claim, Surveyor, users_skills};
use crate::diagnostic::{Code, Diagnostic};
use crate::files::RelPath;
use crate::home::ledger::Address;
use crate::program::{Conflict, Entry, Item, Subject};

impl Surveyor<'_> {
    /// Whether an extension must be left out. If so, the report says why.
    pub(super) fn is_in_conflict(&mut self, item: &Item, claims: &[Claim<'_>]) -> bool {
        let Some(place) = self.conflicting_entry(item, claims) else { return false };
        if item.subject == Subject::Model {
            let message = format!(
                "the model's settings are left out of the home: the user has their own {place}, \
                 which stays"
            );
            self.warn(item, message, "remove the user's, or the Agent's `model`");
        } else if item.subject != Subject::Setting {
            let message = format!(
                "the {} is left out: the user has their own {place}, which stays",
                item.subject
            );
            self.warn(item, message, "rename one of the two, or remove the user's");
        }
        true
    }

    /// Where the user has an entry that is in this extension's way.
    fn conflicting_entry(&mut self, item: &Item, claims: &[Claim<'_>]) -> Option<String> {
        let is_server = matches!(item.subject, Subject::Server(_));
        let differs = |claim: &&Claim<'_>| {
            let is_same = claim.found.state.is_intact || (is_server && claim.is_same_server());
            claim.found.is_the_users() && !is_same
        };
        if let Some(claim) = claims.iter().find(differs) {
            return Some(claim.address.to_string());
        }
        let is_new = claims.iter().all(|claim| !claim.found.is_present);
        if is_new && let Some(path) = self.users_skill_named(&item.subject) {
            return Some(format!("~/{path}"));
        }
        for conflict in &item.conflicts {
            let Some(address) = self.occupied_address(conflict, claims) else { continue };
            if !self.ledger_before.entries.contains_key(&address) {
                return Some(address.to_string());
            }
            self.warn_of_other_version(item, &address);
        }
        None
    }

    /// The address of another place that the program reads, if something other than this
    /// extension's own entries is there.
    fn occupied_address(&mut self, conflict: &Conflict, claims: &[Claim<'_>]) -> Option<Address> {
        let address = match conflict {
            Conflict::Path(path) => {
                let path = self.resolve_parent(path).ok()?;
                self.view.metadata(&path).ok()??;
                // A link to our own copy is no conflict.
                let real = self.view.resolve_until(&path, |link| self.ledger_before.has_tree(link));
                Address { path: real.unwrap_or(path), selector: None }
            }
            Conflict::Value { file, pattern, equal_to: equal } => {
                let path = self.resolve(&file.path).ok()?;
                let mut values = self.configs.matches(&path, file, pattern);
                values.retain(|value| equal.as_ref().is_none_or(|equal| equal == value));
                let one_is_ours = equal.is_some()
                    && claims
                        .iter()
                        .any(|claim| claim.found.is_present && claim.address.path == path);
                if values.len() <= usize::from(one_is_ours) {
                    return None;
                }
                Address { path, selector: Some(pattern.clone()) }
            }
        };
        claims.iter().all(|claim| claim.address != address).then_some(address)
    }

    /// Warns if another program of this home has a different tree of this name where ours looks
    /// too.
    fn warn_of_other_version(&mut self, item: &Item, address: &Address) {
        let record = &self.ledger_before.entries[address];
        let differs = |entry: &Entry| match (entry, &record.written) {
            (Entry::Tree(_, tree), Some(other)) => tree.digest() != other.digest,
            _ => false,
        };
        if !record.programs.contains(self.plan.program) && item.entries.iter().any(differs) {
            let message = format!(
                "another program's version of the {} is in {address}, and may be used instead",
                item.subject
            );
            self.warn(item, message, "rename it, or give each program a home of its own");
        }
    }

    /// Where the user has a Skill that the program would know by this one's name.
    fn users_skill_named(&mut self, subject: &Subject) -> Option<RelPath> {
        let (Subject::Skill(name), Some(home)) = (subject, self.view.home) else { return None };
        let Self { view, ledger_before, plan, users_skills, .. } = self;
        let is_ours = |path: &RelPath| ledger_before.has_tree(path);
        let roots = plan.named_by_frontmatter.iter().filter_map(|root| view.resolve(root).ok());
        users_skills
            .get_or_insert_with(|| users_skills::skills(&home.dir, roots, &is_ours))
            .get(name)
            .cloned()
    }

    pub(super) fn warn(&mut self, item: &Item, message: String, help: &str) {
        let warning = Diagnostic::warning(Code::HomeEntryConflict, &item.origin, message, help);
        self.survey.report.diagnostics.push(warning);
    }
}
