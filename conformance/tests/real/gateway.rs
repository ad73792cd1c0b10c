//! The gateway and the sign-in, judged by MCP's official suite and by real programs.

use std::collections::BTreeSet;
use std::process::Command;

use astrabox::Document;
use astrabox::egress::Dialer;
use astrabox::mcp::Credential;
use astrabox::mcp::gateway::{Gateway, Listener};
use serde_json::{Value, json};
use testkit::http::{Server, begin, chunk, respond};

use crate::process::{Process, everything, free_port};
use crate::sandbox::Sandbox;
use crate::upstream::Revisions;

/// Puts an Agent's servers behind a new gateway, and returns that with its URL.
async fn serve(sandbox: &mut Sandbox, agent: &Value) -> (Listener, String) {
    let served = Gateway::new(Dialer::default()).sandbox("test", sandbox.context.policy());
    let listener = served.listen("127.0.0.1:0".parse().unwrap()).await.unwrap();
    let url = format!("http://{}", listener.address().unwrap());
    sandbox.context = sandbox.context.clone().gateway(url.parse().unwrap());
    let prepared =
        sandbox.astrabox.prepare_document(&Document::from_value(agent), &sandbox.context).await;
    for server in prepared.unwrap().gateway_servers() {
        served.attach(server, Credential::Token("canary-token".into())).await.unwrap();
    }
    (listener, url)
}

/// What a server passes of the official suite.
struct Passed {
    /// Each as `scenario/check`.
    checks: BTreeSet<String>,
    /// The scenarios in which no check fails.
    scenarios: BTreeSet<String>,
}

