//! Claude Code.

mod obstacles;
mod parts;
mod plugins;

use std::collections::BTreeSet;

use serde_json::Value;

use super::{ALL_PARTS, as_tool_name, below, marketplace, set_if_some};
use crate::agent::{
    Command, Hook, McpServer, ModelApi, PartKind, Plugin, PluginFormat, PluginName, SkillName,
    Slot, Subagent, Template, Variable,
};
use crate::diagnostic::Invalid;
use crate::files::{Digest, RelPath};
use crate::format::Format;
use crate::program::{
    AgentProgram, ConfigFile, Declaration, Directory, Draft, Field, Layout, ModelRules, ModelSetup,
    NameRules, Place, PluginRules, Root, SkillRules, SkillShell, Spelling,
};

pub(super) struct ClaudeCode;

static DECLARATION: Declaration = Declaration {
    command: &["claude"],
    tested_version: Some("2.1.358"),
    fields: &[Field::Timeout, Field::Exclude, Field::AutoApprove],
    names: NameRules {
        reserved: &["workspace", "computer-use", "claude-in-chrome", "ide"],
        ..NameRules::USUAL
    },
    skills: SkillRules {
        named_by_frontmatter: false,
        reserved: &["synced"],
        // With a context of 200,000 tokens. It grows with the model's.
        budget: Some(8000),
        approves_tools: true,
        runs_hooks: true,
        shell: SkillShell::IfAllowed,
        ..SkillRules::at(Directory::InRoot("skills"))
    },
    parts: ALL_PARTS,
    hook_events: None,
    models: ModelRules { apis: &[ModelApi::Anthropic], provider_hosts: &["api.anthropic.com"] },
    plugins: PluginRules {
        format: Some(PluginFormat::Claude),
        keeps_own_files: true,
        loads: PLUGIN_PARTS,
        prefixes: PLUGIN_PARTS,
        sets_variables: true,
        searches_for_skills: false,
        data: Directory::InRoot("plugins/data"),
    },
    ..Declaration::new(
        "claude-code",
        "Claude Code",
        Root { default: ".claude", variable: "CLAUDE_CONFIG_DIR" },
    )
};

const PLUGIN_PARTS: &[PartKind] =
    &[PartKind::Server, PartKind::Skill, PartKind::Subagent, PartKind::Command, PartKind::Hook];

