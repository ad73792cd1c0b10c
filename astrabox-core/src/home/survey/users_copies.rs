//! A server or a Skill that the user has put there already, with another tool. It serves, and stays
//! theirs.

use serde_json::Value;

use super::{Claim, Surveyor};
use crate::files::RelPath;
use crate::home::ledger::Address;
use crate::home::trees::{self, TreeKind};
use crate::plan::launchers;
use crate::program::{Conflict, Entry, Item, Subject};

impl Surveyor<'_> {
    /// Whether the program finds this very Skill elsewhere, or through a link in its place.
    pub(super) fn has_users_copy(&mut self, item: &Item, claims: &[Claim<'_>]) -> bool {
        let (Subject::Skill(_), [claim], Some(home)) = (&item.subject, claims, self.view.home)
        else {
            return false;
        };
        let is_same = |path: &RelPath| {
            let Ok(path) = self.view.resolve(path) else { return false };
            let address = Address { path, selector: None };
            !self.ledger_before.entries.contains_key(&address)
                && trees::compare(&home.dir, &address.path, &claim.content, TreeKind::Skill, None)
                    .is_intact
        };
        if claim.found.is_present {
            return claim.found.is_the_users()
                && !claim.found.state.is_intact
                && is_same(&claim.address.path);
        }
        item.conflicts
            .iter()
            .any(|conflict| matches!(conflict, Conflict::Path(path) if is_same(path)))
    }
}

impl Claim<'_> {
    /// Whether the user's entry here is ours but for what a program's own command fills in.
    pub(super) fn is_same_server(&self) -> bool {
        match (self.entry, &self.found.value) {
            (Entry::Value(.., ours @ Value::Object(_)), Some(theirs)) => {
                essence(ours) == essence(theirs)
            }
            _ => false,
        }
    }
}

/// A server's entry without the keys that only say what holds anyway, or where its package is.
fn essence(entry: &Value) -> Value {
    let is_default = |key: &str, value: &Value| match key {
        "args" | "env" | "environment" | "headers" => {
            value.as_array().is_some_and(Vec::is_empty)
                || value.as_object().is_some_and(|map| map.is_empty())
        }
        "type" => value == "stdio" || value == "local",
        "enabled" => value == true,
        "disabled" => value == false,
        "description" => true,
        _ => false,
    };
    let mut essence = entry.clone();
    if let Value::Object(members) = &mut essence {
        for (key, value) in members.iter_mut() {
            if let ("env" | "environment", Value::Object(variables)) = (key.as_str(), value) {
                variables.retain(|name, _| !launchers::VARIABLES.contains(&name.as_str()));
            }
        }
        members.retain(|key, value| !is_default(key, value));
    }
    essence
}
