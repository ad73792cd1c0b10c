//! The broker, against servers that page, stall and crash. The conformance suite has the real ones.

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{Broker, BrokerServer, CallError, Health, Request, Response, Settings};
use astrabox::mcp::scopes::BrokerOptions;
use serde_json::{Value, json};
use testkit::http::{Server, respond_json};
use testkit::mcp::{self, inspected};
use testkit::within;

use crate::world::{listing, server};

pub(crate) fn entry(name: &str, definition: Value) -> BrokerServer {
    BrokerServer {
        server: server(name, definition),
        options: BrokerOptions::default(),
        policy: listing(&["127.0.0.1"]).policy(),
        credential: Credential::None,
    }
}

pub(crate) fn settings() -> Settings {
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
        let tools = nouns.map(|noun| {
            json!({
                "name": name(noun),
                "inputSchema": { "type": "object" },
                "annotations": { "readOnlyHint": true },
            })
        });
        let result =
            json!({ "tools": tools, "nextCursor": (page < 5).then(|| (page + 1).to_string()) });
        respond_json(
            reply,
            200,
            &json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }),
        )
    })
}

/// A broker for [`many`], with `deleteTicket` excluded and `shareSong` pinned.
async fn broker_for(upstream: &Server) -> Broker {
    let definition = json!({
        "url": upstream.url("/mcp"),
        "headers": { "X": "${GIVEN}" },
        "tools": { "exclude": ["deleteTicket"] },
    });
    let mut server = entry("s", definition);
    server.options.pin.insert("shareSong".into());
    let broker = Broker::start([server], settings());
    broker.settled().await;
    broker
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_is_listed_without_the_servers_hints() {
    let upstream = many();
    let broker = broker_for(&upstream).await;
    assert_eq!(broker.tools().len(), 59);
    assert_eq!(broker.status()[0].tools.len(), 60);
    assert!(broker.tools().iter().all(|tool| tool.annotations.is_none()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_gets_the_pinned_tools_the_best_sixteen_and_two_for_the_rest() {
    let upstream = many();
    let selected = broker_for(&upstream).await.select("please close my tickets");
    let names: Vec<&str> = selected.iter().map(|tool| tool.name.as_str()).collect();
    assert_eq!(names.len(), 19);
    assert_eq!(names[..2], ["s__shareSong", "s__closeTicket"]);
    assert_eq!(names[17..], ["mcp_search_tools", "mcp_call"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_outside_the_budget_can_be_searched_for_and_called() {
    let upstream = many();
    let broker = broker_for(&upstream).await;
    let query = json!({ "query": "delete ticket", "limit": 50 });
    let found = broker.call_named("mcp_search_tools", query).await.unwrap().to_string();
    assert!(found.contains("s__deleteLamp"), "{found}");
    assert!(!found.contains("deleteTicket"), "{found}");
    assert!(!found.contains("listLamp"), "{found}");

    let call = json!({ "name": "s__listLamp", "arguments": {} });
    let result = broker.call_named("mcp_call", call).await.unwrap();
    assert_eq!(inspected(&result.to_string()).unwrap()["headers"]["x"], "given");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_to_an_excluded_or_unlisted_tool_never_reaches_the_server() {
    let upstream = many();
    let broker = broker_for(&upstream).await;
    upstream.take_requests();
    for refused in [
        broker.call("s", "deleteTicket", json!({})).await,
        broker.call_named("mcp_call", json!({ "name": "s__deleteTicket" })).await,
        broker.call("s", "unlisted", json!({})).await,
    ] {
        assert!(matches!(refused, Err(CallError::UnknownTool(_))), "{refused:?}");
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
    let connecting =
        || broker.status().iter().filter(|status| status.health == Health::Connecting).count();
    assert!(within(30, || connecting() == 1));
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
async fn a_result_is_cut_to_the_servers_limit() {
    let upstream = Server::start(mcp::handle);
    let mut server = entry("s", json!({ "url": upstream.url("/mcp") }));
    server.options.max_output_chars = Some(5);
    let result = Broker::start([server], settings()).call("s", "nap", Value::Null).await.unwrap();
    assert_eq!(result["content"][0]["text"], "slept");
    assert_eq!(result["content"][1]["text"], "[5 more characters were cut]");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_ends_at_its_servers_timeout() {
    let upstream = Server::start(mcp::handle);
    let server = entry("s", json!({ "url": upstream.url("/mcp"), "timeoutMs": 1000 }));
    let broker = Broker::start([server], settings());
    assert_eq!(broker.call("s", "nap", json!({ "ms": 30000 })).await, Err(CallError::TimedOut));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_cancels_a_call_at_the_server_too() {
    let upstream = Server::start(mcp::handle);
    let broker = Broker::start([entry("s", json!({ "url": upstream.url("/mcp") }))], settings());
    let send = |message: Value| broker.handle(serde_json::from_value::<Request>(message).unwrap());
    let has_received = |method: &str| {
        upstream.take_requests().iter().any(|request| request.json()["method"] == method)
    };

    let call = tokio::spawn(send(json!({
        "type": "mcp_call",
        "id": 1,
        "server": "s",
        "tool": "nap",
        "arguments": { "ms": 30000 },
    })));
    assert!(within(30, || has_received("tools/call")));
    let cancelled = send(json!({ "type": "mcp_cancel", "id": 1 })).await;
    assert_eq!(cancelled, Response::Cancelled { id: 1, found: true });

    let answer: Response = serde_json::from_value(json!(call.await.unwrap())).unwrap();
    assert_eq!(answer, Response::Called { id: 1, outcome: Err(CallError::Cancelled) });
    assert!(within(30, || has_received("notifications/cancelled")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_gets_its_own_variables_and_few_others() {
    let directory = tempfile::tempdir().unwrap();
    let script = "env > written; mv written env; sleep 600";
    let child = json!({ "command": "sh", "args": ["-c", script], "env": { "OWN": "${GIVEN}" } });
    let _broker = Broker::start([entry("s", child)], settings().directory(directory.path()));

    let path = directory.path().join("env");
    assert!(within(30, || path.exists()));
    let variables = std::fs::read_to_string(path).unwrap();
    assert!(variables.contains("OWN=given"), "{variables}");
    assert!(variables.contains("PATH="), "{variables}");
    assert!(!variables.contains("PRIVATE"), "{variables}");
}

#[tokio::test(flavor = "multi_thread")]
async fn all_that_a_child_started_ends_with_the_broker() {
    let directory = tempfile::tempdir().unwrap();
    let script = "(while touch alive; do sleep 0.05; done) & wait";
    let child = entry("s", json!({ "command": "sh", "args": ["-c", script] }));
    let broker = Broker::start([child], settings().directory(directory.path()));
    let alive = directory.path().join("alive");
    assert!(within(30, || alive.exists()));

    drop(broker);
    let has_stopped = || {
        let _ = std::fs::remove_file(&alive);
        !within(1, || alive.exists())
    };
    assert!(within(30, has_stopped));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_changes_is_followed() {
    let changed = std::sync::atomic::AtomicBool::new(false);
    let upstream = Server::start(move |request, reply| {
        let message = request.json();
        let ordering = std::sync::atomic::Ordering::SeqCst;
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
