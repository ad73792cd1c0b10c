//! The broker before servers as they really are. One bad tool, page, message or call costs only
//! itself.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{Broker, CallError, Health, Request as BrokerRequest, Response};
use serde_json::{Value, json};
use testkit::http::{Reply, Request, Server, begin, chunk, respond};
use testkit::{mcp, within};

use crate::broker::{entry, settings};

async fn connect(upstream: &Server, path: &str) -> Broker {
    let broker = Broker::start([entry("s", json!({ "url": upstream.url(path) }))], settings());
    broker.settled().await;
    broker
}

/// The usual server, but for the requests of one method.
fn with_method(
    method: &'static str,
    handler: impl Fn(&Request, Reply<'_>) -> io::Result<()> + Send + Sync + 'static,
) -> Server {
    Server::start(move |request, reply| {
        if request.json()["method"] == method {
            handler(request, reply)
        } else {
            mcp::handle(request, reply)
        }
    })
}

/// An answer with this text for its result, be it JSON or not.
fn answer_with(request: &Request, result: impl ToString) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{}}}"#, request.json()["id"], result.to_string())
}

fn respond_result(request: &Request, reply: Reply<'_>, result: impl ToString) -> io::Result<()> {
    respond(reply, 200, &["Content-Type: application/json"], answer_with(request, result))
}

fn tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" } })
}

fn tool_names(broker: &Broker) -> Vec<String> {
    broker.tools().into_iter().map(|tool| tool.tool).collect()
}

fn left_out(broker: &Broker) -> Vec<String> {
    broker.status()[0].left_out.iter().map(ToString::to_string).collect()
}

