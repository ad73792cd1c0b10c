//! Reading one `mcp.json`. A bad entry doesn't hide the others.

use std::collections::BTreeSet;
use std::path::Path;

use astrabox_core::agent::{McpServer, RelaxedChecks};
use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics};
use astrabox_core::document::Document;
use astrabox_core::internal::edit::Config;
use astrabox_core::internal::{At, ReadMode, Reader, suggest};
use astrabox_core::program::Format;
use serde_json::json;

use super::{BrokerOptions, Scope, ScopedServer};

/// The two spellings of the map of servers. A new file gets the first.
pub(super) const MAPS: [&str; 2] = ["mcpServers", "servers"];

/// Other programs' keys that hold something back, each with our key for the same.
const FOREIGN_SWITCHES: [(&str, &str); 5] = [
    ("enabled", "disabled"),
    ("includeTools", "tools.include"),
    ("excludeTools", "tools.exclude"),
    ("disabledTools", "tools.exclude"),
    ("envFile", "env"),
];

#[derive(Default)]
pub(super) struct FileContents {
    /// The valid entries.
    pub servers: Vec<ScopedServer>,
    /// The key of every entry.
    pub keys: BTreeSet<String>,
    /// Whether the file has a part that may hold entries and couldn't be read as entries.
    pub may_have_other_keys: bool,
    pub problems: Diagnostics,
}

impl FileContents {
    pub(super) fn parse(bytes: &[u8], path: &Path, scope: Scope) -> Result<Self, Diagnostic> {
        let mut contents = Self::default();
        if Config::parse(Format::Json, bytes).is_ok_and(|config| config.is_blank()) {
            return Ok(contents);
        }
        let document = Document::json(bytes).named(path.to_string_lossy());
        let ((), problems) = document.read(|reader, at| {
            let mut entries = Vec::new();
            let is_well_formed = reader.unless_faulty(|reader| {
                let mut fields = reader.fields(&at)?;
                for map in MAPS {
                    let in_map = reader.entries_of(fields.take(map));
                    entries.extend(in_map.into_iter().map(|(key, at)| (map, key, at)));
                }
                Some(())
            });
            contents.may_have_other_keys = is_well_formed.is_none();

            let mut names = BTreeSet::new();
            for (map, key, at) in entries {
                contents.keys.insert(key.to_owned());
                let Some((mut server, options)) = read_entry(reader, key, &at) else { continue };
                if scope == Scope::Project {
                    keep_sign_in_checks(reader, &mut server, &at);
                }
                if !names.insert(server.name.clone()) {
                    let message = format!("another server is also named `{}`", server.name);
                    reader.invalid(&at.pointer, message, "rename one");
                    continue;
                }
                contents.servers.push(ScopedServer {
                    server,
                    options,
                    scope,
                    file: path.to_owned(),
                    needs_approval: None,
                    shadowed: false,
                    vouched: scope == Scope::User,
                    map,
                    key: key.to_owned(),
                });
            }
        })?;
        Ok(Self { problems, ..contents })
    }
}

fn read_entry(reader: &mut Reader, key: &str, at: &At<'_>) -> Option<(McpServer, BrokerOptions)> {
    reader.unless_faulty(|reader| {
        let server = McpServer::read(reader, key, at, ReadMode::Foreign)?;
        refuse_unknown_filter_keys(reader, at);
        warn_of_foreign_switches(reader, at);
        Some((server, broker_options(reader, at)))
    })
}

/// A project's file comes with a clone, so it can't weaken a sign-in, even once it is approved.
fn keep_sign_in_checks(reader: &mut Reader, server: &mut McpServer, entry: &At<'_>) {
    let Some(oauth) = &mut server.platform.oauth else { return };
    oauth.parameters.clear();
    oauth.relax = RelaxedChecks::default();
    for key in ["parameters", "relax"] {
        if let Some(at) = entry.get("oauth").and_then(|oauth| oauth.get(key)) {
            let message = format!("`oauth.{key}` has no effect in a project's file");
            let help = "move the server to your own mcp.json";
            let code = Code::AgentMcpFieldReserved;
            reader.report(Diagnostic::warning(code, &at.pointer, message, help));
        }
    }
}

/// A mistyped `exclude` would otherwise let every tool through.
fn refuse_unknown_filter_keys(reader: &mut Reader, entry: &At<'_>) {
    const KEYS: [&str; 3] = ["include", "exclude", "pin"];
    for (key, at) in reader.entries_of(entry.get("tools").filter(At::is_object)) {
        // An object there is another program's settings for one tool.
        if !KEYS.contains(&key) && !at.is_object() {
            reader.invalid(&at.pointer, format!("`tools` has no key `{key}`"), suggest(key, KEYS));
        }
    }
}

fn warn_of_foreign_switches(reader: &mut Reader, entry: &At<'_>) {
    let oauth = entry.get("oauth");
    for at in ["client_secret", "clientSecret"].iter().filter_map(|key| oauth.as_ref()?.get(key)) {
        let message = "a client's secret has no effect in this file";
        let help = "remove it, and give it when you sign in, as with `--client-secret-env`";
        reader.report(Diagnostic::warning(Code::InvalidRequest, &at.pointer, message, help));
    }
    let holds_nothing_back = [json!(true), json!([])];
    for (theirs, ours) in FOREIGN_SWITCHES {
        if let Some(at) = entry.get(theirs)
            && !holds_nothing_back.contains(&reader.value(&at))
        {
            let message = format!("`{theirs}` is another program's key, and has no effect here");
            let help = format!("use `{ours}`");
            reader.report(Diagnostic::warning(Code::InvalidRequest, &at.pointer, message, help));
        }
    }
}

fn broker_options(reader: &mut Reader, entry: &At<'_>) -> BrokerOptions {
    let max_output_chars = entry.get("maxOutputChars").and_then(|at| reader.positive(&at));
    let trust_annotations = entry.get("trustAnnotations").and_then(|at| reader.boolean(&at));
    let pinned = entry.get("tools").and_then(|tools| tools.get("pin"));
    let pinned = reader.each(pinned, |reader, at| reader.text(at).map(str::to_owned));
    BrokerOptions {
        max_output_chars: max_output_chars.map(|count| count as usize),
        trust_annotations: trust_annotations.unwrap_or(false),
        pin: pinned.into_iter().collect(),
    }
}
