//! Plugins, Pi's packages and DeepSeek Harness's Bundles, on a first start with no network.

use std::process::Command;

use astrabox::agent::PartKind;
use serde_json::{Value, json};
use testkit::git::{GitServer, Options};
use testkit::http::{Server, respond};
use testkit::mcp::{self, inspected};
use testkit::skill;

use crate::sandbox::{Form, INSPECTOR, Sandbox};

const PLUGINS: [&str; 6] = ["anth", "open", "curs", "stnd", "copi", "gemi"];

/// A map of one server that must find the plugin's own files from the variable `root`.
fn server(name: &str, root: &str) -> Value {
    let command = format!("{root}/bin/serve");
    let args = ["${T_VAR}", "it's $5"];
    json!({ name: { "command": command, "args": args, "env": { "T_ROOT": root } } })
}

/// The JSON files of a marketplace with one plugin of each format.
fn manifests(remote: &str) -> Vec<(&'static str, Value)> {
    let listed = PLUGINS.map(|name| json!({ "name": name, "source": format!("./{name}") }));
    let claude = json!({
        "name": "anth",
        "author": "Someone",
        "skills": "more",
        "dependencies": ["absent"],
    });
    let hook = json!({ "hooks": [{ "type": "command", "command": "echo zebra-hook" }] });
    let codex = json!({ "name": "open", "mcpServers": "./servers.json" });
    let web = json!({ "url": remote, "headers": { "Authorization": "Bearer ${T_VAR}" } });
    let cursor =
        json!({ "name": "curs", "mcpServers": server("srvcurs", "${CURSOR_PLUGIN_ROOT}") });
    let native_hook = json!({ "type": "command", "bash": "touch \"$HOME/native-hook\"" });
    let check = "! grep -q '\"mcp__srvopen__wipe\"' || { echo zebra-guard >&2; exit 2; }";
    let own_guard = json!({
        "matcher": "mcp__srvopen__wipe",
        "hooks": [{ "type": "command", "command": check }],
    });
    let gemini = json!({
        "name": "gemi",
        "version": "1.0.0",
        "mcpServers": server("srvgemi", "${extensionPath}"),
    });
    let standard = json!({
        "type": "stdio",
        "command": "./bin/serve",
        "args": ["a-variable", "it's $5"],
        "env": { "T_ROOT": "${PLUGIN_ROOT}" },
    });
    let schema = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json";
    vec![
        (".claude-plugin/marketplace.json", json!({ "plugins": listed })),
        ("anth/.claude-plugin/plugin.json", claude),
        ("anth/.mcp.json", server("srvanth", "${CLAUDE_PLUGIN_ROOT}")),
        ("anth/hooks/hooks.json", json!({ "hooks": { "SessionStart": [hook] } })),
        ("open/.codex-plugin/plugin.json", codex),
        ("open/hooks.json", json!({ "hooks": { "PreToolUse": [own_guard] } })),
        ("open/servers.json", json!({ "mcpServers": { "srvopen": web } })),
        ("curs/.cursor-plugin/plugin.json", cursor),
        ("stnd/plugin.json", json!({ "$schema": schema, "name": "stnd" })),
        ("stnd/mcp.json", json!({ "mcpServers": { "srvstnd": standard } })),
        ("copi/.github/plugin/plugin.json", json!({ "name": "copi" })),
        ("copi/.mcp.json", json!({ "mcpServers": server("srvcopi", "${PLUGIN_ROOT}") })),
        ("copi/hooks.json", json!({ "version": 1, "hooks": { "sessionStart": [native_hook] } })),
        ("gemi/gemini-extension.json", gemini),
    ]
}

/// The whole marketplace. Each plugin has a server, and a Skill that is named for the version.
fn marketplace(version: &str, remote: &str) -> Vec<(String, String)> {
    let mut files = Vec::new();
    let mut add = |path: &str, content: &str| files.push((path.to_owned(), content.to_owned()));
    for (path, manifest) in manifests(remote) {
        add(path, &manifest.to_string());
    }
    for plugin in PLUGINS {
        let name = format!("zebra-{plugin}-{version}");
        add(&format!("{plugin}/skills/{name}/SKILL.md"), &skill(&name));
        add(&format!("{plugin}/bin/serve*"), &format!("#!/bin/sh\nexec {INSPECTOR} \"$@\"\n"));
    }
    add("anth/more/zebra-extra/SKILL.md", &skill("zebra-extra"));
    add("anth/commands/zebra-command.md", "---\ndescription: A command.\n---\nDo it.\n");
    add("anth/agents/helper.md", "---\nname: zebra-agent\ndescription: An agent.\n---\nHelp.\n");
    add("gemi/GEMINI.md", "zebra-context\n");
    add("curs/rules/always.mdc", "---\nalwaysApply: true\n---\nzebra-rule\n");
    files
}