fn count(requests: &[Request], method: &str) -> usize {
    requests.iter().filter(|request| request.json()["method"] == method).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_answer_fails_its_call_with_the_reason_and_the_session_goes_on() {
    let upstream = with_method("tools/call", |request, reply| {
        let as_event = |reply: Reply<'_>, message: String| {
            respond(
                reply,
                200,
                &["Content-Type: text/event-stream"],
                format!("data: {message}\n\n"),
            )
        };
        match request.json()["params"]["arguments"]["fault"].as_str().unwrap_or_default() {
            "429" => respond(reply, 429, &["Retry-After: 7"], "slow down"),
            "502" => respond(reply, 502, &[], "<html>"),
            "400" => respond(
                reply,
                400,
                &[],
                r#"{"id":null,"error":{"code":-32700,"message":"too deep"}}"#,
            ),
            "NaN" => as_event(reply, answer_with(request, r#"{"structuredContent":{"mean":NaN}}"#)),
            "surrogate" => {
                as_event(reply, answer_with(request, r#"{"content":[{"text":"\ud83d"}]}"#))
            }
            "text" => respond_result(request, reply, r#""done""#),
            "cut" => as_event(reply, "{}".to_owned()),
            "hang up" => Err(io::ErrorKind::Other.into()),
            _ => mcp::handle(request, reply),
        }
    });
    let broker = connect(&upstream, "/").await;
    for (fault, reason) in [
        ("429", "429 Too Many Requests; it asks to wait 7 s"),
        ("502", "502 Bad Gateway"),
        ("400", "too deep"),
        ("NaN", "`NaN`"),
        ("surrogate", "surrogate"),
        ("text", "not an object"),
        ("cut", "before it answered"),
        ("hang up", "not available"),
    ] {
        let error =
            broker.call("s", "nap", json!({ "fault": fault })).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{fault}: {error}");
        assert_eq!(broker.status()[0].health, Health::Connected, "{fault}");
    }
    assert!(broker.call("s", "nap", Value::Null).await.is_ok());
    assert_eq!(count(&upstream.take_requests(), "initialize"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commands_log_lines_and_bad_answer_cost_no_other_call() {
    let initialized = mcp::answer(&json!({ "id": 0, "method": "initialize" }), None).unwrap();
    let listed = json!({ "id": 1, "result": { "tools": [tool("a")] } });
    let script = format!(
        r#"echo starting; read -r _; echo '{initialized}'; read -r _; read -r _
           echo '{{"id":null,"error":{{"code":-32601,"message":"what?"}}}}'; echo '{listed}'
           read -r _; echo '{{"id":2,"result":{{"n":NaN}}}}'
           read -r _; echo '[debug]'; echo '{{"error":"cache miss"}}'
           echo '{{"id":3,"result":{{"n":1}}}}'; read -r _"#
    );
    let broker =
        Broker::start([entry("s", json!({ "command": "sh", "args": ["-c", script] }))], settings());
    assert!(matches!(broker.call("s", "a", Value::Null).await, Err(CallError::UnusableResult(_))));
    assert_eq!(broker.call("s", "a", Value::Null).await, Ok(json!({ "n": 1 })));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_tool_is_left_out_with_the_reason_and_an_odd_schema_is_kept() {
    let odd = json!({ "oneOf": [{ "$ref": "#/$defs/a" }], "properties": { "a": { "type": ["string", "null"] } } });
    let tools = format!(
        r#"{{"name":"null","inputSchema":null}}, {{"name":"nan","inputSchema":{{"default":NaN}}}}, 7,
           {{"name":"odd","description":null,"annotations":[],"inputSchema":{odd}}}"#
    );
    let upstream = with_method("tools/list", move |request, reply| {
        respond_result(request, reply, format!(r#"{{"tools":[{tools}]}}"#))
    });
    let broker = connect(&upstream, "/").await;
    assert_eq!(Vec::from_iter(broker.tools().into_iter().map(|tool| tool.input_schema)), [odd]);
    assert_eq!(
        left_out(&broker),
        [
            "the tool `nan` is left out: its definition holds `NaN` or `Infinity`, which JSON doesn't have",
            "the tool `null` is left out: its definition has no object as its `inputSchema`",
            "a part of the list of tools is left out: 1 of its entries had no name",
        ]
    );
    let error = broker.call_named("s__null", Value::Null).await.unwrap_err();
    assert!(error.to_string().contains("`inputSchema`"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_way_of_paging_gives_all_the_tools() {
    let upstream = with_method("tools/list", |request, reply| {
        let message = request.json();
        let (name, next) = match (request.path(), message["params"]["cursor"].as_str()) {
            ("/empty-is-a-cursor", None) => ("a", json!("")),
            ("/empty-is-a-cursor", Some(_)) => ("b", Value::Null),
            ("/empty-is-the-end" | "/empty-is-refused", Some("2")) => ("b", json!("")),
            ("/empty-is-refused", Some("")) => return respond(reply, 400, &[], ""),
            ("/never-advances", Some(_)) => ("b", json!("2")),
            _ => ("a", json!("2")),
        };
        respond_result(request, reply, json!({ "tools": [tool(name)], "nextCursor": next }))
    });
    for path in ["/empty-is-a-cursor", "/empty-is-the-end", "/empty-is-refused", "/never-advances"]
    {
        let broker = connect(&upstream, path).await;
        assert_eq!(tool_names(&broker), ["a", "b"], "{path}");
        assert_eq!(left_out(&broker), [""; 0], "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_that_fails_leaves_the_earlier_ones_and_is_asked_for_again() {
    let is_failing = std::sync::Arc::new(Mutex::new(true));
    let fails = is_failing.clone();
    let upstream =
        with_method(
            "tools/list",
            move |request, reply| match &request.json()["params"]["cursor"] {
                Value::Null => respond_result(
                    request,
                    reply,
                    json!({ "tools": [tool("a")], "nextCursor": "2" }),
                ),
                _ if *fails.lock().unwrap() => respond(reply, 429, &[], ""),
                _ => respond_result(request, reply, json!({ "tools": [tool("b")] })),
            },
        );
    let broker = connect(&upstream, "/").await;
    assert_eq!(tool_names(&broker), ["a"]);
    assert!(left_out(&broker)[0].contains("page 2 failed: the server answers 429"));

    *is_failing.lock().unwrap() = false;
    assert!(within(60, || tool_names(&broker) == ["a", "b"]));
    assert_eq!(left_out(&broker), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_the_server_forgot_is_opened_again_and_the_call_runs_once() {
    let anonymous = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"who?"}}"#;
    for (status, body) in [(404, ""), (400, "No valid session ID provided"), (200, anonymous)] {
        let current = std::sync::Arc::new(AtomicUsize::new(0));
        let session = current.clone();
        let upstream = Server::start(move |request, reply| {
            let id = session.load(Ordering::SeqCst).to_string();
            if request.json()["method"] == "initialize" {
                let answer = mcp::answer(&request.json(), None).unwrap().to_string();
                return respond(reply, 200, &[&format!("Mcp-Session-Id: {id}")], answer);
            }
            if request.header("mcp-session-id") != Some(&id) {
                return respond(reply, status, &[], body);
            }
            mcp::handle(request, reply)
        });
        let broker = connect(&upstream, "/").await;
        current.store(1, Ordering::SeqCst);
        assert!(broker.call("s", "nap", Value::Null).await.is_ok(), "{status}");

        let mut requests = upstream.take_requests();
        requests.retain(|request| request.header("mcp-session-id") == Some("1"));
        assert_eq!(count(&requests, "tools/call"), 1, "{status}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_is_not_started_again_when_its_session_is_forgotten() {
    let upstream = Server::start(|request, reply| match request.json()["method"].as_str() {
        Some("initialize") => {
            let capabilities =
                json!({ "tools": {}, "tasks": { "requests": { "tools": { "call": {} } } } });
            let result = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities });
            respond(reply, 200, &["Mcp-Session-Id: 1"], answer_with(request, result))
        }
        Some("tools/list") => {
            let tool = json!({ "name": "t", "inputSchema": {}, "execution": { "taskSupport": "required" } });
            respond_result(request, reply, json!({ "tools": [tool] }))
        }
        Some("tools/call") => respond_result(request, reply, json!({ "task": { "taskId": "1" } })),
        _ => respond(reply, 404, &[], ""),
    });
    assert!(connect(&upstream, "/").await.call("s", "t", Value::Null).await.is_err());
    assert_eq!(count(&upstream.take_requests(), "tools/call"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_ends_early_is_resumed_and_its_ping_answered() {
    let answer = Mutex::new(String::new());
    let upstream = Server::start(move |request, reply| {
        let events = if request.json()["method"] == "tools/call" {
            *answer.lock().unwrap() = answer_with(request, r#"{"n":1}"#);
            "id: e1\nretry: 10\ndata: {\"id\":\"p\",\"method\":\"ping\"}\n\n".to_owned()
        } else if request.header("last-event-id") == Some("e1") {
            format!("data: {}\n\n", answer.lock().unwrap())
        } else {
            return mcp::handle(request, reply);
        };
        begin(reply, "text/event-stream")?;
        chunk(reply, events)?;
        chunk(reply, "")
    });
    let broker = connect(&upstream, "/").await;
    assert_eq!(broker.call("s", "nap", Value::Null).await, Ok(json!({ "n": 1 })));
    let pong = json!({ "jsonrpc": "2.0", "id": "p", "result": {} });
    assert!(within(30, || upstream.take_requests().iter().any(|request| request.json() == pong)));
}

#[tokio::test(flavor = "multi_thread")]
async fn numbers_keep_their_digits_both_ways() {
    const NUMBERS: &str =
        r#"{"wei":20000000000000000001,"rate":0.10000000000000000001,"price":1.10}"#;
    let upstream = with_method("tools/call", |request, reply| {
        respond_result(
            request,
            reply,
            format!(
                r#"{{"content":[{{"text":"{}"}}],"structuredContent":{NUMBERS}}}"#,
                "x".repeat(200)
            ),
        )
    });
    let mut server = entry("s", json!({ "url": upstream.url("/") }));
    server.options.max_output_chars = Some(100);
    let broker = Broker::start([server], settings());
    let through_budget = format!(
        r#""server":"","tool":"mcp_call","arguments":{{"name":"s__nap","arguments":{NUMBERS}}}"#
    );
    for call in [format!(r#""server":"s","tool":"nap","arguments":{NUMBERS}"#), through_budget] {
        let request: BrokerRequest =
            serde_json::from_str(&format!(r#"{{{call},"id":1,"type":"mcp_call"}}"#)).unwrap();
        let sent_back = serde_json::to_string(&broker.handle(request).await).unwrap();
        let Ok(Response::Called { outcome: Ok(result), .. }) = serde_json::from_str(&sent_back)
        else {
            panic!("{sent_back}")
        };
        assert!(result.as_str().contains(NUMBERS), "{result}");
        let received = upstream.take_requests();
        assert!(
            received.iter().any(|request| String::from_utf8_lossy(&request.body).contains(NUMBERS))
        );
    }
}

/// A server of the stateless revision, with the one tool `t`.
fn stateless(
    schema: Value,
    handler: impl Fn(&str, &Value) -> Value + Send + Sync + 'static,
) -> Server {
    Server::start(move |request, reply| {
        let message = request.json();
        let result = match request.header("mcp-method") {
            None => {
                return respond(
                    reply,
                    400,
                    &[],
                    r#"{"id":0,"error":{"code":-32022,"message":"too old"}}"#,
                );
            }
            Some("server/discover") => {
                json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } })
            }
            Some("tools/list") => json!({ "tools": [{ "name": "t", "inputSchema": schema }] }),
            Some(method) => handler(method, &message["params"]),
        };
        respond_result(request, reply, result)
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stateless_server_gets_its_state_back_and_the_headers_that_it_asks_for() {
    let schema =
        json!({ "properties": { "region": { "type": "string", "x-mcp-header": "Region" } } });
    let upstream = stateless(schema, |_, params| match params["requestState"].as_str() {
        None => json!({ "resultType": "input_required", "requestState": "half" }),
        Some(state) => json!({ "got": state }),
    });
    let result = connect(&upstream, "/").await.call("s", "t", json!({ "region": "eu" })).await;
    assert_eq!(result, Ok(json!({ "got": "half" })));
    let last = upstream.take_requests().pop().unwrap();
    assert_eq!([last.header("mcp-name"), last.header("mcp-param-region")], [Some("t"), Some("eu")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_that_wants_a_persons_input_says_so() {
    let upstream = stateless(
        json!({}),
        |_, _| json!({ "resultType": "input_required", "inputRequests": { "a": {} } }),
    );
    let error = connect(&upstream, "/").await.call("s", "t", Value::Null).await.unwrap_err();
    assert!(error.to_string().contains("asks for a person's"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_is_followed_to_its_result_and_cancelled_with_its_call() {
    let polls = AtomicUsize::new(0);
    let upstream =
        stateless(json!({}), move |method, params| match (method, params["taskId"].as_str()) {
            ("tools/call", _) => {
                json!({ "resultType": "task", "taskId": params["arguments"]["task"] })
            }
            (_, Some("short")) if polls.fetch_add(1, Ordering::SeqCst) == 2 => {
                json!({ "status": "completed", "result": { "n": 1 } })
            }
            (_, Some("failing")) => {
                json!({ "status": "failed", "error": { "code": 1, "message": "no room" } })
            }
            _ => json!({ "status": "working" }),
        });
    let broker = Broker::start(
        [entry("s", json!({ "url": upstream.url("/"), "timeoutMs": 2000 }))],
        settings(),
    );
    let call = |task: &str| broker.call("s", "t", json!({ "task": task }));
    assert_eq!(call("short").await, Ok(json!({ "n": 1 })));
    assert_eq!(call("failing").await, Err(CallError::Refused("no room".into())));
    assert_eq!(call("endless").await, Err(CallError::TimedOut));
    let cancels_it = |request: &Request| {
        let message = request.json();
        message["method"] == "tasks/cancel" && message["params"]["taskId"] == "endless"
    };
    assert!(within(30, || upstream.take_requests().iter().any(cancels_it)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_that_turns_out_to_be_sse_works_and_an_overloaded_one_is_not_tried_so() {
    let old = mcp::over_sse("/messages?session=");
    assert!(connect(&old, "/sse").await.call("s", "nap", Value::Null).await.is_ok());

    let overloaded = Server::start(|_, reply| respond(reply, 503, &[], ""));
    let health = connect(&overloaded, "/").await.status().remove(0).health;
    assert_eq!(health, Health::Failed("the server answers 503 Service Unavailable".into()));
    assert_eq!(overloaded.take_requests().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notification_may_be_answered_with_any_status() {
    for status in [200, 204, 400] {
        let upstream = with_method("notifications/initialized", move |_, reply| {
            respond(reply, status, &[], "")
        });
        assert_eq!(tool_names(&connect(&upstream, "/").await), mcp::TOOLS, "{status}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_token_is_not_a_missing_sign_in() {
    let upstream = with_method("tools/call", |_, reply| respond(reply, 401, &[], ""));
    let mut server = entry("s", json!({ "url": upstream.url("/") }));
    server.credential = Credential::Token("expired".into());
    let broker = Broker::start([server], settings());
    assert_eq!(broker.call("s", "nap", Value::Null).await, Err(CallError::CredentialRejected));
    assert!(within(30, || broker.status()[0].health == Health::CredentialRejected));
}