fn passing(url: &str) -> Passed {
    let results = tempfile::tempdir().unwrap();
    let mut suite = Process::start(
        Command::new("conformance")
            .args(["server", "--suite", "all", "--timeout", "5000", "--url", url, "-o"])
            .arg(results.path()),
    );
    suite.succeeds();
    let mut checks = BTreeSet::new();
    let mut scenarios = BTreeSet::new();
    for (path, text) in
        testkit::snapshot(&results).into_iter().filter(|(path, _)| path.ends_with("checks.json"))
    {
        // A result's directory is `server-<scenario>-<date>T<time>`.
        let scenario = path.rsplit_once('T').unwrap().0.rsplitn(4, '-').last().unwrap().to_owned();
        let all: Vec<Value> = serde_json::from_str(&text).unwrap();
        checks.extend(
            all.iter()
                .filter(|check| check["status"] == "SUCCESS")
                .map(|check| format!("{scenario}/{}", check["id"])),
        );
        scenarios.extend(all.iter().all(|check| check["status"] != "FAILURE").then_some(scenario));
    }
    assert!(scenarios.len() >= 8, "{}", suite.output());
    Passed { checks, scenarios }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_server_scenario_that_an_upstream_passes_alone_it_passes_through_the_gateway() {
    let (_process, with_sessions) = everything("http", free_port());
    for upstream in [with_sessions, crate::upstream::start(Revisions::All).await] {
        let agent = json!({
            "mcp_servers": { "s": { "url": upstream, "tools": { "exclude": ["wipe"] } } },
        });
        let (_listener, gateway) = serve(&mut Sandbox::new("shell"), &agent).await;
        let alone = passing(&upstream);
        let through = passing(&format!("{gateway}/s/mcp"));
        println!(
            "{} scenarios and {} checks alone; {} and {} through the gateway",
            alone.scenarios.len(),
            alone.checks.len(),
            through.scenarios.len(),
            through.checks.len()
        );
        let lost = Vec::from_iter(
            alone
                .scenarios
                .difference(&through.scenarios)
                .chain(alone.checks.difference(&through.checks)),
        );
        assert!(lost.is_empty(), "{lost:#?}");
    }
}

#[test]
fn every_client_authorization_scenario_but_the_extensions_passes() {
    let mut list = Process::start(Command::new("conformance").args(["list", "--client"]));
    assert!(list.succeeds());
    let listing = list.output();
    let lines =
        listing.lines().filter(|line| line.contains(" auth/") && !line.contains("[extension]"));
    let scenarios: Vec<&str> = lines.filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert!(scenarios.len() >= 27, "{listing}");
    let failures = scenarios.iter().filter_map(|scenario| {
        let mut run = Process::start(Command::new("conformance").args([
            "client",
            "--scenario",
            scenario,
            "--command",
            env!("CARGO_BIN_EXE_oauth-client"),
        ]));
        let bad =
            |line: &&str| ["FAILURE", "WARNING", "Error"].iter().any(|word| line.contains(word));
        (!run.succeeds())
            .then(|| format!("{scenario}: {:#?}", Vec::from_iter(run.output().lines().filter(bad))))
    });
    assert_eq!(failures.collect::<Vec<_>>().join("\n"), "");
}

async fn calls_a_protected_server_from_a_home_that_holds_no_token(program: &'static str) {
    let upstream = Server::start(|request, reply| match request.header("authorization") {
        Some("Bearer canary-token") => testkit::mcp::handle(request, reply),
        _ => respond(reply, 401, &[], ""),
    });
    let mut sandbox = Sandbox::new(program);
    let agent = json!({
        "mcp_servers": {
            "guarded": { "url": upstream.url("/mcp"), "tools": { "include": ["nap"] } },
        },
    });
    let _gateway = serve(&mut sandbox, &agent).await;
    sandbox.prepare(&agent).await;
    let seen = sandbox.run(vec![("guarded", "nap", json!({}))]);
    assert!(seen.results[0].contains("slept well"));
    assert!(!seen.offers("guarded", "wipe"));
    assert!(testkit::snapshot(&sandbox.home).values().all(|text| !text.contains("canary-token")));
}

#[tokio::test(flavor = "multi_thread")]
async fn claude_code_calls_a_protected_server_from_a_home_that_holds_no_token() {
    calls_a_protected_server_from_a_home_that_holds_no_token("claude-code").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn codex_calls_a_protected_server_from_a_home_that_holds_no_token() {
    calls_a_protected_server_from_a_home_that_holds_no_token("codex").await;
}

async fn calls_an_sse_server_through_the_gateway(program: &'static str) {
    let (_process, url) = everything("sse", free_port());
    let mut sandbox = Sandbox::new(program);
    let server = json!({ "type": "sse", "url": url, "tools": { "exclude": ["get-env"] } });
    let agent = json!({ "mcp_servers": { "all": server } });
    let _gateway = serve(&mut sandbox, &agent).await;
    sandbox.prepare(&agent).await;
    let seen = sandbox.run(vec![("all", "echo", json!({ "message": "over SSE" }))]);
    assert!(seen.results[0].contains("Echo: over SSE"), "{program}: {:?}", seen.results);
    assert!(!seen.mentions("get-env") && !seen.mentions("get_env"), "{program}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_program_without_sse_calls_an_sse_server_through_the_gateway() {
    for program in ["codex", "pi", "deepseek-harness", "opencode-2"] {
        calls_an_sse_server_through_the_gateway(program).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn gemini_cli_hears_of_a_timeout_in_the_middle_of_a_stream() {
    let upstream = Server::start(|request, reply| {
        if request.json()["method"] != "tools/call" {
            return testkit::mcp::handle(request, reply);
        }
        begin(reply, "text/event-stream")?;
        loop {
            chunk(reply, "id: 1\ndata: \n\n")?;
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    });
    let mut sandbox = Sandbox::new("gemini-cli");
    let agent =
        json!({ "mcp_servers": { "slow": { "url": upstream.url("/mcp"), "timeoutMs": 1000 } } });
    let _gateway = serve(&mut sandbox, &agent).await;
    sandbox.prepare(&agent).await;
    let seen = sandbox.run(vec![("slow", "nap", json!({}))]);
    assert!(seen.results[0].contains("didn't answer in time"), "{:?}", seen.results);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugins_server_is_called_through_the_gateway_natively_and_part_by_part() {
    let upstream = Server::start(|request, reply| match request.header("authorization") {
        Some("Bearer canary-token") => testkit::mcp::handle(request, reply),
        _ => respond(reply, 401, &[], ""),
    });
    for program in ["claude-code", "codex", "copilot-cli", "gemini-cli", "opencode"] {
        let mut sandbox = Sandbox::new(program);
        sandbox.write("kit/.claude-plugin/plugin.json", json!({ "name": "kit" }).to_string());
        let server = json!({ "type": "http", "url": upstream.url("/mcp"), "oauth": { "clientId": "theirs" } });
        sandbox.write("kit/.mcp.json", json!({ "guarded": server }).to_string());
        let agent = json!({ "packages": [{ "url": "./kit" }] });
        let _gateway = serve(&mut sandbox, &agent).await;
        sandbox.prepare(&agent).await;
        let seen = sandbox.run(vec![("guarded", "nap", json!({}))]);
        assert!(seen.results[0].contains("slept well"), "{program}: {:?}", seen.results);
    }
}
