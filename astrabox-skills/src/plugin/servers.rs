//! A plugin's MCP servers, wherever and however it declares them.

use astrabox_core::agent::{
    McpServer, Origin, OriginKind, Plugin, PluginExtra, PluginFormat, PluginServer, Template,
    UrlTemplate,
};
use astrabox_core::document::Document;
use astrabox_core::internal::ReadMode;
use astrabox_core::limits;
use serde_json::{Map, Value};

use super::{Reading, parse_object};
use crate::budget::Cost;
use crate::failure::Failure;

impl Reading<'_> {
    /// The servers leave the manifest and the usual files, as each program gets them written anew.
    pub(super) fn read_servers(&mut self) -> Result<(), Failure> {
        for (name, entry) in self.server_entries()? {
            for option in self.options.left_empty_in(&entry.to_string()) {
                self.repairs.push(format!(
                    "left the option `{option}` of the server {name} empty, as the package's \
                     `config` doesn't give it"
                ));
            }
            let read = self.read_server(&name, entry);
            let Some(Some(server)) = self.or_report(&format!("server {name}"), read)? else {
                continue;
            };
            if server.server.secrets().next().is_some() {
                let help = "fetched content takes no secret; define the server in the Agent's `mcp_servers`";
                return Err(Failure::content(
                    format!("the server `{name}` refers to a secret"),
                    help,
                ));
            }
            if server.native.contains_key("headersHelper") {
                self.plugin
                    .extras
                    .push(PluginExtra::native(format!("`headersHelper` of the server {name}")));
            }
            self.plugin.servers.push(server);
        }
        let read_files = self.server_files();
        self.plugin.manifest.remove("mcpServers");
        for path in [".mcp.json", ".github/mcp.json", "mcp.json"] {
            // Beside a list that is read, it is the same one for another program.
            let is_unread = self.plugin.files.get(path).is_some()
                && self.plugin.servers.is_empty()
                && !read_files.iter().any(|read| read == path);
            if is_unread {
                let why = "the plugin's format has its servers elsewhere";
                self.plugin.extras.push(PluginExtra::faulty(format!("`{path}`"), why));
            }
            self.plugin.files.remove(path);
        }
        Ok(())
    }

    /// Each server's entry by name.
    fn server_entries(&mut self) -> Result<Map<String, Value>, Failure> {
        let mut maps = Vec::new();
        for path in self.server_files() {
            let Some(file) = self.plugin.files.get(&path) else { continue };
            if path.ends_with(".mcpb") || path.ends_with(".dxt") {
                self.plugin
                    .extras
                    .push(PluginExtra::faulty(path, "it is a bundle, whose hosts can't be known"));
                continue;
            }
            maps.push(parse_object(&path, &file.read()?)?);
        }
        maps.extend(self.values("mcpServers").iter().filter_map(Value::as_object).cloned());
        let mut servers = Map::new();
        for map in maps {
            let wrapped =
                ["mcpServers", "mcp_servers"].iter().find_map(|key| map.get(*key)?.as_object());
            let entries = wrapped.cloned().unwrap_or(map);
            servers.extend(entries.into_iter().filter(|(_, entry)| entry.is_object()));
        }
        if servers.len() > limits::SERVERS {
            let message = format!("a plugin has more than {} servers", limits::SERVERS);
            return Err(Failure::limit(message));
        }
        Ok(servers)
    }

    /// The files that may list servers: the format's usual ones, and those that the manifest names.
    fn server_files(&self) -> Vec<String> {
        let usual: &[&str] = match self.plugin.format {
            PluginFormat::AgentPlugins => &["mcp.json"],
            PluginFormat::Gemini => &[],
            // Codex's manifest replaces the default, where Claude Code's adds to it.
            PluginFormat::Codex if self.plugin.manifest.contains_key("mcpServers") => &[],
            PluginFormat::Cursor => &[".mcp.json", "mcp.json"],
            PluginFormat::Copilot => &[".mcp.json", ".github/mcp.json"],
            _ => &[".mcp.json"],
        };
        let named = self.paths("mcpServers").into_iter().map(|path| path.to_string());
        usual.iter().map(ToString::to_string).chain(named).collect()
    }

    /// `None` for a server that is switched off.
    fn read_server(&self, name: &str, mut entry: Value) -> Result<Option<PluginServer>, Failure> {
        self.fill_in(&mut entry)?;
        self.anchor_paths(&mut entry);
        if let Some(Value::String(url)) = entry.get_mut("url") {
            self.fill_host(url)?;
        }
        // As Claude Code spells it in its tools' names, which the plugin's hooks match.
        let name = &name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
        let read = Document::from_value(&entry).read(|reader, at| {
            reader.unless_faulty(|reader| McpServer::read(reader, name, &at, ReadMode::Plugin))
        });
        let (server, problems) = read.unwrap_or_else(|problem| (None, problem.into()));
        let Some(mut server) = server else {
            let why = problems.first().map(|problem| match problem.path.to_string().as_str() {
                "" => problem.message.clone(),
                field => format!("at {field}, {}", problem.message),
            });
            return Err(Failure::content(why.unwrap_or_default(), "correct it"));
        };
        server.transport.fill_own_variables().map_err(Failure::Content)?;
        server.origin = Origin::new(OriginKind::Plugin, self.plugin.origin.clone());
        let native = if let Value::Object(native) = entry { native } else { Map::new() };
        Ok((!server.platform.disabled).then(|| PluginServer::new(server, native)))
    }

    /// Gives every text in a value its options, and the usual names of the directories.
    fn fill_in(&self, value: &mut Value) -> Result<(), Failure> {
        match value {
            Value::String(text) => {
                let text_with_root = self
                    .with_usual_variables(text)
                    .replace("${PLUGIN_ROOT}", "${CLAUDE_PLUGIN_ROOT}");
                *text = self.options.fill_server_value(&text_with_root)?;
                self.fetched.budget.spend(Cost::RewrittenBytes, text.len() as u64)
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill_in(item)),
            Value::Object(members) => {
                members.values_mut().try_for_each(|member| self.fill_in(member))
            }
            _ => Ok(()),
        }
    }

    /// A host must be known before the sandbox runs. So a URL whose host holds a variable takes
    /// that from the Agent's `env`, or else its default.
    fn fill_host(&self, url: &mut String) -> Result<(), Failure> {
        let env = &self.fetched.request().env;
        let lookup = |name: &str| Some(env.get(name)?.as_literal()?.to_owned());
        let needs = |name: &str| {
            Failure::content(format!("its host needs `{name}` in the Agent's `env`"), "give it")
        };
        while url.parse::<UrlTemplate>().is_err() {
            let Ok(template) = url.parse::<Template>() else { break };
            let Some(variable) = template.variables().next() else { break };
            let Some(value) = variable.value(&lookup).filter(|value| !value.contains('$')) else {
                return Err(needs(&variable.name));
            };
            self.fetched.budget.spend(Cost::RewrittenBytes, (url.len() + value.len()) as u64)?;
            let Some((before, rest)) = url.split_once("${") else { break };
            let Some((_, after)) = rest.split_once('}') else { break };
            let is_whole_host =
                before.ends_with("://") && (after.is_empty() || after.starts_with('/'));
            if is_whole_host && lookup(&variable.name).is_none() && is_placeholder(&value) {
                return Err(needs(&variable.name));
            }
            *url = format!("{before}{value}{after}");
        }
        Ok(())
    }

    /// Says outright what a format means by a relative path, and by no `cwd`.
    fn anchor_paths(&self, entry: &mut Value) {
        if entry.get("command").is_none() {
            return;
        }
        let format = self.plugin.format;
        let root = format!("${{{}}}", Plugin::ROOT_VARIABLE);
        let starts_in_plugin = matches!(format, PluginFormat::AgentPlugins | PluginFormat::Copilot);
        match entry.get("cwd").and_then(Value::as_str) {
            None if starts_in_plugin => entry["cwd"] = root.as_str().into(),
            Some(cwd)
                if !cwd.starts_with(['/', '$', '~'])
                    && (starts_in_plugin || format == PluginFormat::Codex) =>
            {
                entry["cwd"] = format!("{root}/{cwd}").into();
            }
            _ => {}
        }
        let anchor = |word: &mut Value| {
            if let Some(path) = word.as_str().and_then(|word| self.own_file(word)) {
                *word = format!("{root}/{path}").into();
            }
        };
        anchor(&mut entry["command"]);
        if entry.get("cwd").is_none() {
            entry
                .get_mut("args")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
                .for_each(anchor);
        }
    }
}

/// Whether a host's default only says that there is none yet, as `not-setup` does.
fn is_placeholder(host: &str) -> bool {
    !host.contains(['.', ':']) && host != "localhost"
}
