//! What a reviewer should see of a change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Action;

/// Something that can run code or reach out, and that a change adds, alters or takes away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Callout {
    /// What happens to it.
    pub action: Action,
    /// What it is.
    pub kind: CalloutKind,
    /// A server's or a secret's name, a hook's event and matcher, a script's path, a host, or a
    /// URL.
    pub name: String,
}

/// What a [`Callout`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CalloutKind {
    /// A hook, also one in a Skill's frontmatter, or a plugin's monitors.
    Hook,
    /// An MCP server, or a plugin's language servers.
    Server,
    /// A file of code, or the shell commands that a Skill or a command runs when it is loaded.
    Script,
    /// A host that is connected to.
    Host,
    /// A secret that is used.
    Secret,
    /// The repository that a marketplace takes a plugin from, if that is not its own.
    Source,
}

impl CalloutKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Hook => "hook",
            Self::Server => "server",
            Self::Script => "script",
            Self::Host => "host",
            Self::Secret => "secret",
            Self::Source => "source",
        }
    }
}

/// One line, such as `new hook Stop; changed scripts a.py, b.py`.
pub(super) fn summary(callouts: &[Callout]) -> String {
    const LISTED_NAMES: usize = 5;
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for Callout { action, kind, name } in callouts {
        groups.entry((*kind, *action)).or_default().push(name);
    }
    let mut phrases = Vec::new();
    for ((kind, action), names) in groups {
        let adjective = match action {
            Action::Create => "new",
            Action::Update | Action::Restore => "changed",
            Action::Remove => "removed",
        };
        let plural = if names.len() > 1 { "s" } else { "" };
        let (listed, others) = names.split_at(names.len().min(LISTED_NAMES));
        let mut phrase = format!("{adjective} {}{plural} {}", kind.as_str(), listed.join(", "));
        if !others.is_empty() {
            phrase += &format!(" and {} more", others.len());
        }
        phrases.push(phrase);
    }
    phrases.join("; ")
}
