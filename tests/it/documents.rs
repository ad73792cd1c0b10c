//! Documents: every problem at once, one normal form, and the schema.

use astrabox::program::Registry;
use astrabox::{Agent, Code, Document, RuntimeProfile};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::world::{World, codes};

#[tokio::test]
async fn every_stage_reports_at_once_with_a_line_and_a_way_to_fix_it() {
    let text = r#"{ "program": "codex", "skils": [],
  "mcpServers": {
    "old": { "type": "sse", "url": "https://mcp.example.com/sse" },
    "inner": { "serverUrl": "https://wiki.corp.example/", "timeoutMs": "9", "provider": "x" },
    "keyed": { "url": "https://mcp.example.com/", "headers": { "X": "{{secret:nope}}" } },
    "a-b": { "command": "x", "command": "y" }, "a_b": { "command": "x" },
  },
  "skills": [
    "git://git.example.com/r",
    "https://nowhere.example/r.git",
    { "name": "Bad", "description": "d", "instructions": "i" },
  ],
  "packages": [{ "kind": "claude-plugin", "url": "https://git.example.com/p.git" }],
  "engine_options": { "settings": {} }, "connectors": ["mail"], "catalog": { "skills": ["x"] },
}"#;
    let world = World::new();
    let problems = world.astrabox.check(&Document::json(text), &world.context).await.unwrap_err();
    let expected = [
        "AGENT_EGRESS_HOST_REFUSED /mcpServers/inner/serverUrl",
        "AGENT_EGRESS_HOST_REFUSED /skills/1",
        "AGENT_MCP_FIELD_RESERVED /mcpServers/inner/provider",
        "AGENT_MCP_NAME_CONFLICT /mcpServers/a_b",
        "ENGINE_CAPABILITY_UNAVAILABLE /engine_options/settings",
        "ENGINE_CAPABILITY_UNAVAILABLE /mcpServers/old/type",
        "EXTENSION_CATALOG_DISABLED /catalog",
        "INVALID_REQUEST /connectors/0",
        "INVALID_REQUEST /mcpServers/a-b/command",
        "INVALID_REQUEST /mcpServers/inner/timeoutMs",
        "INVALID_REQUEST /skills/2/name",
        "INVALID_REQUEST /skils",
        "SECRET_REFUSED /mcpServers/keyed/headers/X",
        "SKILL_SOURCE_UNSUPPORTED /skills/0",
    ];
    assert_eq!(codes(&problems), expected);
    for problem in problems.iter() {
        assert!(!problem.help.is_empty(), "{problem}");
        assert!(problem.location.is_some(), "{problem}");
        assert_eq!(problem.status, problem.code.status());
    }
    let typo = problems.iter().find(|problem| problem.path.as_str() == "/skils").unwrap();
    assert_eq!(typo.help.as_str(), "did you mean `skills`?");
    assert_eq!(typo.location.as_ref().unwrap().column, 23);
    assert_eq!(problems.status(), 400);
}

#[test]
fn pasted_snippets_and_both_syntaxes_come_to_one_normal_form() {
    let normal = json!({ "program": "pi", "mcp_servers": {
        "a": {
            "type": "stdio",
            "command": "x",
            "args": ["8080"],
            "env": { "N": "1.10", "ON": "true", "NO": "no" },
        },
        "b": { "type": "http", "url": "https://mcp.example.com/mcp" },
    } });
    let pasted = r#"// mine
{"program": "pi", "skills": [], "mcpServers": {
  "a": {"command": "x", "args": [8080,], "env": {"N": 1.10, "ON": true, "NO": "no"}},
  "b": {"type": "streamable-http", "httpUrl": "https://MCP.example.com:443/mcp"}
}}"#;
    let yaml = "
program: pi
skills:
mcp_servers:
  a: {<<: {command: x}, args: [8080], env: {N: 1.10, ON: true, NO: no}}
  b:
    serverUrl: https://mcp.example.com./mcp
";
    let saved_on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for document in [
        Document::from_value(&normal),
        Document::json(saved_on_windows(pasted)),
        Document::yaml(saved_on_windows(yaml)),
    ] {
        assert_eq!(json!(Agent::parse(&document).unwrap()), normal);
    }
}

