//! What applying a plan changed, or would change.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::diagnostic::Diagnostics;
use crate::files::RelPath;
use crate::plan::PluginReport;
use crate::review::{Action, Callout, Cause, FileChange, TextChange, write_details};
use crate::text::Printable;

/// What applying a plan changed, or would change. It displays as a diff of entries, which shows
/// our values and never the user's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The changes. Empty if the home was as the plan wants it.
    pub changes: Vec<Change>,
    /// Each server's state, by name.
    pub servers: BTreeMap<String, ServerState>,
    /// What became of each plugin's parts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<PluginReport>,
    /// The Agent's state as a whole.
    pub state: AgentState,
    /// Warnings, such as conflicts with the user's entries.
    pub diagnostics: Diagnostics,
}

/// A change to one entry.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// What happens to the entry.
    pub action: Action,
    /// The file or directory, from the home.
    pub path: RelPath,
    /// The entry's keys in that file, if it is not the whole of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The new value of such an entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// Where someone's edits to the entry are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<RelPath>,
    /// What in the Agent wants it. `None` for a removal, and for a setting that serves all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// For a directory, the files that differ from those that were written before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileChange>,
    /// What a reviewer should see. An extension with several changes has them at its first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub callouts: Vec<Callout>,
    /// For a value, or an entry that is one file.
    #[serde(skip)]
    pub(super) text: TextChange,
}

/// Whether the program will start a server as the Agent defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ServerState {
    /// The program will start the server.
    Configured,
    /// The server is left out: the user has an entry of that name, or a setting that would lift
    /// its filter.
    Conflict,
    /// The server is written, and won't be loaded until the user changes a file of theirs.
    Ignored,
    /// The server is only listed, for scripts to read.
    ExportOnly,
}

/// How much of an Agent the home holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentState {
    /// The program will load every extension.
    #[default]
    Configured,
    /// Some extensions are in conflict, or in a file that the program ignores.
    PartlyConfigured,
    /// The program will load no extension.
    NotConfigured,
}

impl Change {
    pub(super) fn new(action: Action, path: RelPath) -> Self {
        Self {
            action,
            path,
            key: None,
            value: None,
            saved: None,
            cause: None,
            files: Vec::new(),
            callouts: Vec::new(),
            text: TextChange::default(),
        }
    }

    /// The text that differs, as a unified diff that is safe for a terminal. Of the home it shows
    /// only what is still as it was written, so take it from
    /// [`Plan::diff`](crate::plan::Plan::diff), before the plan is applied. This blocks.
    pub fn text_diff(&self) -> String {
        let name = match &self.key {
            Some(key) => format!("{}  {key}", self.path),
            None => self.path.to_string(),
        };
        self.text.diff_with(&name, &self.files)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            writeln!(f, "nothing to change")?;
        }
        for change in &self.changes {
            writeln!(f, "{}", Printable(&change.to_string()))?;
            // Where something new comes from is plain, unless it was fetched.
            let is_telling = |cause: &&Cause| change.action == Action::Update || cause.to.is_some();
            if let Some(cause) = change.cause.as_ref().filter(is_telling) {
                writeln!(f, "    because of {}", Printable(&cause.to_string()))?;
            }
            write_details(f, change.action, &change.callouts, &change.files)?;
        }
        for plugin in &self.plugins {
            writeln!(f, "{}", Printable(&plugin.to_string()))?;
        }
        Ok(())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action.label(), self.path)?;
        if let Some(key) = &self.key {
            write!(f, "  {key}")?;
        }
        if let Some(value) = &self.value {
            write!(f, " = {value}")?;
        }
        if let Some(saved) = &self.saved {
            write!(f, "  (edits are kept in {saved})")?;
        }
        Ok(())
    }
}
