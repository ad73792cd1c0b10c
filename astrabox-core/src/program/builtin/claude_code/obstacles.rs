//! What in a user's files keeps Claude Code from loading what we write.

use serde_json::Value;

use super::parts::HOOKS_PLUGIN;
use super::{servers, settings};
use crate::agent::{McpServer, Transport};
use crate::program::builtin::{as_tool_name, marketplace};
use crate::program::{Inspection, Setting, UserConfig, wildcard_matches};

pub(super) fn find(home: &mut Inspection<'_>) {
    home.knows_subagents_by_name_in(&home.layout.in_root("agents"));
    if !home.servers.is_empty() || !home.plugins.is_empty() {
        in_state_file(home);
    }
    let project = home.files.json(home.layout.in_home(".mcp.json"));
    let project_servers = project.at(&["mcpServers"]);
    home.for_one_project(|home| home.replaces_servers(&project_servers));

    let settings = home.files.config(&settings(home.layout));
    if let Some(mistake) = wrongly_typed(&settings) {
        voids_settings(home, &mistake);
        return;
    }
    in_environment(home, &settings.at(&["env"]));
    in_server_lists(home, &settings);
    in_deny_rules(home, &settings.at(&["permissions", "deny"]));
    let overrides = settings.at(&["skillOverrides"]);
    let is_hidden =
        |name: &str| matches!(overrides.get(name).text(), "off" | "user-invocable-only");
    home.stops_skills(&overrides, is_hidden);
    for_hooks(home, &settings);
    if !home.plugins.is_empty() {
        for_plugins(home, &settings);
    }
}

/// Plugins are switched on in `settings.json`, and a server with a filter is tied to it.
fn voids_settings(home: &mut Inspection<'_>, cause: &Setting<'_>) {
    home.stops_servers(cause, |server| !server.tools.is_open());
    home.stops_plugins(cause, |_| true);
}

/// A value for which Claude Code drops the whole file. It knows more keys than these, and a filter
/// holds whichever it is: this only finds the cause to report.
fn wrongly_typed(settings: &UserConfig) -> Option<Setting<'_>> {
    type Fits = fn(&Value) -> bool;
    const KEYS: [(Fits, &str); 9] = [
        (Value::is_number, "cleanupPeriodDays"),
        (
            Value::is_string,
            "agent apiKeyHelper autoUpdatesChannel awsAuthRefresh awsCredentialExport language \
             model otelHeadersHelper outputStyle plansDirectory",
        ),
        (
            Value::is_boolean,
            "alwaysThinkingEnabled autoMemoryEnabled disableAllHooks fastMode includeCoAuthoredBy \
             includeGitInstructions prefersReducedMotion respectGitignore sandbox.enabled \
             showTurnDuration spinnerTipsEnabled verbose",
        ),
        (
            |value| value.is_boolean() || value.is_null(),
            "enableAllProjectMcpServers skipDangerousModePermissionPrompt skipWebFetchPreflight",
        ),
        (
            Value::is_array,
            "availableModels companyAnnouncements permissions.additionalDirectories \
             permissions.allow permissions.ask permissions.deny",
        ),
        (
            Value::is_object,
            "enabledPlugins fileSuggestion permissions pluginConfigs sandbox skillOverrides \
             spinnerVerbs statusLine worktree",
        ),
        (
            |value| value.as_str().is_some_and(|mode| MODES.contains(&mode)),
            "permissions.defaultMode",
        ),
        (|value| all_members(value, |on| on.is_boolean() || on.is_array()), "enabledPlugins"),
        (|value| all_members(value, Value::is_string), "skillOverrides"),
    ];
    const MODES: [&str; 7] =
        ["acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"];

    let present = |key: &str| {
        key.split('.')
            .try_fold(settings.root(), |above, key| above.has(key).then(|| above.get(key)))
    };
    KEYS.iter().find_map(|(fits, keys)| {
        keys.split(' ').filter_map(present).find(|setting| !fits(setting.value))
    })
}

fn all_members(object: &Value, fits: fn(&Value) -> bool) -> bool {
    object.as_object().is_some_and(|members| members.values().all(fits))
}

/// `.claude.json`, in which Claude Code keeps each project's history too.
fn in_state_file(home: &mut Inspection<'_>) {
    let state = home.files.config(&servers(home.layout));
    if let Some(variable) = moves_settings(home, &state.at(&["env"])) {
        voids_settings(home, &variable);
    }
    home.for_one_project(|home| {
        for (_, project) in state.at(&["projects"]).members() {
            let disabled = project.get("disabledMcpServers");
            stops_named_servers(home, &disabled, |name, _| disabled.lists(name));
            home.replaces_servers(&project.get("mcpServers"));
        }
    });
}

/// A variable that has Claude Code take its settings from another file.
fn moves_settings<'a>(home: &Inspection<'_>, variables: &Setting<'a>) -> Option<Setting<'a>> {
    let directory = variables.get("CLAUDE_CONFIG_DIR");
    let cowork = variables.get("CLAUDE_CODE_USE_COWORK_PLUGINS");
    if home.points_elsewhere(&directory, &home.layout.in_root("")) {
        Some(directory)
    } else {
        cowork.is_switched_on().then_some(cowork)
    }
}

