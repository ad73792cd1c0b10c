//! Changes to a server, in the file that it came from.

use std::path::{Path, PathBuf};

use astrabox_core::agent::{McpServer, ServerName, Trust};
use astrabox_core::diagnostic::{Code, Diagnostic, Pointer};
use astrabox_core::document::Document;
use astrabox_core::internal::ReadMode;
use astrabox_core::internal::edit::{Config, Edit, Selector};
use astrabox_core::program::Format;
use serde_json::{Value, json};

use super::read::MAPS;
use super::{Scope, ScopedServer, Scopes};
use crate::file;

/// A short way to define a server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recipe {
    /// A package of PyPI and its arguments, run by `uvx`.
    Uvx(Vec<String>),
    /// A Python script and its arguments.
    Python(Vec<String>),
    /// A package of npm and its arguments, run by `npx -y`.
    Npx(Vec<String>),
    /// The URL of a Streamable HTTP server.
    Http(String),
    /// The URL of an SSE server.
    Sse(String),
    /// Any command and its arguments.
    Command(Vec<String>),
}

impl Recipe {
    fn entry(&self) -> Value {
        let run = |launcher: &[&str], rest: &[String]| {
            let mut words = launcher.iter().copied().chain(rest.iter().map(String::as_str));
            json!({ "command": words.next(), "args": Vec::from_iter(words) })
        };
        match self {
            Self::Uvx(rest) => run(&["uvx"], rest),
            Self::Python(rest) => run(&["python3"], rest),
            Self::Npx(rest) => run(&["npx", "-y"], rest),
            Self::Command(all) => run(&[], all),
            Self::Http(url) => json!({ "type": "http", "url": url }),
            Self::Sse(url) => json!({ "type": "sse", "url": url }),
        }
    }
}

impl Scopes {
    /// Adds a server, and returns the file. One of that name stays, and is an error. A project's
    /// server needs approval like any other.
    pub fn add(
        &self,
        scope: Scope,
        name: &ServerName,
        recipe: &Recipe,
    ) -> Result<PathBuf, Diagnostic> {
        let path = self.path_of(scope)?;
        let entry = recipe.entry();
        // A project's file is shared, so no credential may be typed into it.
        let mode = if scope == Scope::Project {
            ReadMode::Strict(Trust::Untrusted)
        } else {
            ReadMode::Foreign
        };
        validate(name, &entry, mode)?;
        edit(&path, |file| {
            if !file.maps_with(&[name.as_str()])?.is_empty() {
                let message = format!("{} already has a server `{name}`", path.display());
                let help = "remove it first, or choose another name";
                return Err(Diagnostic::error(
                    Code::AgentMcpNameConflict,
                    &Pointer::ROOT,
                    message,
                    help,
                ));
            }
            let map = file.maps_with(&[])?.first().copied().unwrap_or(MAPS[0]);
            Ok(vec![Edit::set(&[map, name.as_str()], entry)])
        })?;
        Ok(path)
    }

    /// Removes the entry with this key, valid or not, and returns the file; `None` if it has none.
    /// A project's server loses its approval.
    pub fn remove(&self, scope: Scope, key: &str) -> Result<Option<PathBuf>, Diagnostic> {
        let path = self.path_of(scope)?;
        if scope == Scope::Project {
            self.forget_approval(key)?;
        }
        if !path.exists() {
            return Ok(None);
        }
        let mut was_there = false;
        edit(&path, |file| match file.maps_with(&[key])?[..] {
            [] => Ok(Vec::new()),
            [map] => {
                was_there = true;
                Ok(vec![Edit::remove(&[map, key])])
            }
            _ => {
                Err(file::unusable(&path, &format!("both `mcpServers` and `servers` have `{key}`")))
            }
        })?;
        Ok(was_there.then_some(path))
    }
}

impl ScopedServer {
    /// Switches the server on or off, in its file. This blocks.
    pub fn set_enabled(&self, enabled: bool) -> Result<(), Diagnostic> {
        let path = self.path(&["disabled"]);
        self.edit_entry(|_| {
            vec![if enabled { Edit::remove(&path) } else { Edit::set(&path, true) }]
        })
    }