async fn plugins_of_every_format_load_update_and_go(program: &'static str, form: Form) {
    let git = GitServer::start(Options::default());
    let web = Server::start(mcp::handle);
    let mut sandbox = Sandbox::in_form(program, form);
    let repo = git.repository("plugins.git");
    let agent = json!({ "packages": [{ "url": repo.url, "branch": "main" }] });
    let servers = ["srvopen", "srvanth", "srvcurs", "srvstnd", "srvcopi", "srvgemi"];
    let mut parts = vec!["zebra-extra", "zebra-hook", "zebra-context", "zebra-rule"];
    if sandbox.astrabox.programs().get(program).unwrap().declaration().takes(PartKind::Subagent) {
        parts.push("zebra-agent");
    }
    for (version, gone) in [("old", "new"), ("new", "old")] {
        repo.commit("main", &marketplace(version, &web.url("/mcp")));
        sandbox.prepare(&agent).await;
        if version == "old" {
            let mounted = sandbox.root.path().join("mounted elsewhere");
            std::fs::rename(std::mem::replace(&mut sandbox.home, mounted.clone()), mounted)
                .unwrap();
        }
        let mut calls = Vec::from(servers.map(|server| (server, "inspect", json!({}))));
        calls.push(("srvopen", "wipe", json!({})));
        let mut seen = sandbox.run(calls);
        assert!(seen.results.pop().unwrap().contains("zebra-guard"));
        for name in PLUGINS {
            assert!(seen.mentions(&format!("zebra-{name}-{version}")), "{name}");
            assert!(!seen.mentions(&format!("zebra-{name}-{gone}")), "{name}");
        }
        for part in &parts {
            assert!(seen.mentions(part), "{part}");
        }
        assert_eq!(sandbox.home.join("native-hook").exists(), program == "copilot-cli");
        assert!(seen.requests[0].to_string().matches("A command.").count() <= 1);
        for got in seen.results[1..].iter().map(|result| inspected(result).expect(result)) {
            assert_eq!(got["args"], json!(["a-variable", "it's $5"]));
            assert!(
                std::path::Path::new(got["env"]["T_ROOT"].as_str().unwrap())
                    .join("bin/serve")
                    .exists()
            );
        }
        assert_eq!(
            inspected(&seen.results[0]).unwrap()["headers"]["authorization"],
            "Bearer a-variable"
        );
        assert_eq!(sandbox.prepare(&agent).await.changes, []);
    }
    sandbox.prepare(&json!({})).await;
    let seen = sandbox.run(Vec::new());
    assert!(!seen.mentions("zebra-"));
    assert!(servers.iter().all(|server| !seen.offers(server, "inspect")));
    let stale: Vec<_> = testkit::snapshot(&sandbox.home)
        .into_keys()
        .filter(|path| path.contains("zebra-"))
        .collect();
    assert!(stale.is_empty(), "{stale:?}");
}

crate::on_each_program!(; both ways: plugins_of_every_format_load_update_and_go);

#[tokio::test]
async fn pi_installs_a_package_and_moves_it_to_a_new_ref() {
    let git = GitServer::start(Options::default());
    let mut sandbox = Sandbox::new("pi");
    let repo = git.repository("o/r.git");
    for version in ["main", "next"] {
        repo.commit(version, &[("skills/a/SKILL.md", skill(&format!("zebra-{version}")))]);
        let settings =
            json!({ "quietStartup": true, "packages": [format!("git:{}@{version}", repo.url)] });
        let agent = json!({ "engine_options": { "settings": settings } });
        sandbox.prepare(&agent).await;
        assert!(sandbox.run(Vec::new()).mentions(&format!("zebra-{version}")));
        assert_eq!(sandbox.prepare(&agent).await.changes, []);
    }
    sandbox.prepare(&json!({})).await;
    assert!(!sandbox.run(Vec::new()).mentions("zebra-"));
}

#[tokio::test]
async fn deepseek_harness_installs_a_bundle_and_starts_once_it_is_gone() {
    let mut sandbox = Sandbox::new("deepseek-harness");
    let config = json!({ "serverName": "bundled", "transport": "stdio", "command": INSPECTOR });
    sandbox.write(
        "package/patch.yml",
        json!([
            {
                "insert": [
                    { "id": "bundled", "name": "@deepseek-ai/dsh-mcp-client", "config": config },
                ],
            },
        ])
        .to_string(),
    );
    sandbox.write(
        "package/package.json",
        r#"{"name": "extra", "version": "1.0.0", "dsh": {"bundle": {"patch": "./patch.yml"}}}"#,
    );
    let archive = Command::new("tar")
        .args(["cz", "package"])
        .current_dir(&sandbox.root)
        .output()
        .unwrap()
        .stdout;
    let host = Server::start(move |_, reply| respond(reply, 200, &[], &archive));

    let agent = json!({
        "engine_options": {
            "profile_package": { "dependencies": { "extra": host.url("/extra.tgz") } },
        },
    });
    sandbox.prepare(&agent).await;
    assert!(sandbox.run(Vec::new()).offers("bundled", "inspect"));
    assert_eq!(sandbox.prepare(&agent).await.changes, []);
    sandbox.prepare(&json!({})).await;
    assert!(!sandbox.run(Vec::new()).offers("bundled", "inspect"));
}
