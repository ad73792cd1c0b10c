//! `astrabox mcp login` and `logout`, and the gateway that uses a sign-in.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};

use serde_json::json;
use testkit::Running;
use testkit::client::{first_line, send};
use testkit::oauth::{Provider, Quirk, approve};

use crate::{Desk, PING};

const ON_AGENT: &str = "s --agent agent.json --profile profile.yaml";

/// A user whose Agent has a server `s` that they can sign in to.
fn desk_for(provider: &Provider) -> Desk {
    let desk = Desk::new();
    let server = json!({ "url": provider.url(), "oauth": {} });
    desk.write("agent.json", json!({ "program": "codex", "mcp_servers": { "s": server } }));
    desk
}

/// Starts a sign-in, and approves it. Returns the command, and where the browser is sent back to.
fn begin_login(desk: &Desk, options: &str) -> (Running, String) {
    let mut command =
        desk.command(format!("mcp login {ON_AGENT} --no-browser {options}").trim_end());
    let mut login = Running(command.spawn().unwrap());
    let mut line = String::new();
    BufReader::new(login.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (login, approve(line.trim().trim_start_matches("Sign in at ")))
}

#[test]
fn the_gateway_serves_an_agents_server_with_the_sign_in_from_login_until_logout() {
    let provider = Provider::start(&[]);
    let desk = desk_for(&provider);
    let mut command =
        desk.command("gateway agent.json --profile profile.yaml --listen 127.0.0.1:0");
    let mut gateway = Running(command.spawn().unwrap());
    let url = first_line(&mut gateway.0).replace("Listening on ", "") + "/s/mcp";
    let ping = || send("POST", &url, &[], PING).status;
    assert_eq!(ping(), 502);

    let (_login, callback) = begin_login(&desk, "");
    assert!(send("GET", &callback, &[], "").text().starts_with("Signed in"));
    assert_eq!(ping(), 200);

    assert_eq!(desk.json(&format!("mcp logout {ON_AGENT}"))["revocation"], "revoked");
    assert_eq!(ping(), 502);
}

#[test]
fn idle_connections_and_other_requests_do_not_disturb_a_sign_in() {
    let provider = Provider::start(&[]);
    let desk = desk_for(&provider);
    let (mut login, callback) = begin_login(&desk, "");
    let (origin, _) = callback.split_once("/callback").unwrap();

    let _idle = TcpStream::connect(origin.trim_start_matches("http://")).unwrap();
    for path in ["/favicon.ico", "/callback?code=forged&state=guessed"] {
        assert_eq!(send("GET", &format!("{origin}{path}"), &[], "").status, 404);
    }
    assert_eq!(send("GET", &callback, &[], "").status, 200);
    assert!(login.0.wait().unwrap().success());
}

#[test]
fn an_agents_server_without_oauth_is_not_signed_in_to() {
    let desk = Desk::new();
    desk.write(
        "agent.json",
        json!({ "mcp_servers": { "s": { "url": "http://127.0.0.1:1/mcp" } } }),
    );
    let text = desk.text("mcp login s --agent agent.json --token-env PATH");
    assert!(text.contains(r#"add `"oauth": {}`"#), "{text}");
}

/// A provider that takes the token `pasted`, and revokes nothing.
fn provider_with_token() -> Provider {
    let provider = Provider::start(&[Quirk::NoRevocation]);
    provider.grant().access = Some("pasted".into());
    provider
}

#[test]
fn a_server_of_abox_takes_its_token_from_its_variable() {
    let provider = provider_with_token();
    let desk = Desk::new();
    desk.write(
        "abox.yaml",
        format!("mcp_servers: [{{name: my-tools, url: '{}'}}]", provider.url()),
    );
    let mut call = desk.command("mcp call my-tools__nap --abox abox.yaml --profile profile.yaml");
    assert!(call.env("ABOX_MCP_MY_TOOLS_TOKEN", "pasted").status().unwrap().success());
}

#[test]
fn a_token_from_a_named_variable_is_kept_until_logout() {
    let provider = provider_with_token();
    let desk = Desk::new();
    desk.json(&format!("mcp add s --http {}", provider.url()));
    assert_eq!(desk.json("mcp call s__nap")["diagnostics"][0]["code"], "SIGN_IN_FAILED");

    let mut login = desk.command("mcp login s --token-env PAT");
    assert!(login.env("PAT", "pasted").status().unwrap().success());
    assert_eq!(desk.code("mcp call s__nap"), 0);

    assert!(desk.text("mcp remove s").contains("You stay signed in"));
    assert_eq!(desk.json(&format!("mcp logout {}", provider.url()))["revocation"], "unsupported");
}

#[test]
fn a_redirect_is_sent_as_it_was_registered_and_answered_there() {
    let provider = Provider::start(&[]);
    let desk = desk_for(&provider);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let redirect = format!("http://localhost:{port}");
    let (mut login, callback) = begin_login(&desk, &format!("--redirect-uri {redirect}"));
    assert_eq!(provider.grant().page["redirect_uri"], redirect);
    assert!(send("GET", &callback, &[], "").text().starts_with("Signed in"));
    assert!(login.0.wait().unwrap().success());
}

#[test]
fn a_plugins_server_gets_the_sign_in_that_was_made_for_it_and_no_other() {
    let provider = provider_with_token();
    let desk = Desk::new();
    desk.write("kit/.claude-plugin/plugin.json", json!({ "name": "kit" }));
    desk.write("kit/.mcp.json", json!({ "wiki": { "type": "http", "url": provider.url() } }));
    desk.write("agent.json", json!({ "program": "codex", "packages": [{ "url": "./kit" }] }));
    let options = "--profile profile.yaml --local-root .";
    let mut command = desk.command(&format!("gateway agent.json {options} --listen 127.0.0.1:0"));
    let mut gateway = Running(command.spawn().unwrap());
    let url = first_line(&mut gateway.0).replace("Listening on ", "") + "/kit.wiki/mcp";
    let login = |target: &str| {
        let mut command = desk.command(&format!("mcp login {target} --token-env PAT"));
        assert!(command.env("PAT", "pasted").status().unwrap().success(), "{target}");
    };

    desk.json(&format!("mcp add own --http {}", provider.url()));
    login("own");
    assert_eq!(send("POST", &url, &[], PING).status, 502);
    login(&format!("kit.wiki --agent agent.json {options}"));
    assert!(testkit::within(30, || send("POST", &url, &[], PING).status == 200));
}

#[test]
fn a_gateway_that_is_told_to_stop_finishes_its_calls() {
    let upstream = testkit::http::Server::start(testkit::mcp::handle);
    let desk = Desk::new();
    desk.write("agent.json", json!({ "mcp_servers": { "s": { "url": upstream.url("/mcp") } } }));
    let mut command =
        desk.command("gateway agent.json --profile profile.yaml --listen 127.0.0.1:0");
    let mut gateway = Running(command.spawn().unwrap());
    let url = first_line(&mut gateway.0).replace("Listening on ", "") + "/s/mcp";
    let params = json!({ "name": "nap", "arguments": { "ms": 1000 } });
    let body = json!({ "id": 1, "method": "tools/call", "params": params }).to_string();
    let call = std::thread::spawn(move || send("POST", &url, &[], body).text());
    assert!(testkit::within(30, || !upstream.take_requests().is_empty()));

    let stop = format!("kill -s TERM {}", gateway.0.id());
    assert!(std::process::Command::new("sh").args(["-c", &stop]).status().unwrap().success());
    assert!(call.join().unwrap().contains("slept well"));
    assert!(gateway.0.wait().unwrap().success());
}

#[test]
fn the_users_own_entry_relaxes_a_check_for_an_agents_server_at_its_url() {
    let provider = Provider::start(&[Quirk::UnlistedPkce]);
    let desk = desk_for(&provider);
    assert!(desk.text(&format!("mcp login {ON_AGENT}")).contains("~/.astrabox/mcp.json"));

    let own = json!({ "url": provider.url(), "oauth": { "relax": { "unlisted_pkce": true } } });
    desk.write("user/.astrabox/mcp.json", json!({ "mcpServers": { "mine": own } }));
    let (_login, callback) = begin_login(&desk, "");
    assert!(send("GET", &callback, &[], "").text().starts_with("Signed in"));
}
