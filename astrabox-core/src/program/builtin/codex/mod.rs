//! Codex.

mod obstacles;

use serde_json::{Map, Value, json};

use super::{excluded, put};
use crate::agent::{
    McpServer, PackageKind, Part, Plugin, PluginName, PluginServer, Slot, Stdio, Template,
    Transport, TransportKind, Variable,
};
use crate::files::{File, RelPath};
use crate::format::Format;
use crate::program::{
    AgentProgram, ConfigFile, Declaration, Directory, Draft, Field, Layout, NameRules, Place, Root,
    SkillRules, seconds,
};

pub(super) struct Codex;

static DECLARATION: Declaration = Declaration {
    tested_version: Some("0.177.4"),
    transports: &[TransportKind::Stdio, TransportKind::Http],
    fields: Field::ALL,
    names: NameRules {
        confused: "-_.",
        reserved: &["codex_apps", "codex_tui"],
        shortens: true,
        ..NameRules::USUAL
    },
    skills: SkillRules {
        also_reads: &[Directory::InRoot("skills")],
        ..SkillRules::at(Directory::InHome(".agents/skills"))
    },
    package_kinds: &[PackageKind::CodexPlugin],
    ..Declaration::new("codex", "Codex", Root { default: ".codex", variable: "CODEX_HOME" })
};

/// At 0, the first request waits out each server's own start-up timeout.
const WAIT: [&str; 1] = ["mcp_optional_startup_grace_ms"];
/// Codex loads a plugin from its cache alone. Were the marketplace also registered, Codex would
/// replace these directories with copies of its own.
const PLUGINS: &str = "plugins/cache/astrabox";

fn config(layout: &Layout) -> ConfigFile {
    ConfigFile::new(Format::Toml, layout.in_root("config.toml"))
}

impl AgentProgram for Codex {
    fn declaration(&self) -> &Declaration {
        &DECLARATION
    }

    fn places(&self, layout: &Layout) -> Vec<Place> {
        let config = config(layout);
        vec![
            config.place(&["mcp_servers"]),
            config.place(&["plugins"]),
            config.place(&WAIT),
            Place::Inside(layout.in_root(PLUGINS)),
        ]
    }

    fn start(&self, draft: &mut Draft<'_>) {
        draft.check_homes_with(obstacles::find);
        // Codex doesn't start if `CODEX_HOME` names no directory.
        if draft.layout().is_moved() {
            draft.setting(&config(draft.layout()), &WAIT, 0);
        }
    }

    fn server(&self, server: &McpServer, draft: &mut Draft<'_>) {
        let entry = entry(server, draft);
        draft.key(&config(draft.layout()), &["mcp_servers", server.name.as_str()], entry);
        expect_servers(draft);
    }

    fn plugin(&self, plugin: &Plugin, draft: &mut Draft<'_>) {
        let (layout, name) = (draft.layout(), &plugin.name);
        let mut servers = Map::new();
        for PluginServer { server, native } in &plugin.servers {
            let wrapped = through_shell(server, name, layout);
            let written = draft.plugin_server(plugin, server, |draft| {
                entry(wrapped.as_ref().unwrap_or(server), draft)
            });
            if let Some(Value::Object(mut entry)) = written {
                for (key, value) in native {
                    match (entry.entry(key).or_insert(Value::Null), value) {
                        (Value::Array(ours), Value::Array(theirs)) => {
                            ours.extend(theirs.iter().cloned())
                        }
                        (ours, theirs) => *ours = theirs.clone(),
                    }
                }
                servers.insert(server.name.to_string(), entry.into());
                expect_servers(draft);
            }
        }
        let mut files = plugin.files.clone();
        if !servers.is_empty() {
            files.insert(
                RelPath::trusted(".mcp.json"),
                File::json(&json!({ "mcpServers": servers })),
            );
        }
        if files.get("hooks/hooks.json").is_some() {
            draft.notice("Codex runs a plugin's hooks only once they are trusted, or with `--dangerously-bypass-hook-trust`");
        }
        draft.directory(
            layout.in_root(PLUGINS).join(&name.into()),
            files.inside(&RelPath::trusted("local")),
        );
        draft.key(
            &config(layout),
            &["plugins", &format!("{name}@astrabox")],
            json!({ "enabled": true }),
        );
    }
}

fn expect_servers(draft: &mut Draft<'_>) {
    draft.setting(&config(draft.layout()), &WAIT, 0);
    draft.notice("Codex asks before it calls an MCP tool: grant it with `-c mcp_servers.SERVER.default_tools_approval_mode=approve`");
}