    /// Switches one of the server's tools on or off, in its file. This blocks.
    pub fn set_tool_enabled(&self, tool: &str, enabled: bool) -> Result<(), Diagnostic> {
        let with_this_tool = json!({ "command": "x", "tools": { "exclude": [tool] } });
        validate(&self.server.name, &with_this_tool, ReadMode::Foreign)?;
        self.edit_entry(|entry| {
            if !enabled {
                return vec![self.add_to_list("exclude", tool)];
            }
            let mut edits = vec![self.stop_excluding(tool, &entry["tools"])];
            if entry["tools"]["include"].is_array() {
                edits.push(self.add_to_list("include", tool));
            }
            edits
        })
    }

    fn add_to_list(&self, list: &str, tool: &str) -> Edit {
        Edit { selector: self.element(list, tool), value: Some(tool.into()) }
    }

    /// Takes a tool off `exclude`, with the containers that switching it off added.
    fn stop_excluding(&self, tool: &str, filter: &Value) -> Edit {
        if *filter == json!({ "exclude": [tool] }) {
            return Edit::remove(&self.path(&["tools"]));
        }
        if filter["exclude"] == json!([tool]) {
            return Edit::remove(&self.path(&["tools", "exclude"]));
        }
        let excluded = filter["exclude"].as_array().into_iter().flatten().cloned();
        let (mentions, others): (Vec<_>, Vec<_>) = excluded.partition(|name| name == tool);
        if mentions.len() > 1 {
            return Edit::set(&self.path(&["tools", "exclude"]), others);
        }
        Edit { selector: self.element("exclude", tool), value: None }
    }

    fn element(&self, list: &str, tool: &str) -> Selector {
        Selector::element(&self.path(&["tools", list]), "", &tool.into())
    }

    /// The keys that lead from the file's root to something in this server's entry.
    fn path<'a>(&'a self, inside: &[&'a str]) -> Vec<&'a str> {
        [&[self.map, &self.key], inside].concat()
    }

    fn edit_entry(&self, edits: impl FnOnce(&Value) -> Vec<Edit>) -> Result<(), Diagnostic> {
        edit(&self.file, |file| match file.get(&self.path(&[]))? {
            Some(entry) => Ok(edits(&entry)),
            None => Err(file::unusable(&self.file, &format!("`{}` is no longer in it", self.key))),
        })
    }
}

/// Refuses an entry that the next load would refuse.
fn validate(name: &ServerName, entry: &Value, mode: ReadMode) -> Result<(), Diagnostic> {
    let document = Document::from_value(entry);
    let (_, problems) =
        document.read(|reader, at| McpServer::read(reader, name.as_str(), &at, mode))?;
    match problems.first() {
        // Its place is in the entry alone, and would mislead.
        Some(first) => {
            Err(Diagnostic::error(first.code, &Pointer::ROOT, &first.message, &first.help))
        }
        None => Ok(()),
    }
}

/// An `mcp.json` that is locked and about to be edited.
struct OpenFile<'a> {
    path: &'a Path,
    config: Config,
}

impl OpenFile<'_> {
    fn get(&self, keys: &[&str]) -> Result<Option<Value>, Diagnostic> {
        self.config.get(&Selector::key(keys)).map_err(|error| file::unusable(self.path, &error))
    }

    /// Those of the two maps of servers that have a value at these keys.
    fn maps_with(&self, keys: &[&str]) -> Result<Vec<&'static str>, Diagnostic> {
        let mut maps = Vec::new();
        for map in MAPS {
            if self.get(&[&[map], keys].concat())?.is_some() {
                maps.push(map);
            }
        }
        Ok(maps)
    }
}

fn edit(
    path: &Path,
    edits: impl FnOnce(&OpenFile<'_>) -> Result<Vec<Edit>, Diagnostic>,
) -> Result<(), Diagnostic> {
    let unusable = |error| file::unusable(path, &error);
    file::update(path, |bytes| {
        let config = Config::parse(Format::Json, bytes.unwrap_or_default()).map_err(unusable)?;
        let file = OpenFile { path, config };
        let edits = edits(&file)?;
        file.config.apply(&edits, &mut Vec::new()).map_err(unusable)
    })
}
