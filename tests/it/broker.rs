//! The broker, against servers that page, stall and crash. The conformance suite has the real ones.

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{Broker, BrokerServer, CallError, Health, Request, Response, Settings};
use astrabox::mcp::scopes::BrokerOptions;
use serde_json::{Value, json};
use testkit::http::{Server, respond_json};
use testkit::mcp::{self, inspected};
use testkit::within;

use crate::world::{listing, server};

fn entry(name: &str, definition: Value) -> BrokerServer {
    BrokerServer {
        server: server(name, definition),
        options: BrokerOptions::default(),
        policy: listing(&["127.0.0.1"]).policy(),
        credential: Credential::None,
    }
}

fn settings() -> Settings {
    Settings::default().variables(
        [("PATH", "/usr/bin:/bin"), ("GIVEN", "given"), ("PRIVATE", "private")]
            .map(|(name, value)| (name.into(), value.into())),
    )
}

/// Lists 60 tools, ten a page.
fn many() -> Server {
    Server::start(|request, reply| {
        let message = request.json();
        if message["method"] != "tools/list" {
            return mcp::handle(request, reply);
        }
        let page: usize =
            message["params"]["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
        let nouns = [
            "Invoice", "Ticket", "Branch", "Calendar", "Photo", "Entry", "Lamp", "Order", "Song",
            "Route",
        ];
        let name = |noun| {
            format!("{}{noun}", ["list", "create", "delete", "close", "rename", "share"][page])
        };
        let tools = nouns.map(|noun| json!({ "name": name(noun), "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } }));
        let result =
            json!({ "tools": tools, "nextCursor": (page < 5).then(|| (page + 1).to_string()) });
        respond_json(
            reply,
            200,
            &json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }),
        )
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_gets_the_pinned_tools_the_best_sixteen_and_two_for_the_rest() {
    let upstream = many();
    let mut all = entry(
        "s",
        json!({ "url": upstream.url("/mcp"), "headers": { "X": "${GIVEN}" }, "tools": { "exclude": ["deleteTicket"] } }),
    );
    all.options.pin.insert("shareSong".into());
    let broker = Broker::start([all], settings());
    broker.settled().await;
    assert_eq!((broker.tools().len(), broker.status()[0].tools.len()), (59, 60));
    assert!(broker.tools().iter().all(|tool| tool.annotations.is_none()));

    let names =
        Vec::from_iter(broker.select("please close my tickets").into_iter().map(|tool| tool.name));
    assert_eq!(
        (names.len(), &names[..2], &names[17..]),
        (
            19,
            &["s__shareSong", "s__closeTicket"].map(String::from)[..],
            &["mcp_search_tools", "mcp_call"].map(String::from)[..]
        )
    );
    let found = broker
        .call_named("mcp_search_tools", json!({ "query": "delete ticket", "limit": 50 }))
        .await
        .unwrap()
        .to_string();
    assert!(
        found.contains("s__deleteLamp")
            && !found.contains("deleteTicket")
            && !found.contains("listLamp")
    );
    let result = broker
        .call_named("mcp_call", json!({ "name": "s__listLamp", "arguments": {} }))
        .await
        .unwrap();
    assert_eq!(inspected(&result.to_string()).unwrap()["headers"]["x"], "given");

    upstream.take_requests();
    for refused in [
        broker.call("s", "deleteTicket", json!({})).await,
        broker.call_named("mcp_call", json!({ "name": "s__deleteTicket" })).await,
        broker.call("s", "unlisted", json!({})).await,
    ] {
        assert!(matches!(refused, Err(CallError::UnknownTool(_))));
    }
    assert!(upstream.take_requests().iter().all(|request| request.method != "POST"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_hangs_crashes_or_is_missing_holds_up_no_other() {
    let upstream = Server::start(mcp::handle);
    let servers = [
        entry("crashes", json!({ "command": "sh", "args": ["-c", "exit 3"] })),
        entry("fine", json!({ "url": upstream.url("/mcp") })),
        entry("hangs", json!({ "command": "sleep", "args": ["600"], "connectTimeoutMs": 600_000 })),
        entry("late", json!({ "command": "sleep", "args": ["600"], "connectTimeoutMs": 50 })),
        entry("missing", json!({ "command": "no-such-command" })),
        entry("off", json!({ "command": "x", "disabled": true })),
        entry("unset", json!({ "command": "${UNSET}" })),
    ];
    let broker = Broker::start(servers, settings());
    assert!(broker.call_named("fine__nap", Value::Null).await.is_ok());
    assert!(within(30, || broker
        .status()
        .iter()
        .filter(|each| each.health == Health::Connecting)
        .count()
        == 1));
    let expected = [
        "exit status: 3",
        "Connected",
        "Connecting",
        "didn't answer",
        "can't be started",
        "Disabled",
        "`UNSET` is not set",
    ];
    for (status, expected) in broker.status().iter().zip(expected) {
        assert!(format!("{:?}", status.health).contains(expected), "{status:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_call_and_cancel_and_limits_of_time_and_text_hold() {
    let upstream = Server::start(mcp::handle);
    let mut hurried = entry("hurried", json!({ "url": upstream.url("/mcp"), "timeoutMs": 1000 }));
    hurried.options.max_output_chars = Some(5);
    let broker =
        Broker::start([hurried, entry("s", json!({ "url": upstream.url("/mcp") }))], settings());
    let result = broker.call("hurried", "nap", Value::Null).await.unwrap();
    assert_eq!(
        [&result["content"][0]["text"], &result["content"][1]["text"]],
        ["slept", "[5 more characters were cut]"]
    );

    let message = |text: &str| serde_json::from_str::<Request>(text).unwrap();
    let call = tokio::spawn(broker.handle(message(r#"{"type": "mcp_call", "id": 1, "server": "s", "tool": "nap", "arguments": {"ms": 30000}}"#)));
    assert!(within(30, || upstream
        .take_requests()
        .iter()
        .any(|request| request.json()["params"]["arguments"]["ms"] == 30000)));
    assert_eq!(
        broker.handle(message(r#"{"type": "mcp_cancel", "id": 1}"#)).await,
        Response::Cancelled { id: 1, found: true }
    );
    let answer: Response = serde_json::from_value(json!(call.await.unwrap())).unwrap();
    assert_eq!(answer, Response::Called { id: 1, outcome: Err(CallError::Cancelled) });
    assert!(within(30, || upstream
        .take_requests()
        .iter()
        .any(|request| request.json()["method"] == "notifications/cancelled")));
    assert_eq!(
        broker.call("hurried", "nap", json!({ "ms": 30000 })).await,
        Err(CallError::TimedOut)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_gets_few_variables_and_all_that_it_started_ends_with_the_broker() {
    let directory = tempfile::tempdir().unwrap();
    let script = "env > env; (while touch alive; do sleep 0.05; done) & wait";
    let child = entry(
        "s",
        json!({ "command": "sh", "args": ["-c", script], "env": { "OWN": "${GIVEN}" } }),
    );
    let (broker, alive) = (
        Broker::start([child], settings().directory(directory.path())),
        directory.path().join("alive"),
    );
    assert!(within(30, || alive.exists()));
    let variables = std::fs::read_to_string(directory.path().join("env")).unwrap();
    assert!(
        variables.contains("OWN=given")
            && variables.contains("PATH=")
            && !variables.contains("PRIVATE")
    );
    drop(broker);
    assert!(within(30, || {
        drop(std::fs::remove_file(&alive));
        !within(1, || alive.exists())
    }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_changes_is_followed() {
    let changed = std::sync::atomic::AtomicBool::new(false);
    let upstream = Server::start(move |request, reply| {
        let (message, ordering) = (request.json(), std::sync::atomic::Ordering::SeqCst);
        let Some(mut answer) = mcp::answer(&message, Some(request)) else {
            return mcp::handle(request, reply);
        };
        if message["method"] == "tools/list" && changed.load(ordering) {
            answer["result"]["tools"][0]["name"] = "fresh".into();
        }
        let news = message["method"] == "tools/call" && !changed.swap(true, ordering);
        let notice = if news {
            "data: {\"jsonrpc\": \"2.0\", \"method\": \"notifications/tools/list_changed\"}\n\n"
        } else {
            ""
        };
        testkit::http::respond(
            reply,
            200,
            &["Content-Type: text/event-stream"],
            format!("{notice}data: {answer}\n\n"),
        )
    });
    let broker = Broker::start([entry("s", json!({ "url": upstream.url("/mcp") }))], settings());
    broker.call("s", "nap", Value::Null).await.unwrap();
    assert!(within(30, || broker.tools().iter().any(|tool| tool.name == "s__fresh")));
}