const ALLOW: [&str; 2] = ["permissions", "allow"];
/// How long the first request may wait for servers. It goes on as soon as all are up.
const WAIT: [&str; 2] = ["env", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS"];
const ONBOARDED: [&str; 1] = ["hasCompletedOnboarding"];
const APPROVED_KEYS: [&str; 2] = ["customApiKeyResponses", "approved"];

fn servers(layout: &Layout) -> ConfigFile {
    let path = if layout.is_moved() {
        layout.in_root(".claude.json")
    } else {
        layout.in_home(".claude.json")
    };
    ConfigFile::new(Format::Json, path)
        .unless_there_is(layout.in_root(".config.json"))
        .large_but_for(&[
            &["mcpServers"],
            &ONBOARDED,
            &[APPROVED_KEYS[0]],
            &["env"],
            &["projects", "*", "mcpServers"],
            &["projects", "*", "disabledMcpServers"],
        ])
        .strict()
        .locked_by_directory()
}

fn settings(layout: &Layout) -> ConfigFile {
    ConfigFile::new(Format::Json, layout.in_root("settings.json")).strict().locked_by_directory()
}

impl AgentProgram for ClaudeCode {
    fn declaration(&self) -> &Declaration {
        &DECLARATION
    }

    fn places(&self, layout: &Layout) -> Vec<Place> {
        let settings = settings(layout);
        vec![
            servers(layout).place(&["mcpServers"]),
            servers(layout).place(&ONBOARDED),
            servers(layout).place(&APPROVED_KEYS),
            settings.place(&ALLOW),
            settings.place(&["permissions", "deny"]),
            settings.place(&["env"]),
            settings.place(&marketplace::KEY),
            settings.place(&["enabledPlugins"]),
            marketplace::file(layout).place(&["plugins"]),
            Place::Inside(layout.in_root(marketplace::PLUGINS)),
            Place::Inside(layout.in_root("rules")),
            Place::Inside(layout.in_root("agents")),
            Place::Inside(layout.in_root("commands")),
        ]
    }

    fn start(&self, draft: &mut Draft<'_>) {
        draft.check_homes_with(obstacles::find);
        if let Some(key) = draft.env().get("ANTHROPIC_API_KEY") {
            approve_key(key, draft);
        }
    }

    fn trust(&self, _: &str, draft: &mut Draft<'_>) {
        // The other way is a key under `projects` in `.claude.json`, which can be many megabytes.
        draft.variable("CLAUDE_CODE_SANDBOXED", "1");
        // Its first-run screens come before that question, and end it if a sign-in host is refused.
        draft.setting(&servers(draft.layout()), &ONBOARDED, true);
    }

    fn server(&self, server: &McpServer, draft: &mut Draft<'_>) {
        let name = server.name.as_str();
        let entry = entry(server, name, draft);
        draft.key(&servers(draft.layout()), &["mcpServers", name], entry);
    }

    /// Reading a Skill's other files needs approval, since they are outside the project.
    fn allow_skills(&self, _: &[SkillName], draft: &mut Draft<'_>) {
        allow_reading(&draft.layout().in_root("skills"), draft);
    }

    fn model(&self, ModelSetup { name, endpoint, key }: &ModelSetup, draft: &mut Draft<'_>) {
        if let Some(name) = name {
            draft.variable("ANTHROPIC_MODEL", name);
        }
        if let Some(endpoint) = endpoint {
            draft.variable("ANTHROPIC_BASE_URL", endpoint.root());
        }
        if let Some(key) = key {
            draft.variable("ANTHROPIC_API_KEY", key);
            approve_key(key, draft);
        }
    }

    fn instructions(&self, text: &str, draft: &mut Draft<'_>) {
        let name = format!("{}.md", draft.label(PartKind::Instructions));
        draft.file(below(&draft.layout().in_root("rules"), &name), parts::rule_file(text));
    }

    fn subagent(&self, subagent: &Subagent, draft: &mut Draft<'_>) {
        let path = below(&draft.layout().in_root("agents"), &format!("{}.md", subagent.name));
        let file = parts::subagent_file(subagent, draft);
        draft.file(path, file);
    }

    fn command(&self, command: &Command, draft: &mut Draft<'_>) {
        let folder = draft.layout().in_root("commands");
        let name = format!("{}.md", command.name);
        draft.file(below(&folder, &name), parts::command_file(command));
        draft.conflicts_with_path(below(&folder, &name.replace(':', "/")));
    }

    fn hooks(&self, hooks: &[&Hook], draft: &mut Draft<'_>) {
        let directory = below(&draft.layout().in_root("skills"), parts::HOOKS_PLUGIN);
        draft.directory(directory, parts::hooks_plugin(hooks));
    }

    fn plugin_directory(&self, name: &PluginName, layout: &Layout) -> RelPath {
        layout.in_root(marketplace::PLUGINS).join(&name.into())
    }

    fn plugin(&self, plugin: &Plugin, draft: &mut Draft<'_>) {
        let layout = draft.layout();
        let name = &plugin.name;
        let files = plugins::files(plugin, draft);
        draft.directory(self.plugin_directory(name, layout), files);
        marketplace::enable(name, &settings(layout), draft);
        allow_reading(&layout.in_root(marketplace::PLUGINS), draft);
    }
}

/// A server's entry. `name` is what its tools' names hold.
fn entry(server: &McpServer, name: &str, draft: &mut Draft<'_>) -> Value {
    let McpServer {
        name: _,
        origin: _,
        transport: _,
        timeout_ms,
        connect_timeout_ms: _,
        tools,
        approval,
        platform: _,
    } = server;
    let settings = settings(draft.layout());
    let mut entry = draft.typed_shape(server, spell);
    set_if_some(&mut entry, "timeout", *timeout_ms);
    let rule = |tool: &str| as_tool_name(&format!("mcp__{name}__{tool}"));
    deny(&tools.exclude.iter().map(|tool| rule(tool)).collect(), &mut entry, draft);

    let mut allowed: BTreeSet<String> = approval.tools().map(rule).collect();
    if approval.is_all() {
        allowed.insert(rule("") + "*");
    } else {
        draft.notice(
            "Claude Code asks before it calls an MCP tool: give the server `autoApprove`, or grant \
             `mcp__SERVER` with `--allowedTools`",
        );
    }
    if !approval.is_none() && rule("").matches("__").count() > 2 {
        let at = server.origin.field(&["autoApprove"]);
        draft.refuse(&at, "can't tell this server's name from its tools'", "use no `__` in it");
    }
    for rule in allowed {
        draft.element(&settings, &ALLOW, "", rule);
    }
    draft.setting(&settings, &WAIT, "30000");
    entry
}

/// A file behind a link must be allowed both where it seems to be and where it is.
fn allow_reading(directory: &RelPath, draft: &mut Draft<'_>) {
    let layout = draft.layout();
    draft.shared_element(&settings(layout), &ALLOW, format!("Read(~/{directory}/**)"));
    if let Some(store) = layout.store() {
        draft.shared_element(
            &settings(layout),
            &ALLOW,
            format!("Read(/{}/**)", store.mount_point()),
        );
    }
}

/// On a terminal Claude Code asks whether to use a key from its environment, and advises against
/// it. It remembers the answer by the key's last 20 characters.
fn approve_key(key: &str, draft: &mut Draft<'_>) {
    let end = &key[key.ceil_char_boundary(key.len().saturating_sub(20))..];
    draft.element(&servers(draft.layout()), &APPROVED_KEYS, "", end);
}

/// Denies tools, and ties their server to those rules.
///
/// One wrong value makes Claude Code drop all of `settings.json`, and run on. So the server's
/// command or URL starts with a variable that only that file defines, as nothing. Without it, the
/// value starts with `/dev/null/` and can't be used. The variable's name changes with the rules, so
/// that a new server is never started under old ones.
fn deny(rules: &BTreeSet<String>, entry: &mut Value, draft: &mut Draft<'_>) {
    if rules.is_empty() {
        return;
    }
    let settings = settings(draft.layout());
    for rule in rules {
        draft.element(&settings, &["permissions", "deny"], "", rule.as_str());
    }
    let variable = format!("ASTRABOX_FILTER_{:.12}", Digest::of_parts(rules).to_string());
    draft.key(&settings, &["env", &variable], "");
    for key in ["command", "url"] {
        if let Some(Value::String(text)) = entry.get_mut(key) {
            text.insert_str(0, &format!("${{{variable}:-/dev/null/}}"));
        }
    }
}

/// Only `${` starts a reference, and nothing escapes it. Headers are expanded twice.
fn spell(slot: Slot<'_>, value: &Template) -> Spelling {
    /// Claude Code doesn't put these in a header.
    const WITHHELD: [&str; 3] = ["ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "NPM_TOKEN"];
    let is_header = matches!(slot, Slot::Header(_));
    let escaped = if is_header {
        "${ASTRABOX_UNSET:-$}{ASTRABOX_UNSET:-$}{"
    } else {
        "${ASTRABOX_UNSET:-$}{"
    };
    let spell_variable = |variable: &Variable| {
        if is_header && WITHHELD.contains(&variable.name.as_str()) {
            let message = format!("sends `{}` in no header", variable.name);
            return Err(Invalid::new(message, "use another variable, or a secret"));
        }
        Ok(variable.to_string())
    };
    value.spell(|text| Ok(text.replace("${", escaped)), spell_variable)
}
