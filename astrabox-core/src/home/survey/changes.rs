//! Taking an address for the plan, giving one up, and the change that either needs.

use serde_json::json;

use super::found::{Found, State};
use super::{Claim, NewTree, OldTree, Surveyor, Swap};
use crate::diagnostic::{Code, Diagnostic, Pointer};
use crate::files::RelPath;
use crate::format::edit::Edit;
use crate::home::ledger::{Address, Record};
use crate::home::trees::TreeKind;
use crate::home::{Action, Change};
use crate::program::{Entry, Item, Place};

impl<'a> Surveyor<'a> {
    /// Records an entry as ours, and schedules its write unless the home has it already.
    pub(super) fn claim(
        &mut self,
        item: &Item,
        Claim { entry, address, content, found }: Claim<'a>,
    ) {
        if found.is_the_users() {
            // The user's own entry is the very same. It serves, and stays theirs.
            self.survey.ledger_after.entries.remove(&address);
            return;
        }
        let mut programs = match (&found.written, self.ledger_before.entries.get(&address)) {
            (Some(_), Some(record)) => record.programs.clone(),
            _ => Default::default(),
        };
        programs.insert(self.plan.program.to_owned());
        let is_same = found.written.as_ref().is_some_and(|written| written.is_same_as(&content));

        if is_same && found.state.is_intact && found.state.is_link == content.link.is_some() {
            self.survey.stats_after.0.extend(
                found.state.stat_digest.map(|stat_digest| (address.path.clone(), stat_digest)),
            );
        } else {
            if found.written.as_ref().is_some_and(|written| written.digest != content.digest)
                && let Some(other) = programs.iter().find(|program| *program != self.plan.program)
            {
                let message = format!(
                    "the {} in ~/{} is shared with {other}, which now gets this version too",
                    item.subject, address.path
                );
                self.warn(item, message, "rename it, or give each program a home of its own");
            }
            let record = self.ledger_during.entries.entry(address.clone()).or_default();
            record.programs.clone_from(&programs);
            record.written.clone_from(&found.written);
            record.intended = Some(content.clone());
            let action = match (is_same, found.is_present) {
                (true, _) => Action::Restore,
                (false, true) => Action::Update,
                (false, false) => Action::Create,
            };
            self.change(action, &address, Some(entry), found);
        }
        self.survey
            .ledger_after
            .entries
            .insert(address, Record { programs, written: Some(content), ..Record::default() });
    }

    /// Gives up an address that the plan no longer wants.
    pub(super) fn release(&mut self, address: Address) -> Result<(), Diagnostic> {
        let Some(place) = self.place_of(&address) else {
            let message = "the ledger lists entries outside the program's directories, which are \
                           left as they are";
            let help = "if the program's directory has moved, prepare an empty Agent with the old \
                        one to remove them";
            let code = Code::HomeEntryConflict;
            self.warn_once(Diagnostic::warning(code, &Pointer::ROOT, message, help));
            return Ok(());
        };
        if let Some(record) = self.survey.ledger_after.entries.get_mut(&address) {
            record.programs.remove(self.plan.program);
            if !record.programs.is_empty() {
                return Ok(());
            }
        }
        self.survey.ledger_after.entries.remove(&address);
        self.survey.stats_after.0.remove(&address.path);
        let found = match place {
            Place::Keys(file, _) => self.look_at_value(&address, file, None)?,
            Place::Inside(_) => self.look_at_tree(&address, TreeKind::Skill, None)?,
        };
        if found.is_present && found.written.is_some() {
            // If the run is killed, the next one must know the tree that was moved aside.
            if let Some(record) = self.ledger_during.entries.get_mut(&address) {
                record.written.clone_from(&found.written);
            }
            self.change(Action::Remove, &address, None, found);
            self.add_callouts_of_removal(&address);
        }
        Ok(())
    }

    /// The declared place that an address lies in. The ledger is believed about no other.
    fn place_of(&self, address: &Address) -> Option<&'a Place> {
        let holds_address = |(path, place): &&(RelPath, &Place)| {
            place.holds_at(path, &address.path, address.selector.as_ref())
        };
        self.places.iter().find(holds_address).map(|(_, place)| *place)
    }

    /// Schedules a change, and the saving of anyone's work that it would overwrite.
    fn change(
        &mut self,
        action: Action,
        address: &Address,
        entry: Option<&'a Entry>,
        found: Found,
    ) {
        let mut change = Change::new(action, address.path.clone());
        change.key = address.selector.as_ref().map(ToString::to_string);
        if let Some(Entry::Value(.., new)) = entry {
            change.value = Some(crate::files::sorted(new));
        }
        self.add_content(&mut change, entry, &found);
        let Found { is_present, value, written, state } = found;
        let saved_as = match &address.selector {
            Some(selector) => {
                self.configs.edit(
                    &address.path,
                    Edit { selector: selector.clone(), value: change.value.clone() },
                );
                let edits_file = RelPath::trusted(format!("{}.edits.json", address.path));
                if state.has_user_edits {
                    let edit = json!({ "path": selector.path, "value": value });
                    self.survey.edited_values.entry(edits_file.clone()).or_default().push(edit);
                }
                edits_file
            }
            None => {
                let new = match entry {
                    Some(Entry::Tree(path, tree)) => Some(
                        self.link_at(path, address).map_or(NewTree::Files(tree), NewTree::Link),
                    ),
                    _ => None,
                };
                let State { stat_digest, has_user_edits, .. } = state;
                let old = match written {
                    Some(content) if is_present => {
                        Some(OldTree { content, stat_digest, has_user_edits })
                    }
                    _ => None,
                };
                self.survey.swaps.push(Swap { path: address.path.clone(), new, old });
                address.path.clone()
            }
        };
        if state.has_user_edits {
            change.saved = Some(self.survey.saved_directory.join(&saved_as));
        }
        self.survey.report.changes.push(change);
    }
}