/// Codex expands nothing. It has keys that pass on a whole variable, and no other way to use one.
fn entry(server: &McpServer, draft: &mut Draft<'_>) -> Value {
    let McpServer {
        name: _,
        origin: _,
        transport: _,
        timeout_ms,
        connect_timeout_ms,
        tools,
        platform: _,
    } = server;
    let (mut passed, mut headers, mut bearer) = (Vec::new(), Map::new(), None);
    let mut entry = draft.shape(server, |slot, value| {
        use Part::{Text, Variable as Var};
        match (slot, value.parts()) {
            (Slot::Env(key), [Var(Variable { name, default: None })]) if key == name => passed.push(name.clone()),
            (Slot::Header(key), [Var(Variable { name, default })]) if default.as_deref().is_none_or(str::is_empty) => {
                headers.insert(key.to_owned(), name.as_str().into());
            }
            (Slot::Header(key), [Text(scheme), Var(Variable { name, default: None })])
                if key.eq_ignore_ascii_case("authorization") && scheme.eq_ignore_ascii_case("bearer ") =>
            {
                bearer = Some(name.clone());
            }
            _ => {
                let help = "it takes a variable only as `\"NAME\": \"${NAME}\"` in `env`, as a whole header, or as `Bearer ${NAME}`";
                return value.spell_plain(help);
            }
        }
        Ok(Value::Null)
    });
    let literal_headers = entry.as_object_mut().and_then(|entry| entry.remove("headers"));
    put(&mut entry, "http_headers", literal_headers);
    put(&mut entry, "env_http_headers", Some(headers).filter(|all| !all.is_empty()));
    put(&mut entry, "bearer_token_env_var", bearer);
    put(&mut entry, "env_vars", Some(passed).filter(|all| !all.is_empty()));
    put(&mut entry, "tool_timeout_sec", timeout_ms.map(seconds));
    put(&mut entry, "startup_timeout_sec", connect_timeout_ms.map(seconds));
    put(&mut entry, "enabled_tools", tools.only());
    put(&mut entry, "disabled_tools", excluded(tools));
    entry
}

/// A plugin's command that uses variables, as a shell script that expands them.
///
/// Codex tells a server nothing of its plugin's directory. The script finds it from `HOME`, so the
/// home can be mounted anywhere, and the server still runs in the project's directory.
fn through_shell(server: &McpServer, plugin: &PluginName, layout: &Layout) -> Option<McpServer> {
    const ROOT: [&str; 3] = ["PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT"];
    const DATA: [&str; 2] = ["PLUGIN_DATA", "CLAUDE_PLUGIN_DATA"];
    let Transport::Stdio(Stdio { command, args, env, cwd }) = &server.transport else {
        return None;
    };
    let values = server.transport.values();
    let used: Vec<&Variable> = values.iter().flat_map(|(_, value)| value.variables()).collect();
    used.first()?;
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "'\\''"));
    let word = |value: &Template| {
        let parts = value.parts().iter().map(|part| match part {
            Part::Text(text) => quoted(text),
            Part::Secret(name) => name.placeholder(),
            Part::Variable(Variable { name, default: None }) => format!("\"${{{name}}}\""),
            Part::Variable(Variable { name, default: Some(default) }) => {
                format!("\"${{{name}:-{}}}\"", default.replace('"', "\\\"").replace('`', "\\`"))
            }
        });
        Some(parts.collect::<String>())
            .filter(|word| !word.is_empty())
            .unwrap_or_else(|| quoted(""))
    };
    let (root, data) = (
        format!("{}/{plugin}/local", layout.in_root(PLUGINS)),
        format!("{}/{plugin}-astrabox", layout.in_root("plugins/data")),
    );
    let places = ROOT.map(|name| (name, &root)).into_iter().chain(DATA.map(|name| (name, &data)));
    let mut script: Vec<String> =
        places.map(|(name, path)| format!("export {name}=\"$HOME\"/{}", quoted(path))).collect();
    script.push("mkdir -p \"$PLUGIN_DATA\"".to_owned());
    script.extend(
        cwd.iter().filter(|cwd| cwd.as_literal().is_none()).map(|cwd| format!("cd {}", word(cwd))),
    );
    script.push(format!(
        "set -- {}",
        [command].into_iter().chain(args).map(word).collect::<Vec<_>>().join(" ")
    ));
    let own =
        env.iter().map(|(name, value)| format!(" {name}={}", word(value))).collect::<String>();
    script.extend((!own.is_empty()).then(|| format!("export{own}")));
    script.push("exec \"$@\"".to_owned());
    let passed = used
        .iter()
        .filter(|each| !ROOT.contains(&each.name.as_str()) && !DATA.contains(&each.name.as_str()));
    let pass = |name: &String| {
        Template::from_iter([Part::Variable(Variable { name: name.clone(), default: None })])
    };
    let stdio = Stdio {
        command: Template::literal("/bin/sh"),
        args: vec![Template::literal("-c"), Template::literal(script.join(" && "))],
        env: passed.map(|each| (each.name.clone(), pass(&each.name))).collect(),
        cwd: cwd.clone().filter(|cwd| cwd.as_literal().is_some()),
    };
    Some(McpServer { transport: Transport::Stdio(stdio), ..server.clone() })
}
