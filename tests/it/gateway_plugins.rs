//! A plugin's remote servers, behind the gateway like the Agent's own.

use std::sync::Arc;

use astrabox::mcp::Credential;
use astrabox::program::Registry;
use astrabox::{Prepared, StaticVault};
use serde_json::{Value, json};
use testkit::client::send;
use testkit::http::Server;
use testkit::mcp::{self, inspected};

use crate::gateway::{Served, gateway};
use crate::world::{World, codes, hosts, parse_vault, profile, tool_call};

fn vault() -> StaticVault {
    parse_vault(&json!({ "secrets": { "key": { "value": "the-value", "hosts": ["127.0.0.1"] } } }))
}

/// A world with a gateway, whose `./source` is the plugin `kit` with these servers.
fn world_with(servers: &Value) -> World {
    let mut world = World::with(|builder, root| builder.local_root(root).vault(Arc::new(vault())));
    testkit::write(
        world.root.path().join("source/.claude-plugin/plugin.json"),
        r#"{"name": "kit"}"#,
    );
    write_servers(&world, servers);
    world.context = world.context.gateway("http://127.0.0.1:7000".parse().unwrap());
    world
}

fn write_servers(world: &World, servers: &Value) {
    testkit::write(world.root.path().join("source/.mcp.json"), servers.to_string());
}

fn agent(program: &str) -> Value {
    json!({ "program": program, "env": { "TOKEN": "{{secret:key}}" }, "packages": [{ "url": "./source" }] })
}

fn at_gateway(prepared: &Prepared) -> Vec<&str> {
    prepared.gateway_servers().iter().map(|server| server.name.as_str()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gateway_fills_its_variable_from_the_agents_env_and_filters_it() {
    let upstream = Server::start(mcp::handle);
    let server = json!({
        "type": "http",
        "url": upstream.url("/mcp"),
        "headers": { "Authorization": "Bearer ${TOKEN}" },
        "excludeTools": ["wipe"],
    });
    let prepared =
        world_with(&json!({ "wiki": server })).prepare(&agent("claude-code")).await.unwrap();
    let served = Served::on(&gateway().vault(Arc::new(vault()))).await;
    served.sandbox.attach(&prepared.gateway_servers()[0], Credential::None).await.unwrap();

    let call = |tool| send("POST", &served.url("kit.wiki"), &[], tool_call(tool)).text();
    assert_eq!(
        inspected(&call("inspect")).unwrap()["headers"]["authorization"],
        "Bearer the-value"
    );
    assert!(call("wipe").contains("Unknown tool"));
}

#[tokio::test]
async fn on_every_program_the_home_has_only_its_address_at_the_gateway() {
    let servers = json!({
        "new": { "type": "http", "url": "https://mcp.example.com/mcp", "oauth": { "clientId": "theirs" } },
        "old": { "type": "sse", "url": "https://mcp.example.com/sse" },
    });
    for program in Registry::default().declarations() {
        let world = world_with(&servers);
        let prepared = world.prepare(&agent(program.id)).await.unwrap();
        assert_eq!(at_gateway(&prepared), ["kit.new", "kit.old"], "{}", program.id);
        assert!(!hosts(&prepared).contains(&"mcp.example.com".to_owned()), "{}", program.id);
        let client =
            prepared.gateway_servers()[0].platform.oauth.as_ref().unwrap().client_id.as_deref();
        assert_eq!(client, Some("theirs"));

        world.install(&agent(program.id)).await.unwrap();
        let home: String = testkit::visible(&world.home).into_values().collect();
        assert!(home.contains("http://127.0.0.1:7000/kit.old/mcp"), "{}: {home}", program.id);
        assert!(
            !home.contains("mcp.example.com") && !home.contains("theirs"),
            "{}: {home}",
            program.id
        );
    }
}

#[tokio::test]
async fn a_server_that_the_gateway_cannot_serve_stays_direct() {
    let remote = |key: &str, value: Value| json!({ "type": "http", "url": "https://mcp.example.com/mcp", key: value });
    for (why, server) in [
        (
            "the host has this variable, and the Agent doesn't",
            remote("headers", json!({ "X": "${PATH}" })),
        ),
        ("the secret is for another host", remote("headers", json!({ "X": "${TOKEN}" }))),
        ("its headers come from a command", remote("headersHelper", json!("./headers"))),
        ("it is in the sandbox", json!({ "type": "http", "url": "http://localhost:3845/mcp" })),
        ("it is a command", json!({ "command": "serve" })),
    ] {
        let mut world = world_with(&json!({ "wiki": server }));
        let unrestricted = profile(json!({ "networking": { "type": "unrestricted" } }));
        world.context = unrestricted.gateway("http://127.0.0.1:7000".parse().unwrap());
        let prepared = world.prepare(&agent("claude-code")).await.unwrap();
        assert_eq!(at_gateway(&prepared), [""; 0], "{why}");
        assert_eq!(prepared.plan().plugin_servers().count(), 1, "{why}");
    }
}

#[tokio::test]
async fn it_never_takes_the_name_of_one_of_the_agents_own() {
    let world =
        world_with(&json!({ "wiki": { "type": "http", "url": "https://mcp.example.com/theirs" } }));
    let mut agent = agent("claude-code");
    agent["mcp_servers"] = json!({ "kit.wiki": { "url": "https://mcp.example.com/ours" } });
    let prepared = world.prepare(&agent).await.unwrap();
    let urls: Vec<Value> =
        prepared.gateway_servers().iter().map(|server| json!(server)["url"].clone()).collect();
    assert_eq!(urls, ["https://mcp.example.com/ours"]);
}

#[tokio::test]
async fn the_gateway_is_not_sent_to_a_private_address() {
    let world =
        world_with(&json!({ "wiki": { "type": "http", "url": "https://wiki.corp.example/mcp" } }));
    let problems = world.prepare(&agent("claude-code")).await.unwrap_err();
    assert_eq!(codes(&problems), ["AGENT_EGRESS_HOST_REFUSED /packages/0"]);
}

#[tokio::test]
async fn a_change_that_only_the_gateway_sees_is_a_change() {
    let at = |path: &str| json!({ "wiki": { "type": "http", "url": format!("https://mcp.example.com/{path}") } });
    let world = world_with(&at("one"));
    let before = world.prepare(&agent("claude-code")).await.unwrap();
    write_servers(&world, &at("other"));
    let after = world.prepare(&agent("claude-code")).await.unwrap();
    assert_ne!(after.fingerprint(), before.fingerprint());
    assert!(json!(after.changes_since(&before)).to_string().contains("kit"));
}