#[test]
fn a_server_that_cannot_mean_one_thing_is_refused_at_its_field() {
    for (server, at) in [
        (json!({}), ""),
        (json!({ "command": "x", "url": "https://a.example" }), ""),
        (json!({ "type": "sse", "command": "x" }), "/type"),
        (json!({ "command": "npx -y thing" }), "/command"),
        (json!({ "command": "/bin/serve stdio" }), "/command"),
        (json!({ "command": "~/serve" }), "/command"),
        (json!({ "command": "x", "headers": { "A": "b" } }), "/headers"),
        (json!({ "command": "x", "env": { "A=B": "c" } }), "/env/A=B"),
        (json!({ "command": "x", "cwd": "~/work" }), "/cwd"),
        (json!({ "command": "x", "timeoutMs": 0 }), "/timeoutMs"),
        (json!({ "command": "x", "tools": { "include": [] } }), "/tools/include"),
        (json!({ "command": "x", "tools": { "exclude": ["a*"] } }), "/tools/exclude/0"),
        (json!({ "url": "https://${HOST}/mcp" }), "/url"),
        (json!({ "url": "https://a.example", "headers": { "X": "a\r\nY: b" } }), "/headers/X"),
        (
            json!({ "url": "https://a.example", "headers": { "Host": "b.example" } }),
            "/headers/Host",
        ),
    ] {
        let problems = Agent::parse(&Document::from_value(
            &json!({ "program": "pi", "mcp_servers": { "s": server } }),
        ))
        .unwrap_err();
        assert_eq!(codes(&problems), [format!("INVALID_REQUEST /mcp_servers/s{at}")]);
    }
}

#[test]
fn input_past_a_limit_is_refused_as_such() {
    let aliases: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    let servers: Value =
        (0..300).map(|index| (format!("s{index}"), json!({ "command": "x" }))).collect();
    for document in [
        Document::json("[".repeat(100_000)),
        Document::yaml("[".repeat(100_000)),
        Document::yaml("- ".repeat(100_000)),
        Document::yaml(format!("a0: &a0 [x]\n{aliases}")),
        Document::json(" ".repeat(9 << 20)),
        Document::from_value(&json!({ "program": "pi", "mcp_servers": servers })),
    ] {
        let problems = Agent::parse(&document).unwrap_err();
        assert_eq!(problems[0].code, Code::LimitExceeded, "{problems}");
    }
}

#[test]
fn the_schemas_follow_the_declarations() {
    let schema = jsonschema::validator_for(&Registry::default().agent_schema()).unwrap();
    let agent = |program: &str, server: Value| {
        json!({
            "program": program,
            "mcp_servers": { "s": server },
        })
    };
    let sse = json!({ "type": "sse", "url": "https://a.example" });
    let cwd = json!({ "command": "x", "cwd": "/" });
    for (document, valid) in [
        (Document::from_file("examples/sample/agent.yaml").unwrap().to_value().unwrap(), true),
        (agent("claude-code", sse.clone()), true),
        // The gateway can serve it.
        (agent("codex", sse), true),
        (agent("codex", cwd.clone()), true),
        (agent("claude-code", cwd), true),
        (agent("claude-code", json!({ "command": "x", "connectTimeoutMs": 1 })), false),
        (json!({ "program": "pi", "subagents": ["./agents"] }), false),
        (json!({ "program": "pi", "subagents": ["./agents"], "unsupported": "warn" }), true),
        (json!({ "model": "m", "instructions": "Be brief.", "hooks": { "Stop": [] } }), true),
        (json!({ "hooks": { "Stopp": [] } }), false),
        (agent("pi", json!({ "command": "x", "comand": "x" })), false),
        (json!({ "program": "pi", "engine_options": { "settings": {} } }), true),
        (json!({ "program": "codex", "engine_options": { "settings": {} } }), false),
        (json!({ "program": "other" }), false),
    ] {
        assert_eq!(schema.is_valid(&document), valid, "{document}");
    }
    let profile = Document::from_file("examples/sample/profile.yaml").unwrap().to_value().unwrap();
    assert!(jsonschema::is_valid(&RuntimeProfile::schema(), &profile));
}

const VALUE_PIECES: &[&str] =
    &["$", "{", "}", "${A}", "${B:-x}", "{{ secret:s }}", "a", " ", ":-", "é"];
const SOURCE_PIECES: &[&str] =
    &["/o", "/r", ".git", "/", "@", "v1", "#", "/tree/", "/-/blob/", "SKILL.md", "%23", "."];

fn text(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..6).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(testkit::seeded(2000))]

    #[test]
    fn normalizing_twice_changes_nothing(
        value in text(VALUE_PIECES),
        source in text(SOURCE_PIECES),
    ) {
        let entries = [
            json!({ "mcp_servers": { "s": { "command": "x", "args": [value] } } }),
            json!({ "mcp_servers": { "s": { "url": format!("https://A.example/{value}") } } }),
            json!({ "skills": [format!("https://h.example/o{source}")] }),
            json!({ "skills": [format!("./x{source}")] }),
        ];
        for mut document in entries {
            document["program"] = "pi".into();
            let Ok(once) = Agent::parse(&Document::from_value(&document)) else { continue };
            let twice: Agent = serde_json::from_value(json!(once)).unwrap();
            prop_assert_eq!(&twice, &once, "{}", document);
        }
    }
}
