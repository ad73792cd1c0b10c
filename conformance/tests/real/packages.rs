//! Plugins, Pi's packages and DeepSeek Harness's Bundles, on a first start with no network.

use std::process::Command;

use serde_json::json;
use testkit::git::{GitServer, Options};
use testkit::http::{Server, respond};
use testkit::mcp::{self, inspected};
use testkit::skill;

use crate::launch::{INSPECTOR, Sandbox};

/// One plugin of each flavor. Each has a Skill and a server that must find the plugin's own files.
fn marketplace(version: &str, remote: &str) -> Vec<(String, String)> {
    let schema = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json";
    let server = |name: &str, root: &str| json!({ name: { "command": format!("{root}/bin/serve"), "args": ["${T_VAR}", "it's $5"], "env": { "T_ROOT": root } } });
    let mut files = vec![
        (
            "anth/.claude-plugin/plugin.json",
            json!({ "name": "anth", "author": "Someone", "skills": "more", "dependencies": ["absent"] }),
        ),
        ("anth/.mcp.json", server("srvanth", "${CLAUDE_PLUGIN_ROOT}")),
        (
            "anth/hooks/hooks.json",
            json!({ "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": "echo zebra-hook" }] }] } }),
        ),
        (
            "open/.codex-plugin/plugin.json",
            json!({ "name": "open", "mcpServers": "./servers.json" }),
        ),
        (
            "open/servers.json",
            json!({ "mcpServers": { "srvopen": { "url": remote, "headers": { "Authorization": "Bearer ${T_VAR}" } } } }),
        ),
        (
            "curs/.cursor-plugin/plugin.json",
            json!({ "name": "curs", "mcpServers": server("srvcurs", "${CURSOR_PLUGIN_ROOT}") }),
        ),
        ("stnd/plugin.json", json!({ "$schema": schema, "name": "stnd" })),
        ("stnd/mcp.json", json!({ "mcpServers": server("srvstnd", "${PLUGIN_ROOT}") })),
    ];
    let names = ["anth", "open", "curs", "stnd"];
    files.push((".claude-plugin/marketplace.json", json!({ "plugins": names.map(|name| json!({ "name": name, "source": format!("./{name}") })) })));
    let mut files: Vec<_> =
        files.into_iter().map(|(path, value)| (path.to_owned(), value.to_string())).collect();
    for name in names {
        files.push((
            format!("{name}/skills/zebra-{name}-{version}/SKILL.md"),
            skill(&format!("zebra-{name}-{version}")),
        ));
        files.push((format!("{name}/bin/serve*"), format!("#!/bin/sh\nexec {INSPECTOR} \"$@\"\n")));
    }
    files.push(("anth/more/zebra-extra/SKILL.md".into(), skill("zebra-extra")));
    files.push((
        "anth/commands/zebra-command.md".into(),
        "---\ndescription: A command.\n---\nDo it.\n".into(),
    ));
    files.push((
        "anth/agents/helper.md".into(),
        "---\nname: zebra-agent\ndescription: An agent.\n---\nHelp.\n".into(),
    ));
    files
}

async fn plugins_load_update_and_go(program: &'static str, kind: &str, parts: &[&str]) {
    let (git, web, mut sandbox) =
        (GitServer::start(Options::default()), Server::start(mcp::handle), Sandbox::new(program));
    let repo = git.repository("plugins.git");
    let agent = json!({ "packages": [{ "kind": kind, "url": repo.url, "branch": "main" }] });
    let servers = ["srvanth", "srvcurs", "srvstnd", "srvopen"];
    for (version, gone) in [("old", "new"), ("new", "old")] {
        repo.commit("main", &marketplace(version, &web.url("/mcp")));
        sandbox.prepare(&agent).await;
        if version == "old" {
            let mounted = sandbox.root.path().join("mounted elsewhere");
            std::fs::rename(std::mem::replace(&mut sandbox.home, mounted.clone()), mounted)
                .unwrap();
        }
        let seen = sandbox.run(servers.map(|server| (server, "inspect", json!({}))).into());
        for name in ["anth", "open", "curs", "stnd"] {
            assert!(
                seen.mentions(&format!("zebra-{name}-{version}"))
                    && !seen.mentions(&format!("zebra-{name}-{gone}")),
                "{name}"
            );
        }
        parts.iter().for_each(|part| assert!(seen.mentions(part), "{part}"));
        for got in seen.results[..3].iter().map(|result| inspected(result).expect(result)) {
            assert_eq!(got["args"], json!(["a-variable", "it's $5"]));
            assert!(
                std::path::Path::new(got["env"]["T_ROOT"].as_str().unwrap())
                    .join("bin/serve")
                    .exists()
            );
        }
        assert_eq!(
            inspected(&seen.results[3]).unwrap()["headers"]["authorization"],
            "Bearer a-variable"
        );
        assert_eq!(sandbox.prepare(&agent).await.changes, []);
    }
    sandbox.prepare(&json!({})).await;
    let seen = sandbox.run(Vec::new());
    assert!(
        !seen.mentions("zebra-") && servers.iter().all(|server| !seen.offers(server, "inspect"))
    );
    let stale: Vec<_> = testkit::snapshot(&sandbox.home)
        .into_keys()
        .filter(|path| path.contains("zebra-"))
        .collect();
    assert!(stale.is_empty(), "{stale:?}");
}

#[tokio::test]
async fn claude_code_loads_plugins_of_every_flavor() {
    plugins_load_update_and_go(
        "claude-code",
        "claude-plugin",
        &["zebra-extra", "zebra-command", "zebra-agent", "zebra-hook"],
    )
    .await;
}

#[tokio::test]
async fn codex_loads_plugins_of_every_flavor() {
    plugins_load_update_and_go("codex", "codex-plugin", &["zebra-extra", "zebra-command"]).await;
}

#[tokio::test]
async fn pi_installs_a_package_and_moves_it_to_a_new_ref() {
    let (git, mut sandbox) = (GitServer::start(Options::default()), Sandbox::new("pi"));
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
    sandbox.write("package/patch.yml", json!([{ "insert": [{ "id": "bundled", "name": "@deepseek-ai/dsh-mcp-client", "config": config }] }]).to_string());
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

    let agent = json!({ "engine_options": { "profile_package": { "dependencies": { "extra": host.url("/extra.tgz") } } } });
    sandbox.prepare(&agent).await;
    assert!(sandbox.run(Vec::new()).offers("bundled", "inspect"));
    assert_eq!(sandbox.prepare(&agent).await.changes, []);
    sandbox.prepare(&json!({})).await;
    assert!(!sandbox.run(Vec::new()).offers("bundled", "inspect"));
}
