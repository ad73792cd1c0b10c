//! One Agent with every part, on each program: each part that it declares is seen at work.

mod approvals;
mod hooks;
mod prompts;

use std::process::Command;

use astrabox::agent::{ModelApi, PartKind};
use astrabox::program::Declaration;
use astrabox::{Document, Report};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options};

use crate::launch::Launch;
use crate::model::SUBAGENT_WORD;
use crate::sandbox::{Form, INSPECTOR, Sandbox};

/// A plugin in Claude Code's format, whose every part needs the plugin's own files.
fn plugin() -> Vec<(&'static str, String)> {
    let guard = json!({ "type": "command", "command": "\"${CLAUDE_PLUGIN_ROOT}/bin/guard\"" });
    let groups = json!([{ "matcher": "mcp__plugin_kit_box__wipe", "hooks": [guard] }]);
    let output = json!({
        "hookSpecificOutput": { "hookEventName": "PostToolUse", "additionalContext": "zebra-kit-after" },
    });
    let events = json!({
        "PreToolUse": groups,
        "PostToolUse": [{ "hooks": [{ "type": "command", "command": format!("echo '{output}'") }] }],
        "SessionStart": [{ "hooks": [{ "type": "command", "command": "echo zebra-kit-started" }] }],
    });
    let server = json!({ "box": { "command": "${CLAUDE_PLUGIN_ROOT}/bin/serve" } });
    let markdown = |fields: &str, body: &str| format!("---\n{fields}\n---\n{body}\n");
    vec![
        (".claude-plugin/plugin.json", json!({ "name": "kit" }).to_string()),
        (".mcp.json", json!({ "mcpServers": server }).to_string()),
        ("hooks/hooks.json", json!({ "hooks": events }).to_string()),
        ("bin/serve*", format!("#!/bin/sh\nexec {INSPECTOR}\n")),
        ("bin/guard*", "#!/bin/sh\necho zebra-kit-guard >&2\nexit 2\n".to_owned()),
        ("notes.md", "zebra-kit-notes\n".to_owned()),
        (
            "skills/zebra-kit-skill/SKILL.md",
            markdown(
                "name: zebra-kit-skill\ndescription: Of the kit.",
                "Read <${CLAUDE_PLUGIN_ROOT}/notes.md>.",
            ),
        ),
        (
            "agents/scout.md",
            markdown("name: scout\ndescription: Scouts.\nmodel: sonnet", SUBAGENT_WORD),
        ),
        ("commands/pack.md", markdown("description: Packs.", "zebra-pack [$ARGUMENTS]")),
    ]
}

/// Where a user keeps instructions of their own.
fn users_instructions(program: &str) -> &'static str {
    match program {
        "claude-code" => ".claude/CLAUDE.md",
        "codex" => ".codex/AGENTS.md",
        "copilot-cli" => ".copilot/copilot-instructions.md",
        "deepseek-harness" => ".dsh/AGENTS.md",
        "gemini-cli" => ".gemini/GEMINI.md",
        "hermes" => ".hermes/SOUL.md",
        "pi" => ".pi/agent/AGENTS.md",
        _ => ".config/opencode/AGENTS.md",
    }
}

const USERS_RULE: &str = "The user's own rule.";

/// A home that holds the Agent of `agent.yaml`, beside the user's own instructions.
struct WholeAgent {
    sandbox: Sandbox,
    declaration: Declaration,
    agent: Value,
    report: Report,
    _git: GitServer,
}

impl WholeAgent {
    async fn prepare(program: &'static str) -> Self {
        Self::in_form(program, Form::Copied).await
    }

    async fn in_form(program: &'static str, form: Form) -> Self {
        let git = GitServer::start(Options::default());
        let repo = git.repository("kit.git");
        repo.commit("main", &plugin());
        let mut sandbox = Sandbox::in_form(program, form);
        sandbox
            .write("skills/zebra-skill/SKILL.md", testkit::skill("zebra-skill") + "zebra-body\n");
        sandbox.write("skills/zebra-skill/more/reference.md", "zebra-reference\n");
        testkit::write(sandbox.home.join(users_instructions(program)), USERS_RULE);

        let text = include_str!("agent.yaml").replace("@INSPECTOR@", INSPECTOR);
        let mut agent = Document::yaml(text.replace("@PLUGIN@", &repo.url)).to_value().unwrap();
        agent["model"]["url"] = sandbox.model.url().into();
        let report = sandbox.prepare(&agent).await;
        let declaration = sandbox.astrabox.programs().get(program).unwrap().declaration().clone();
        Self { sandbox, declaration, agent, report, _git: git }
    }

