//! A plugin's `userConfig`. Its values are filled in here, for every program alike.

use std::collections::{BTreeMap, BTreeSet};

use astrabox_core::agent::Template;
use astrabox_core::diagnostic::{Code, Invalid};
use astrabox_core::internal::suggest;
use astrabox_core::limits;
use serde_json::Value;

use crate::failure::Failure;

const REFERENCE: &str = "${user_config.";

pub(super) struct Options {
    /// Each option's value, or `None` for one that is required and not given.
    values: BTreeMap<String, Option<Template>>,
    /// Those that are empty because they have no default, and are not given.
    left_empty: BTreeSet<String>,
}

impl Options {
    /// `given` is the plugin's entry in its package's `config`.
    pub(super) fn new(
        declared: Option<Value>,
        given: Option<&BTreeMap<String, Template>>,
    ) -> Result<Self, Failure> {
        let mut values = BTreeMap::new();
        let mut left_empty = BTreeSet::new();
        for (key, option) in
            declared.iter().filter_map(Value::as_object).flatten().take(limits::SERVER_VALUES)
        {
            let default = match &option["default"] {
                Value::Null if option["required"] == true => None,
                Value::Null => {
                    left_empty.insert(key.clone());
                    Some(String::new())
                }
                Value::String(text) => Some(text.replace('\0', "")),
                other => Some(other.to_string()),
            };
            values.insert(key.clone(), default.map(Template::literal));
        }
        for (key, value) in given.into_iter().flatten() {
            if !values.contains_key(key) {
                let message = format!("the plugin has no option `{key}`, which `config` gives");
                let help = suggest(key, values.keys().map(String::as_str));
                return Err(Failure::Other(Code::InvalidRequest, Invalid::new(message, help)));
            }
            values.insert(key.clone(), Some(value.clone()));
            left_empty.remove(key);
        }
        Ok(Self { values, left_empty })
    }

    /// The options that a text refers to, and that nobody has given a value.
    pub(super) fn left_empty_in(&self, text: &str) -> BTreeSet<&str> {
        let references = text
            .match_indices(REFERENCE)
            .filter_map(|(start, _)| reference_at_start(&text[start..]));
        references.filter_map(|(key, _)| self.left_empty.get(key)).map(String::as_str).collect()
    }

    /// The variables in which a hook finds the options.
    pub(super) fn variables(&self) -> BTreeMap<String, Template> {
        self.values
            .iter()
            .filter_map(|(key, value)| Some((variable_name(key), value.clone()?)))
            .collect()
    }

    /// A server's value with its options. Fails with one that has no value.
    pub(super) fn fill_server_value(&self, text: &str) -> Result<String, Failure> {
        replace(text, |key| match self.values.get(key) {
            Some(Some(value)) => Ok(value.to_string()),
            _ => Err(Failure::content(
                format!("it needs the option `{key}` in the package's `config`"),
                "give it",
            )),
        })
    }

    /// A prompt with its options. One that has no value stays as it is.
    pub(super) fn fill_prompt(&self, text: &str) -> Result<String, Failure> {
        replace(text, |key| match self.values.get(key) {
            Some(Some(value)) => Ok(value.unmarked()),
            _ => Ok(format!("{REFERENCE}{key}}}")),
        })
    }

    /// A shell command that reads its options from their variables, so that none is run as code.
    pub(super) fn fill_command(text: &str) -> String {
        let mut filled = String::new();
        let mut open_quote = None;
        let mut rest = text;
        while let Some(next) = rest.chars().next() {
            if let Some((key, after)) = reference_at_start(rest) {
                let variable = variable_name(key);
                filled += &match open_quote {
                    Some('\'') => format!("'\"${{{variable}}}\"'"),
                    _ => format!("${{{variable}}}"),
                };
                rest = after;
                continue;
            }
            let is_escaped = open_quote != Some('\'') && filled.ends_with('\\');
            match open_quote {
                None if matches!(next, '"' | '\'') && !is_escaped => open_quote = Some(next),
                Some(quote) if quote == next && !is_escaped => open_quote = None,
                _ => {}
            }
            filled.push(next);
            rest = &rest[next.len_utf8()..];
        }
        filled
    }
}

/// The key of the reference that the text starts with, and what follows it.
fn reference_at_start(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix(REFERENCE)?;
    let (key, after) = rest.split_at(rest.find(['}', '$'])?);
    Some((key, after.strip_prefix('}')?))
}

fn variable_name(key: &str) -> String {
    let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("CLAUDE_PLUGIN_OPTION_{}", key.to_uppercase())
}

fn replace(
    text: &str,
    value_of: impl Fn(&str) -> Result<String, Failure>,
) -> Result<String, Failure> {
    let mut pieces = text.split(REFERENCE);
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}') {
            Some((key, rest)) => filled.extend([&*value_of(key)?, rest]),
            None => filled.extend([REFERENCE, piece]),
        }
        if filled.len() > text.len() + limits::FILLED_BYTES {
            return Err(Failure::content("with its options it is too long", "shorten them"));
        }
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gets_an_option_in_any_quotes() {
        let filled = Options::fill_command(r#"a '${user_config.k}' "it's ${user_config.k}""#);
        assert_eq!(filled, r#"a ''"${CLAUDE_PLUGIN_OPTION_K}"'' "it's ${CLAUDE_PLUGIN_OPTION_K}""#);
    }
}
