//! The proof that an edit did what was asked and nothing else.

use serde_json::Value;

use super::{Config, Edit, Selector};
use crate::Digest;

pub(super) fn only_edits_differ(before: &Config, after: &Config, edits: &[Edit]) -> bool {
    let digest = |value: Option<&Value>| value.map(Digest::of_value);
    let landed = |edit: &Edit| {
        let found = after.get(&edit.selector);
        found.is_ok_and(|found| {
            edit.value.is_none() || digest(found.as_ref()) == digest(edit.value.as_ref())
        })
    };
    let removals = edits.iter().filter(|edit| edit.value.is_none());
    let held = |edit: &&Edit| matches!(before.get(&edit.selector), Ok(Some(_)));
    let written = edits.iter().filter(|edit| edit.value.is_some());
    edits.iter().all(landed)
        && rest(before, written.clone().chain(removals.filter(held)), edits)
            == rest(after, written, edits)
}

/// The file's value without some entries, and without the empty containers on the way to any edit.
fn rest<'a>(config: &Config, without: impl Iterator<Item = &'a Edit>, edits: &[Edit]) -> Value {
    let mut value = config.root.as_ref().map_or(Value::Null, |root| root.to_value());
    without.for_each(|edit| remove(&mut value, &edit.selector));
    edits.iter().for_each(|edit| prune(&mut value, edit.selector.container()));
    value
}

fn remove(root: &mut Value, selector: &Selector) {
    let container = selector.container().iter().try_fold(root, |value, key| value.get_mut(key));
    match (container, &selector.element, selector.path.last()) {
        (Some(Value::Object(members)), None, Some(key)) => drop(members.remove(key)),
        (Some(Value::Array(items)), Some(identity), _) => {
            if let Some(index) = items.iter().position(|item| identity.matches(item)) {
                items.remove(index);
            }
        }
        _ => {}
    }
}

fn prune(value: &mut Value, path: &[String]) {
    if let (Some((key, below)), Value::Object(members)) = (path.split_first(), &mut *value)
        && let Some(child) = members.get_mut(key)
    {
        prune(child, below);
        if child.is_null() {
            members.remove(key);
        }
    }
    if value.as_object().is_some_and(|all| all.is_empty())
        || value.as_array().is_some_and(Vec::is_empty)
    {
        *value = Value::Null;
    }
}
