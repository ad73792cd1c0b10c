//! An SSE server behind the gateway, which serves it as Streamable HTTP.

use astrabox::mcp::gateway::State;
use serde_json::{Value, json};
use testkit::client::send;
use testkit::http::Server;
use testkit::mcp::{self, inspected, over_sse};

use crate::gateway::Served;
use crate::gateway_faults::last_message;
use crate::world::{World, codes, hosts, profile, tool_call};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{}}"#;

async fn serve(upstream: &Server, tools: Value) -> Served {
    Served::with(json!({ "type": "sse", "url": upstream.url("/sse"), "tools": tools })).await
}

/// Opens a session, and returns the header that names it.
fn open(served: &Served) -> String {
    let response = served.post(&[], INITIALIZE);
    let header = format!("Mcp-Session-Id: {}", response.header("mcp-session-id").unwrap());
    assert_eq!(last_message(&response.text())["result"]["serverInfo"]["name"], "inspector");
    header
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_filtered_and_gets_its_credential_on_both_of_its_paths() {
    let upstream = over_sse("/messages?session=");
    let served = serve(&upstream, json!({ "exclude": ["wipe"] })).await;
    let session = open(&served);
    let post = |body: &str| served.post(&[&session], body);

    assert_eq!(post(r#"{"method":"notifications/initialized"}"#).status, 202);
    let list = post(r#"{"id":1,"method":"tools/list"}"#).text();
    assert!(list.contains("inspect") && !list.contains("wipe"), "{list}");
    assert!(post(&tool_call("wipe")).text().contains("Unknown tool"));
    assert_eq!(
        inspected(&post(&tool_call("inspect")).text()).unwrap()["target"],
        "/messages?session=0"
    );
    for request in upstream.take_requests() {
        assert_eq!(request.header("authorization"), Some("Bearer hidden"), "{request:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_answer_goes_to_its_own_request_in_its_own_session() {
    let upstream = over_sse("/messages?session=");
    let served = serve(&upstream, json!({})).await;
    let [one, other] = [open(&served), open(&served)];
    let params = json!({ "name": "nap", "arguments": { "ms": 300 } });
    let slow = served
        .post(&[&one], json!({ "id": 6, "method": "tools/call", "params": params }).to_string());

    for (session, number) in [(&one, 0), (&other, 1)] {
        let seen = inspected(&served.post(&[session], tool_call("inspect")).text()).unwrap();
        assert_eq!(seen["target"], format!("/messages?session={number}"));
    }
    let answer = last_message(&slow.text());
    assert_eq!(
        [&answer["id"], &answer["result"]["content"][0]["text"]],
        [&json!(6), &json!("slept well")]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn when_its_stream_ends_the_call_fails_and_the_client_is_told_to_start_anew() {
    let upstream = over_sse("/messages?session=");
    let served = serve(&upstream, json!({})).await;
    let session = open(&served);
    let error = last_message(&served.post(&[&session], tool_call("wipe")).text());
    assert!(error["id"] == 7 && error["error"].is_object(), "{error}");
    assert_eq!(served.post(&[&session], tool_call("nap")).status, 404);

    let session = open(&served);
    assert!(served.post(&[&session], tool_call("nap")).text().contains("slept well"));
    assert_eq!(send("DELETE", &served.url("s"), &[&session], "").status, 200);
    assert_eq!(served.post(&[&session], tool_call("nap")).status, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn its_credential_does_not_follow_an_endpoint_at_another_origin() {
    let elsewhere = Server::start(mcp::handle);
    let upstream = over_sse(&elsewhere.url("/messages?session="));
    let served = serve(&upstream, json!({})).await;
    assert_eq!(served.post(&[], INITIALIZE).status, 502);
    assert!(matches!(served.state(), State::Unreachable(why) if why.contains("another origin")));
    assert!(elsewhere.take_requests().is_empty());
}

#[tokio::test]
async fn a_program_without_sse_takes_such_a_server_only_behind_the_gateway() {
    let server = json!({ "type": "sse", "url": "https://mcp.example.com/sse", "tools": { "include": ["a"] } });
    for program in ["codex", "pi", "deepseek-harness", "opencode-2"] {
        let agent = json!({ "program": program, "mcp_servers": { "old": server } });
        let mut world = World::new();
        assert!(world.check(&agent).await.is_err(), "{program}");
        world.context = world.context.gateway("http://127.0.0.1:7000".parse().unwrap());
        let prepared = world.prepare(&agent).await.unwrap();
        assert_eq!(prepared.gateway_servers().len(), 1, "{program}");
        assert_eq!(hosts(&prepared), [""; 0], "{program}");
    }
}

#[tokio::test]
async fn one_that_only_the_sandbox_could_connect_to_stays_direct() {
    let mut world = World::new();
    world.context = profile(json!({ "networking": { "type": "unrestricted" } }))
        .gateway("http://127.0.0.1:7000".parse().unwrap());
    for server in [
        json!({ "type": "sse", "url": "http://localhost:3845/sse" }),
        json!({ "type": "sse", "url": "https://mcp.example.com/sse", "headers": { "X-Key": "${KEY}" } }),
    ] {
        let checked = world
            .check(&json!({ "program": "claude-code", "mcp_servers": { "old": server } }))
            .await;
        assert_eq!(
            checked.map(|checked| checked.gateway_servers().len()).map_err(|it| codes(&it)),
            Ok(0)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_not_sent_the_credential_of_the_server_that_had_its_name() {
    let earlier = Server::start(mcp::handle);
    let served = Served::with(json!({ "url": earlier.url("/") })).await;
    served.post(&[], tool_call("nap")).text();

    let upstream = over_sse("/messages?token=astrabox-secret-token&session=");
    served.attach("s", json!({ "type": "sse", "url": upstream.url("/sse") })).await.unwrap();
    open(&served);
    assert!(!format!("{:?}", upstream.take_requests()).contains("hidden"));
}
