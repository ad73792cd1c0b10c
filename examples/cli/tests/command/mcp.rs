//! `astrabox mcp`: editing the files, and calling tools.

use serde_json::json;
use testkit::http::Server;
use testkit::{Running, within};

use crate::Desk;

/// A user with the server `web`.
fn desk_with_server() -> (Desk, Server) {
    let desk = Desk::new();
    let upstream = Server::start(testkit::mcp::handle);
    desk.json(&format!("mcp add web --http {}", upstream.url("/mcp")));
    (desk, upstream)
}

#[test]
fn every_kind_of_server_is_added_and_switched_off() {
    let desk = Desk::new();
    for (name, recipe) in [
        ("a", "--uvx pkg -- --flag"),
        ("b", "--npx @a/b"),
        ("c", "--python s.py"),
        ("d", "--sse http://127.0.0.1:1/sse"),
        ("e", "-- /bin/serve --port 1"),
    ] {
        assert_eq!(desk.code(&format!("mcp add {name} {recipe}")), 0, "{recipe}");
        assert_eq!(desk.code(&format!("mcp disable {name}")), 0, "{recipe}");
    }
    assert!(desk.text("mcp list").contains("uvx pkg --flag"));
    assert_eq!(desk.code("mcp add without-a-recipe"), 2);
}

#[test]
fn a_projects_server_is_not_called_until_it_is_approved() {
    let desk = Desk::new();
    let upstream = Server::start(testkit::mcp::handle);
    desk.json(&format!("mcp add web --http {} --project", upstream.url("/mcp")));
    assert_eq!(desk.json("mcp list --project")["servers"][0]["state"], "pending_approval");
    assert_eq!(desk.code("mcp call web__nap"), 1);
    assert!(upstream.take_requests().is_empty());

    desk.json("mcp approve web --project");
    assert_eq!(desk.code("mcp call web__nap"), 0);
    assert_eq!(desk.code("mcp call web__nap --user"), 1);
}

#[test]
fn a_tool_is_switched_by_any_of_its_names() {
    let (desk, _upstream) = desk_with_server();
    for tool in ["wipe", "web__wipe", "mcp__web__wipe"] {
        desk.json(&format!("mcp disable web {tool}"));
        assert_eq!(desk.code("mcp call web__wipe"), 1, "{tool}");
        desk.json(&format!("mcp enable web {tool}"));
        assert_eq!(desk.code("mcp call web__wipe"), 0, "{tool}");
    }
}

#[test]
fn a_name_that_could_match_no_tool_is_not_switched() {
    let (desk, _upstream) = desk_with_server();
    for tool in ["web__a_b_0123456789ab", "*", "web__"] {
        assert_eq!(desk.code(&format!("mcp disable web {tool}")), 1, "{tool}");
    }
}

#[test]
fn a_tool_is_found_and_called() {
    let (desk, _upstream) = desk_with_server();
    assert_eq!(desk.json("mcp tools --query nap")["tools"][0]["name"], "web__nap");
    assert_eq!(desk.run("mcp call web__nap {}"), (0, "slept well\n".to_owned()));
    assert_eq!(desk.code("mcp call mcp__web__nap"), 0);
}

#[test]
fn a_server_is_removed_once() {
    let (desk, _upstream) = desk_with_server();
    assert_eq!(desk.code("mcp remove web"), 0);
    assert_eq!(desk.code("mcp remove web"), 1);
}

#[test]
fn remove_does_not_guess_which_file_is_meant() {
    let desk = Desk::new();
    desk.json("mcp add db -- serve");
    let malformed = [
        r#"{"mcpServers": {"db": {"#,
        r#"{"mcpServers": {}, "mcpServers": {"db": {"command": "a"}}}"#,
        r#"{"mcpServers": ["db"]}"#,
        "[1]",
    ];
    for projects_file in malformed {
        desk.write(".astrabox/mcp.json", projects_file);
        assert_eq!(desk.code("mcp remove db"), 1, "{projects_file}");
    }
    desk.write(
        ".astrabox/mcp.json",
        json!({ "mcpServers": { "db": {} }, "servers": { "db": {} } }),
    );
    assert_eq!(desk.code("mcp remove db --project"), 1);
    let faulty = json!({ "command": "x", "timeoutMs": "soon" });
    desk.write(".astrabox/mcp.json", json!({ "mcpServers": { "db": faulty, "bad": faulty } }));
    for (line, code) in [
        ("mcp remove db", 1),
        ("mcp remove db --abox profile.yaml", 1),
        ("mcp remove bad", 0),
        ("mcp remove db --project", 0),
        ("mcp list --config none.json", 1),
    ] {
        assert_eq!(desk.code(line), code, "{line}");
    }
    let list = desk.json("mcp list");
    assert_eq!(list["servers"][0]["scope"], json!("user"));
    assert_eq!(list["diagnostics"], json!([]));
}