    fn has_event(&self, event: &str) -> bool {
        self.declaration.hook_events.is_none_or(|events| events.contains(&event))
    }

    /// Whether a warning says that the entry of the Agent at this pointer is left out.
    fn is_left_out(&self, pointer: &str) -> bool {
        self.sandbox.warnings.iter().any(|warning| {
            warning.path.as_str().starts_with(pointer) && warning.message.contains("left out")
        })
    }

    /// The name under which the program has a part of the plugin.
    fn plugin_part(&self, kind: PartKind) -> String {
        let part = self.report.plugins[0].parts.iter().find(|part| part.kind == kind).unwrap();
        let name = part.installed_as.as_ref().unwrap_or(&part.name);
        let prefixes = self.declaration.plugins.prefixes;
        let is_skill = kind == PartKind::Command && !self.declaration.takes(kind);
        let has_prefix = prefixes.contains(if is_skill { &PartKind::Skill } else { &kind });
        if has_prefix { format!("kit:{name}") } else { name.clone() }
    }

    /// The whole path of the file in the home whose path ends so. It may be behind a link.
    fn installed(&self, end: &str) -> String {
        let mut find = Command::new("find");
        find.arg("-L").arg(&self.sandbox.home).args(["-path", &format!("*{end}")]);
        let found = String::from_utf8(find.output().unwrap().stdout).unwrap();
        found.lines().min().expect(end).to_owned()
    }
}

async fn all_of_it_is_removed_without_a_trace(program: &'static str, form: Form) {
    let WholeAgent { mut sandbox, agent, _git, .. } = WholeAgent::in_form(program, form).await;
    sandbox.run_as(Launch::USUAL, vec![("box", "inspect", json!({})), sandbox.shell("true")]);
    assert_eq!(sandbox.prepare(&agent).await.changes, []);

    let removal = sandbox.prepare(&json!({})).await;
    let saved = Vec::from_iter(removal.changes.iter().filter(|change| change.saved.is_some()));
    assert!(saved.is_empty(), "{saved:#?}");
    let mut files = testkit::visible(&sandbox.home);
    // The directories for plugins' data are the user's, and these are empty.
    files.retain(|path, _| {
        !(path.ends_with('/') && ["data/", "share/"].iter().any(|name| path.contains(name)))
    });
    let is_ours = |path: &&String| path.contains("astrabox") || path.contains("zebra");
    assert_eq!(Vec::from_iter(files.keys().filter(is_ours)), [""; 0]);
    assert_eq!(files[users_instructions(program)], USERS_RULE);

    let seen = sandbox.run(vec![sandbox.shell("touch forbidden")]);
    assert!(sandbox.project.join("forbidden").exists());
    assert!(seen.mentions(USERS_RULE));
    for trace in ["zebra", "my-tools", "my_tools", "Only reads.", "Scouts."] {
        assert!(!seen.ever_mentions(trace), "{trace}");
    }
}

async fn the_model_is_reached_over_each_api(program: &'static str) {
    let mut sandbox = Sandbox::new(program);
    let apis = sandbox.astrabox.programs().get(program).unwrap().declaration().models.apis;
    for (api, version) in apis.iter().zip(["", "/v1"].iter().cycle()) {
        let url = format!("{}/root{version}", sandbox.model.url());
        let key = "!k$ey";
        let typed = format!("{{{{public:{key}}}}}");
        let model = json!({ "name": "zebra-model", "api": api, "url": url, "key": typed });
        sandbox.prepare(&json!({ "model": model, "instructions": "zebra-rules" })).await;
        assert!(sandbox.run_as(Launch::USUAL, Vec::new()).mentions("zebra-rules"), "{api}");

        let requests = sandbox.model.server.take_requests();
        let request = requests.iter().find(|request| request.json()["tools"].is_array()).unwrap();
        let path = match api {
            ModelApi::Anthropic => "/root/v1/messages",
            ModelApi::OpenaiResponses => "/root/v1/responses",
            ModelApi::OpenaiChat => "/root/v1/chat/completions",
            _ => "/root/v1beta/models/zebra-model:streamGenerateContent",
        };
        assert_eq!(request.path(), path);
        assert!(*api == ModelApi::Gemini || request.json()["model"] == "zebra-model");
        let has_key = request.headers.iter().any(|(_, value)| value.ends_with(key));
        assert!(has_key, "{api}: {:?}", request.headers);
    }
}

crate::on_each_program! {
    the_model_is_reached_over_each_api;
    both ways:
    all_of_it_is_removed_without_a_trace,
}
