//! The proof that an edit did what was asked and nothing else.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Config, Edit};
use crate::files::Digest;

pub(super) fn only_edits_differ(before: &Config, after: &Config, edits: &[Edit]) -> bool {
    let written = || edits.iter().filter(|edit| edit.value.is_some());
    let digest = |value: Option<&Value>| value.map(Digest::of_value);
    let landed = |edit: &Edit| {
        after
            .get(&edit.selector)
            .is_ok_and(|found| digest(found.as_ref()) == digest(edit.value.as_ref()))
    };
    written().all(landed) && rest(before, edits.iter(), edits) == rest(after, written(), edits)
}

/// The file's value without some entries, and without the empty containers on the way to any edit.
fn rest<'a>(config: &Config, without: impl Iterator<Item = &'a Edit>, edits: &[Edit]) -> Value {
    let mut root = config.root.as_ref().map_or(Value::Null, |root| root.to_value());
    let found = without
        .filter_map(|Edit { selector, .. }| Some((config.find(selector).ok()??.1, selector)));
    for (index, selector) in found.collect::<BTreeSet<_>>().into_iter().rev() {
        match (
            selector.container().iter().try_fold(&mut root, |value, key| value.get_mut(key)),
            selector.path.last(),
        ) {
            (Some(Value::Array(items)), _) if index < items.len() => drop(items.remove(index)),
            (Some(Value::Object(members)), Some(key)) => drop(members.remove(key)),
            _ => {}
        }
    }
    edits.iter().for_each(|edit| prune(&mut root, edit.selector.container()));
    root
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