#[test]
fn a_list_shows_no_credential_and_no_switch_is_lost_in_silence() {
    let desk = Desk::new();
    let servers = json!({
        "a": {
            "command": "serve",
            "args": ["--token", "CANARY", "--api-key=CANARY", "--port", "1"],
            "enabled": false,
        },
        "b": { "url": "https://mcp.example.com/s/CANARY/mcp" },
        "e": {
            "command": "sh",
            "args": [
                "-c",
                "a https://u:CANARY@h/CANARY --pass CANARY -H Authorization: Bearer CANARY",
            ],
        },
        "c": { "command": "serve", "tools": { "exlude": ["wipe"] } },
    });
    desk.write("user/.astrabox/mcp.json", json!({ "mcpServers": servers }));
    desk.write(
        ".astrabox/mcp.json",
        json!({ "mcpServers": { "d": { "command": "sh", "args": ["-c", "AUTH=1; other"] } } }),
    );
    let text = desk.text("mcp list");
    assert!(text.contains("serve --token ****** --api-key=****** --port 1"), "{text}");
    assert!(!text.contains("CANARY"), "{text}");
    assert!(text.contains("AUTH=1; other"), "{text}");
    assert!(text.contains("`exclude`"), "{text}");
    assert!(text.contains("use `disabled`"), "{text}");
}

#[test]
fn only_a_plain_yes_trusts_a_project() {
    let desk = Desk::new();
    desk.write(".astrabox/mcp.json", json!({ "mcpServers": { "d": { "command": "x" } } }));
    for (value, waits) in [("1", false), ("disabled", true), ("", true)] {
        let output =
            desk.command("mcp list").env("ASTRABOX_MCP_ALLOW_PROJECT", value).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().contains("pending approval"), waits);
    }
}

#[test]
fn a_child_does_not_outlive_a_broker_that_is_killed() {
    let desk = Desk::new();
    desk.write(
        "user/.astrabox/mcp.json",
        json!({
            "mcpServers": {
                "s": { "command": "sh", "args": ["-c", "while touch alive; do sleep 0.05; done"] },
            },
        }),
    );
    let running = Running(desk.command("mcp tools").spawn().unwrap());
    let alive = desk.0.path().join("alive");
    assert!(within(30, || alive.exists()));
    drop(running);
    assert!(within(20, || {
        drop(std::fs::remove_file(&alive));
        !within(1, || alive.exists())
    }));
}

#[test]
fn a_server_that_is_removed_loses_its_approval() {
    let desk = Desk::new();
    let servers = json!({ "mcpServers": { "my/server": { "command": "/bin/true" } } });
    desk.write(".astrabox/mcp.json", &servers);
    for line in ["mcp approve my-server --project", "mcp remove my/server --project"] {
        assert_eq!(desk.code(line), 0, "{line}");
    }
    desk.write(".astrabox/mcp.json", &servers);
    assert_eq!(desk.json("mcp list --project")["servers"][0]["state"], "pending_approval");
}

#[test]
fn listing_tools_fails_only_if_no_server_is_up() {
    let (desk, _upstream) = desk_with_server();
    desk.json("mcp add down -- /bin/false");
    assert_eq!(desk.code("mcp tools"), 0);
    desk.json("mcp remove web");
    assert_eq!(desk.code("mcp tools"), 1);
}

#[test]
fn a_damaged_token_file_stops_only_the_servers_that_need_it() {
    let (desk, _upstream) = desk_with_server();
    let guarded = Server::start(|_, reply| testkit::http::respond(reply, 401, &[], ""));
    desk.json(&format!("mcp add guarded --http {}", guarded.url("/mcp")));
    desk.write("user/.astrabox/tokens.json", "{");
    assert_eq!(desk.code("mcp call web__nap"), 0);
    let text = desk.text("mcp call guarded__nap");
    assert!(text.contains("tokens.json"), "{text}");
}

#[test]
fn a_number_keeps_its_digits_to_the_server_and_back() {
    let upstream = Server::start(|request, reply| {
        if request.json()["method"] != "tools/call" {
            return testkit::mcp::handle(request, reply);
        }
        let call = String::from_utf8_lossy(&request.body);
        testkit::http::respond(
            reply,
            200,
            &[],
            format!(r#"{{"result":{{"structuredContent":{call}}}}}"#),
        )
    });
    let desk = Desk::new();
    desk.json(&format!("mcp add web --http {}", upstream.url("/mcp")));
    let text = desk.text(r#"--json mcp call web__nap {"wei":20000000000000000001}"#);
    assert!(text.contains(r#"{"wei":20000000000000000001}"#), "{text}");
}

#[test]
fn a_call_that_lacks_a_scope_names_it() {
    let upstream = Server::start(|request, reply| {
        if request.json()["method"] != "tools/call" {
            return testkit::mcp::handle(request, reply);
        }
        let challenge = r#"WWW-Authenticate: Bearer error="insufficient_scope", scope="write""#;
        testkit::http::respond(reply, 403, &[challenge], "")
    });
    let desk = Desk::new();
    desk.json(&format!("mcp add web --http {}", upstream.url("/mcp")));
    let text = desk.text("mcp call web__nap");
    assert!(text.contains("`astrabox mcp login web --scope write`"), "{text}");
}
