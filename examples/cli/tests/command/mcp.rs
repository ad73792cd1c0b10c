//! `astrabox mcp` and `astrabox gateway`.

use std::io::{BufRead, BufReader};

use serde_json::json;
use testkit::client::{first_line, send};
use testkit::{Running, within};

use crate::Desk;

#[test]
fn servers_are_added_approved_switched_called_and_removed() {
    let (desk, upstream) = (Desk::new(), testkit::http::Server::start(testkit::mcp::handle));
    desk.json(&format!("mcp add web --http {} --project", upstream.url("/mcp")));
    for recipe in [
        "a --uvx pkg -- --flag",
        "b --npx @a/b",
        "c --python s.py",
        "d --sse http://127.0.0.1:1/sse",
        "e -- /bin/serve --port 1",
    ] {
        assert_eq!(desk.json(&format!("mcp add {recipe}"))["ok"], true, "{recipe}");
        assert_eq!(desk.json(&format!("mcp disable {}", &recipe[..1]))["ok"], true);
    }
    assert!(desk.run("mcp list").1.contains("uvx pkg --flag"));
    assert_eq!(desk.json("mcp list --project")["servers"][0]["state"], "pending_approval");
    assert_eq!(
        (desk.json("mcp call web__nap {}")["ok"].clone(), upstream.take_requests().len()),
        (json!(false), 0)
    );

    desk.json("mcp approve web --project");
    assert_eq!(desk.json("mcp call web__nap --user")["ok"], false);
    for tool in ["wipe", "web__wipe", "mcp__web__wipe"] {
        desk.json(&format!("mcp enable web {tool}"));
        assert_eq!(desk.json("mcp call web__wipe")["ok"], true);
        desk.json(&format!("mcp disable web {tool}"));
        assert_eq!(desk.json("mcp call web__wipe")["ok"], false);
    }
    for tool in ["web__a_b_0123456789ab", "*", "web__"] {
        assert_eq!(desk.run(&format!("mcp disable web {tool}")).0, 1, "{tool}");
    }
    assert_eq!(desk.run("mcp call web__nap {}"), (0, "slept well\n".to_owned()));
    assert_eq!(
        [
            desk.json("mcp call mcp__web__nap")["ok"].clone(),
            desk.json("mcp call web__wipe")["ok"].clone()
        ],
        [true, false]
    );
    assert_eq!(desk.json("mcp tools --query nap")["tools"][0]["name"], "web__nap");
    assert_eq!(
        [desk.run("mcp remove web").0, desk.run("mcp remove web").0, desk.run("mcp add x").0],
        [0, 1, 2]
    );
}

#[test]
fn remove_does_not_guess_which_file_is_meant() {
    let desk = Desk::new();
    desk.json("mcp add db -- serve");
    desk.write(".astrabox/mcp.json", r#"{"mcpServers": {"db": {"#);
    assert_eq!(desk.run("mcp remove db").0, 1);
    desk.write(
        ".astrabox/mcp.json",
        json!({ "mcpServers": { "db": {} }, "servers": { "db": {} } }),
    );
    assert_eq!(desk.run("mcp remove db --project").0, 1);
    let faulty = json!({ "command": "x", "timeoutMs": "soon" });
    desk.write(".astrabox/mcp.json", json!({ "mcpServers": { "db": faulty, "bad": faulty } }));
    let lines = [
        "remove db",
        "remove db --abox profile.yaml",
        "remove bad",
        "remove db --project",
        "list --config none.json",
    ];
    assert_eq!(lines.map(|line| desk.run(&format!("mcp {line}")).0), [1, 1, 0, 0, 1]);
    let list = desk.json("mcp list");
    assert_eq!((&list["servers"][0]["scope"], &list["diagnostics"]), (&json!("user"), &json!([])));
}

#[test]
fn a_list_shows_no_credential_and_no_switch_is_lost_in_silence() {
    let desk = Desk::new();
    let servers = json!({
        "a": { "command": "serve", "args": ["--token", "CANARY", "--api-key=CANARY", "--port", "1"], "enabled": false },
        "b": { "url": "https://mcp.example.com/s/CANARY/mcp" },
        "e": { "command": "sh", "args": ["-c", "a https://u:CANARY@h/CANARY --pass CANARY -H Authorization: Bearer CANARY"] },
        "c": { "command": "serve", "tools": { "exlude": ["wipe"] } },
    });
    desk.write("user/.astrabox/mcp.json", json!({ "mcpServers": servers }));
    desk.write(
        ".astrabox/mcp.json",
        json!({ "mcpServers": { "d": { "command": "sh", "args": ["-c", "AUTH=1; other"] } } }),
    );
    let (_, text) = desk.run("mcp list");
    assert!(
        text.contains("serve --token ****** --api-key=****** --port 1") && !text.contains("CANARY"),
        "{text}"
    );
    assert!(
        text.contains("AUTH=1; other")
            && text.contains("`exclude`")
            && text.contains("use `disabled`"),
        "{text}"
    );
    for (value, waits) in [("1", false), ("disabled", true), ("", true)] {
        let output =
            desk.command("mcp list").env("ASTRABOX_MCP_ALLOW_PROJECT", value).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().contains("pending approval"), waits);
    }
}

