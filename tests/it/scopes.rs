//! The user's and the project's mcp.json, and trust.

use std::path::PathBuf;
use std::sync::Arc;

use astrabox::mcp::oauth::{MemoryTokenStore, OAuth};
use astrabox::mcp::scopes::{Configured, Recipe, Scope, Scopes};
use serde_json::json;
use testkit::write;

use crate::world::{dialer, listing, server};

struct Machine {
    root: tempfile::TempDir,
    scopes: Scopes,
    oauth: OAuth,
}

impl Machine {
    fn new(user: impl ToString, project: impl ToString) -> Self {
        let root = tempfile::tempdir().unwrap();
        write(root.path().join("home/.tool/mcp.json"), user.to_string());
        write(root.path().join("project/.tool/mcp.json"), project.to_string());
        let scopes =
            Scopes::new(root.path().join("home"), ".tool").project(root.path().join("project"));
        Self {
            root,
            scopes,
            oauth: OAuth::new(dialer().build(), Arc::new(MemoryTokenStore::default())),
        }
    }

    fn file(&self, base: &str) -> PathBuf {
        self.root.path().join(base).join(".tool/mcp.json")
    }

    async fn load(&self) -> Configured {
        self.scopes.load(&dialer().build(), &self.oauth, "me").await
    }

    async fn in_effect(&self) -> String {
        Vec::from_iter(
            self.load()
                .await
                .in_effect()
                .map(|each| format!("{}:{:?}", each.server.name, each.scope)),
        )
        .join(" ")
    }
}

#[tokio::test]
async fn the_projects_server_wins_a_clash_once_it_is_approved_and_until_it_changes() {
    let project = |arg: &str| json!({ "servers": { "a": { "command": "theirs", "args": [arg] } } });
    let mut machine = Machine::new(
        json!({ "mcpServers": { "a": { "command": "mine" }, "b": { "command": "x" } } }),
        project("1"),
    );
    assert_eq!(machine.in_effect().await, "a:User b:User");
    let configured = machine.load().await;
    machine.scopes.approve(configured.find("a", Some(Scope::Project)).unwrap()).unwrap();
    configured.find("a", Some(Scope::Project)).unwrap().set_tool_enabled("wipe", false).unwrap();
    assert_eq!(machine.in_effect().await, "b:User a:Project");

    for (key, value) in [
        ("args", json!(["2"])),
        ("env", json!({ "LD_PRELOAD": "x" })),
        ("cwd", json!("/")),
        ("command", json!("other")),
    ] {
        let mut changed = project("1");
        changed["servers"]["a"][key] = value;
        write(machine.file("project"), changed.to_string());
        assert_eq!(machine.in_effect().await, "a:User b:User", "{key}");
    }
    write(machine.file("copy"), project("1").to_string());
    machine.scopes = machine.scopes.project(machine.root.path().join("copy"));
    assert_eq!(machine.in_effect().await, "a:User b:User");
    machine.scopes = machine.scopes.trust_all(true);
    assert_eq!(machine.in_effect().await, "b:User a:Project");
    machine.scopes = machine.scopes.clone().explicit(machine.file("copy"));
    assert_eq!(machine.in_effect().await, "a:User");
}

#[tokio::test]
async fn a_projects_remote_server_is_gated_only_if_it_would_get_something_of_the_users() {
    let at = |path: &str| json!({ "url": format!("https://mcp.example.com/{path}") });
    let servers = json!({
        "inner": { "url": "https://wiki.corp.example/" },
        "open": at(""),
        "tokens": at("signed-in"),
        "variables": { "url": "https://mcp.example.com/", "headers": { "X": "${env:AWS_KEY}" } },
    });
    let machine = Machine::new("", json!({ "mcpServers": servers }));
    machine
        .oauth
        .connection("me", &server("any", at("signed-in")), &listing(&[]).policy())
        .unwrap()
        .save_token(&"t".into())
        .await
        .unwrap();
    let gates = Vec::from_iter(machine.load().await.servers.iter().map(|each| each.gate));
    assert_eq!(json!(gates), json!(["address", null, "tokens", "variables"]));
}

#[tokio::test]
async fn other_programs_files_work_as_they_are_and_edits_change_no_other_byte() {
    let original = "\u{feff}{\r\n\t// VS Code's\r\n\t\"inputs\": [],\r\n\t\"servers\": {\r\n\t\t\"bad\": {\"url\": 1},\r\n\t\t\"My Server\": {\r\n\t\t\t\"type\": \"stdio\", \"gallery\": true,\r\n\t\t\t\"command\": \"${workspaceFolder}/x\" // mine\r\n\t\t},\r\n\t}\r\n}";
    let machine = Machine::new(original, "");
    let configured = machine.load().await;
    assert_eq!(
        (machine.in_effect().await.as_str(), configured.problems.len()),
        ("My-Server:User", 1)
    );

    let (own, name) = (configured.find("My Server", None).unwrap(), "new".parse().unwrap());
    machine.scopes.add(Scope::User, &name, &Recipe::Npx(vec!["@a/b".into()])).unwrap();
    assert!(
        machine.scopes.add(Scope::User, &name, &Recipe::Http("https://a.example".into())).is_err()
    );
    own.set_enabled(false).unwrap();
    ["a", "b"].iter().for_each(|tool| own.set_tool_enabled(tool, false).unwrap());
    let edited = machine.load().await;
    assert!(
        edited.servers[0].server.platform.disabled && !edited.servers[0].server.tools.allows("b")
    );
    assert_eq!(json!(edited.servers[1].server)["args"], json!(["-y", "@a/b"]));

    own.set_enabled(true).unwrap();
    ["a", "b"].iter().for_each(|tool| own.set_tool_enabled(tool, true).unwrap());
    machine.scopes.remove(Scope::User, "new").unwrap().unwrap();
    assert_eq!(std::fs::read_to_string(machine.file("home")).unwrap(), original);
}

#[tokio::test]
async fn a_projects_link_cannot_lead_an_edit_to_the_users_file() {
    let machine = Machine::new("{}", "");
    std::fs::remove_file(machine.file("project")).unwrap();
    std::os::unix::fs::symlink(machine.file("home"), machine.file("project")).unwrap();
    assert!(
        machine
            .scopes
            .add(Scope::Project, &"a".parse().unwrap(), &Recipe::Command(vec!["x".into()]))
            .is_err()
    );
    assert_eq!(std::fs::read_to_string(machine.file("home")).unwrap(), "{}");
}

#[tokio::test]
async fn a_trust_file_of_format_1_is_understood() {
    // An approval is of a place, so this one is for a project at the root of the file system.
    let machine =
        Machine::new("", json!({ "mcpServers": { "a": { "command": "x", "args": ["y"] } } }));
    let scopes =
        Scopes::new(machine.root.path().join("home"), machine.root.path().join("project/.tool"))
            .project("/");
    write(
        machine.root.path().join("project/.tool/trust.json"),
        include_str!("formats/trust-1.json"),
    );
    let configured = scopes.load(&dialer().build(), &machine.oauth, "me").await;
    assert_eq!(configured.find("a", Some(Scope::Project)).unwrap().gate, None);
}
