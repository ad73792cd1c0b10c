//! A tool as a model sees it: its name, and its results.

use std::collections::BTreeMap;

use astrabox_core::files::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CallError, Json};

/// The longest name that models take.
const NAME_LENGTH: usize = 64;
/// An altered name ends in `_` and this many hexadecimal digits.
const HASH_LENGTH: usize = 12;
/// How much of a name is left before that.
const STEM_LENGTH: usize = NAME_LENGTH - HASH_LENGTH - 1;

/// A tool to offer a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tool {
    /// The tool's name for the model: unique, and at most 64 letters, digits, `-` and `_`.
    pub name: String,
    /// The tool's server. Empty for `mcp_search_tools` and `mcp_call`.
    pub server: String,
    /// The tool's name at its server.
    pub tool: String,
    /// What the tool does.
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub input_schema: Value,
    /// The server's hints, if its entry has `trustAnnotations`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Value>,
    /// Whether every request gets this tool.
    pub pinned: bool,
}

/// How tools are named for the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Naming {
    /// `server__tool`.
    Short,
    /// `mcp__server__tool`.
    Prefixed,
}

impl Naming {
    /// A name that depends on this server and this tool alone, so that it doesn't change when
    /// others come and go. It ends in a hash if it had to be altered, or could be read in two ways.
    pub(super) fn name(self, server: &str, tool: &str) -> String {
        let whole = format!("{}{server}__{tool}", self.prefix());
        let safe = whole.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let is_ambiguous = server.contains("__") || server.ends_with('_');
        if safe == whole && safe.len() <= NAME_LENGTH && !is_ambiguous {
            return safe;
        }
        format!("{safe:.STEM_LENGTH$}_{:.HASH_LENGTH$}", Digest::of_parts([server, tool]))
    }

    /// Whether a name could be that of a tool of this server.
    pub fn fits(self, server: &str, name: &str) -> bool {
        let start = format!("{}{}__", self.prefix(), server.replace('.', "_"));
        name.starts_with(&format!("{start:.STEM_LENGTH$}"))
    }

    /// A tool's name at its server, given its name for the model. `None` if that is another
    /// server's, or ends in a hash, from which the original can't be told.
    pub fn name_at_server<'a>(self, server: &str, name: &'a str) -> Option<&'a str> {
        let ends_in_hash = name.rsplit_once('_').is_some_and(|(_, end)| {
            end.len() == HASH_LENGTH && end.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        if ends_in_hash {
            return None;
        }
        name.strip_prefix(self.prefix())?.strip_prefix(server)?.strip_prefix("__")
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Short => "",
            Self::Prefixed => "mcp__",
        }
    }
}

/// Cuts a result's text to `limit` characters in all, and says so in it.
pub(super) fn shorten(result: Json, limit: usize) -> Result<Json, CallError> {
    if result.as_str().len() <= limit {
        return Ok(result);
    }
    let mut members: BTreeMap<String, Json> = result.parse()?;
    let structured =
        members.get("structuredContent").map_or(0, |value| value.as_str().chars().count());
    if structured > limit {
        members.remove("structuredContent");
    }
    let mut blocks = match members.get("content").map(Json::to_value).transpose()? {
        Some(Value::Array(blocks)) => blocks,
        _ => Vec::new(),
    };
    let cut = cut_texts(&mut blocks, limit).max(structured.saturating_sub(limit));
    if cut == 0 {
        return Ok(result);
    }
    blocks.retain(|block| block["text"] != "");
    blocks.push(json!({ "type": "text", "text": format!("[{cut} more characters were cut]") }));
    members.insert("content".to_owned(), Json::of(&blocks));
    Ok(Json::of(&members))
}

/// Leaves `limit` characters of text in the blocks, and returns how many were cut.
fn cut_texts(blocks: &mut [Value], limit: usize) -> usize {
    let mut left = limit;
    let mut cut = 0;
    for block in blocks {
        let pointer = if block.get("resource").is_some() { "/resource/text" } else { "/text" };
        let Some(Value::String(text)) = block.pointer_mut(pointer) else { continue };
        let length = text.chars().count();
        if let Some((end, _)) = text.char_indices().nth(left) {
            text.truncate(end);
        }
        cut += length.saturating_sub(left);
        left = left.saturating_sub(length);
    }
    cut
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Servers and tools whose plain names would clash, be too long, or hold other characters.
    fn awkward_names(naming: Naming) -> Vec<(String, String)> {
        let long = "x".repeat(70);
        let pairs = [
            ("a", "b__c"),
            ("a__b", "c"),
            ("a_", "b"),
            ("a", "_b"),
            ("a", "b.c"),
            ("a", "b_c"),
            ("a", "é"),
            ("a.b", &long),
            (&long, "a"),
            (&long, "b"),
        ];
        pairs.map(|(server, tool)| (server.to_owned(), naming.name(server, tool))).into()
    }

    #[test]
    fn no_two_tools_get_one_name() {
        for naming in [Naming::Short, Naming::Prefixed] {
            let names = awkward_names(naming);
            let distinct: BTreeSet<_> = names.iter().map(|(_, name)| name).collect();
            assert_eq!(distinct.len(), names.len(), "{names:?}");
        }
    }

    #[test]
    fn every_name_suits_a_model_and_points_to_its_server() {
        for naming in [Naming::Short, Naming::Prefixed] {
            for (server, name) in awkward_names(naming) {
                let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
                assert!(name.len() <= NAME_LENGTH, "{name}");
                assert!(name.bytes().all(is_allowed), "{name}");
                assert!(naming.fits(&server, &name), "{name}");
            }
        }
    }

    #[test]
    fn only_a_name_that_was_not_altered_can_be_read_back() {
        let plain = Naming::Prefixed.name("git-hub", "list_issues");
        assert_eq!(plain, "mcp__git-hub__list_issues");
        assert_eq!(Naming::Prefixed.name_at_server("git-hub", &plain), Some("list_issues"));
        let altered = Naming::Prefixed.name("git-hub", "list.issues");
        assert_eq!(Naming::Prefixed.name_at_server("git-hub", &altered), None);
    }
}