#[test]
fn a_child_does_not_outlive_a_broker_that_is_killed() {
    let desk = Desk::new();
    desk.write("user/.astrabox/mcp.json", json!({ "mcpServers": { "s": { "command": "sh", "args": ["-c", "while touch alive; do sleep 0.05; done"] } } }));
    let (running, alive) =
        (Running(desk.command("mcp tools").spawn().unwrap()), desk.0.path().join("alive"));
    assert!(within(30, || alive.exists()));
    drop(running);
    assert!(within(20, || {
        drop(std::fs::remove_file(&alive));
        !within(1, || alive.exists())
    }));
}

#[test]
fn the_gateway_serves_an_agents_server_with_the_sign_in_from_login_until_logout() {
    let (desk, (upstream, _)) = (Desk::new(), testkit::oauth::start(true, None));
    desk.write("agent.json", json!({ "program": "codex", "mcp_servers": { "s": { "url": upstream.url("/mcp"), "oauth": {} } } }));
    let mut gateway = Running(
        desk.command("gateway agent.json --profile profile.yaml --listen 127.0.0.1:0")
            .spawn()
            .unwrap(),
    );
    let url = first_line(&mut gateway.0).replace("Listening on ", "") + "/s/mcp";
    let status =
        || send("POST", &url, &[], r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#).status;
    assert_eq!(status(), 502);

    let mut login = Running(
        desk.command("mcp login s --agent agent.json --profile profile.yaml --no-browser")
            .spawn()
            .unwrap(),
    );
    let page = BufReader::new(login.0.stderr.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .replace("Sign in at ", "");
    assert!(send("GET", &testkit::oauth::approve(&page), &[], "").text().starts_with("Signed in"));
    assert_eq!(status(), 200);
    assert_eq!(
        desk.json("mcp logout s --agent agent.json --profile profile.yaml")["revocation"],
        "revoked"
    );
    assert_eq!(status(), 502);
}

#[test]
fn a_static_token_comes_from_a_named_variable() {
    let (desk, (upstream, provider)) = (Desk::new(), testkit::oauth::start(false, None));
    provider.lock().unwrap().access = Some("pasted".into());
    desk.write(
        "abox.yaml",
        format!("mcp_servers: [{{name: my-tools, url: '{}'}}]", upstream.url("/mcp")),
    );
    assert!(
        desk.command("mcp call my-tools__nap --abox abox.yaml --profile profile.yaml")
            .env("ABOX_MCP_MY_TOOLS_TOKEN", "pasted")
            .status()
            .unwrap()
            .success()
    );
    desk.json(&format!("mcp add s --http {}", upstream.url("/mcp")));
    assert_eq!(desk.json("mcp call s__nap")["diagnostics"][0]["code"], "SIGN_IN_FAILED");
    assert!(
        desk.command("mcp login s --token-env PAT")
            .env("PAT", "pasted")
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        (desk.run("mcp call s__nap").0, desk.run("mcp remove s").1.contains("You stay signed in")),
        (0, true)
    );
    assert_eq!(
        desk.json(&format!("mcp logout {}", upstream.url("/mcp")))["revocation"],
        "unsupported"
    );
    desk.write("agent.json", json!({ "mcp_servers": { "s": { "url": upstream.url("/mcp") } } }));
    assert!(
        desk.run("mcp login s --agent agent.json --token-env PATH")
            .1
            .contains(r#"add `"oauth": {}`"#)
    );
}