fn in_environment(home: &mut Inspection<'_>, variables: &Setting<'_>) {
    // It takes the variables from this file, and then the deny rules from the other.
    if let Some(variable) = moves_settings(home, variables) {
        home.lifts_filters(&variable, |_| true);
        home.stops_plugins(&variable, |_| true);
    }
    for (name, variable) in variables.members() {
        match name {
            "CLAUDE_CONFIG_DIR" if home.points_elsewhere(&variable, &home.layout.in_root("")) => {
                home.stops_all_skills(&variable);
                home.stops_all_hooks(&variable);
            }
            _ if !variable.is_switched_on() => {}
            "CLAUDE_CODE_SIMPLE" | "CLAUDE_CODE_SAFE_MODE" => home.stops_everything(&variable),
            "CLAUDE_CODE_DISABLE_ATTACHMENTS" => home.stops_all_skills(&variable),
            "CLAUDE_CODE_SKIP_PLUGIN_MCP_SERVERS" | "CLAUDE_CODE_SKIP_PLUGIN_LOCAL_MCP_SERVERS" => {
                home.stops_plugins(&variable, |plugin| !plugin.servers.is_empty());
            }
            _ => {}
        }
    }
}

/// Stops servers of the Agent's and of its plugins', by the names that Claude Code gives them.
fn stops_named_servers(
    home: &mut Inspection<'_>,
    cause: &Setting<'_>,
    which: impl Fn(&str, &McpServer) -> bool,
) {
    home.stops_servers(cause, |server| which(server.name.as_str(), server));
    home.stops_plugins(cause, |plugin| {
        let name = |server: &McpServer| format!("plugin:{}:{}", plugin.name, server.name);
        plugin.servers.iter().any(|server| which(&name(server), server))
    });
}

fn in_server_lists(home: &mut Inspection<'_>, settings: &UserConfig) {
    let denied = settings.at(&["deniedMcpServers"]);
    stops_named_servers(home, &denied, |name, server| {
        denied
            .items()
            .any(|entry| entry.get("serverName").text() == name || describes(&entry, server))
    });

    let allowed = settings.at(&["allowedMcpServers"]);
    if allowed.value.is_array() {
        stops_named_servers(home, &allowed, |name, server| {
            // Once the list describes any server of this kind, a name is not enough.
            let kind =
                if server.transport.remote().is_some() { "serverUrl" } else { "serverCommand" };
            if allowed.items().any(|entry| entry.has(kind)) {
                !allowed.items().any(|entry| describes(&entry, server))
            } else {
                !allowed.items().any(|entry| entry.get("serverName").text() == name)
            }
        });
    }
}

/// Whether an entry of either list of servers gives this one's command line or URL.
fn describes(entry: &Setting<'_>, server: &McpServer) -> bool {
    match &server.transport {
        Transport::Stdio(stdio) => {
            let words = [&stdio.command].into_iter().chain(&stdio.args).map(|word| word.unmarked());
            words.eq(entry.get("serverCommand").texts())
        }
        Transport::Http(remote) | Transport::Sse(remote) => {
            wildcard_matches(entry.get("serverUrl").text(), &remote.url.template().unmarked())
        }
    }
}

fn in_deny_rules(home: &mut Inspection<'_>, rules: &Setting<'_>) {
    stops_named_servers(home, rules, |name, _| {
        let server = as_tool_name(&format!("mcp__{name}"));
        let any_tool = format!("{server}__*");
        rules.texts().any(|rule| rule == server || wildcard_matches(rule, &any_tool))
    });
    if rules.lists("Skill") || rules.lists("*") {
        home.stops_all_skills(rules);
    }
}

fn for_hooks(home: &mut Inspection<'_>, settings: &UserConfig) {
    let all = settings.at(&["disableAllHooks"]);
    if *all.value == true {
        home.stops_all_hooks(&all);
    }
    let ours = settings.at(&["enabledPlugins", &format!("{HOOKS_PLUGIN}@skills-dir")]);
    if ours.is_false() {
        home.stops_own_hooks(&ours);
    }
}

fn for_plugins(home: &mut Inspection<'_>, settings: &UserConfig) {
    // Of two plugins of one name, one gets its servers loaded and the other its Skills.
    for (id, switch) in settings.at(&["enabledPlugins"]).members() {
        let Some((name, from)) = id.rsplit_once('@') else { continue };
        if from != marketplace::KEY[1] && !switch.is_false() {
            home.stops_plugins(&switch, |plugin| plugin.name.as_str() == name);
        }
    }
    let declared = settings.at(&marketplace::KEY);
    if !declared.value.is_null()
        && *declared.get("source").value != marketplace::source(home.layout)
    {
        home.stops_plugins(&declared, |_| true);
    }
    // Claude Code records a marketplace's absolute path here, and then believes only that.
    let known = home.files.json(home.layout.in_root("plugins/known_marketplaces.json"));
    let recorded = known.at(&[marketplace::KEY[1], "installLocation"]);
    let ours =
        format!("{}/{}", home.layout.sandbox_home().unwrap_or(""), home.layout.in_root("astrabox"));
    let is_ours = match home.layout.sandbox_home() {
        Some(_) => recorded.text() == ours,
        None => recorded.text().ends_with(&ours),
    };
    if !recorded.value.is_null() && !is_ours {
        home.stops_plugins(&recorded, |_| true);
    }
}
