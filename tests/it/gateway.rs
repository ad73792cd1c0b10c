//! The gateway, between a plain client and real sockets.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, mpsc};

use astrabox::mcp::Credential;
use astrabox::mcp::gateway::{Gateway, Limits, Listener, Sandbox, State};
use astrabox::{Code, Diagnostic};
use serde_json::{Value, json};
use testkit::client::{Response, send};
use testkit::http::{Server, begin, chunk, respond, respond_json};
use testkit::mcp::{self, inspected};

use crate::world::{dialer, listing, parse_vault, server, tool_call};

/// A sandbox of a gateway, and its listener on loopback.
pub(crate) struct Served {
    pub sandbox: Sandbox,
    pub listener: Listener,
}

impl Served {
    pub(crate) async fn on(gateway: &Gateway) -> Self {
        let sandbox = gateway.sandbox("test", listing(&["127.0.0.1"]).policy());
        Self { listener: sandbox.listen("127.0.0.1:0".parse().unwrap()).await.unwrap(), sandbox }
    }

    /// With one server, named `s`, that gets the token `hidden`.
    pub(crate) async fn with(definition: Value) -> Self {
        let served = Self::on(&gateway()).await;
        let credential = Credential::Token("hidden".into());
        served.sandbox.attach(&server("s", definition), credential).await.unwrap();
        served
    }

    pub(crate) async fn attach(&self, name: &str, definition: Value) -> Result<(), Diagnostic> {
        self.sandbox.attach(&server(name, definition), Credential::None).await
    }

    pub(crate) fn address(&self) -> std::net::SocketAddr {
        self.listener.address().unwrap()
    }

    pub(crate) fn url(&self, name: &str) -> String {
        format!("http://{}/{name}/mcp", self.address())
    }

    pub(crate) fn post(&self, headers: &[&str], body: impl AsRef<[u8]>) -> Response {
        send("POST", &self.url("s"), headers, body)
    }

    pub(crate) fn state(&self) -> State {
        self.sandbox.status().pop().unwrap().state
    }
}

pub(crate) fn gateway() -> Gateway {
    Gateway::new(dialer().build())
}

/// Opens a stream with one event, and sends each further piece when it is told to.
pub(crate) fn streaming() -> (Server, mpsc::Sender<&'static str>) {
    let (sender, pieces) = mpsc::channel();
    let pieces = Mutex::new(pieces);
    let server = Server::start(move |_, reply| {
        begin(reply, "text/event-stream")?;
        chunk(reply, "data: first\n\n")?;
        pieces.lock().unwrap().iter().try_for_each(|piece: &str| chunk(reply, piece))
    });
    (server, sender)
}

/// What `inspect` saw of a call with these headers.
fn inspect(served: &Served, headers: &[&str]) -> Value {
    inspected(&served.post(headers, tool_call("inspect")).text()).unwrap()
}

/// A gateway with the secret `key` for loopback, and `other` for another host.
fn gateway_with_secrets() -> Gateway {
    let secrets = json!({
        "key": { "value": "a/b", "hosts": ["127.0.0.1"] },
        "other": { "value": "x", "hosts": ["a.example"] },
    });
    gateway().vault(Arc::new(parse_vault(&json!({ "secrets": secrets }))))
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_are_filled_in_and_the_sandbox_cannot_replace_them() {
    let upstream = Server::start(mcp::handle);
    let served = Served::on(&gateway_with_secrets()).await;
    let url = upstream.url("/mcp?k={{secret:key}}");
    let definition = json!({ "url": url, "headers": { "X-Key": "{{secret:key}}" } });
    served.attach("s", definition).await.unwrap();

    let forged_url = served.url("s") + "?k=forged";
    let response = send("POST", &forged_url, &["X-Key: forged"], tool_call("inspect"));
    let seen = inspected(&response.text()).unwrap();
    assert_eq!(seen["target"], "/mcp?k=a%2Fb");
    assert_eq!(seen["headers"]["x-key"], "a/b");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_for_another_host_is_refused() {
    let served = Served::on(&gateway_with_secrets()).await;
    let attached = served.attach("s", json!({ "url": "http://127.0.0.1:1/{{secret:other}}" }));
    assert_eq!(attached.await.unwrap_err().code, Code::SecretHostRefused);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_gateways_current_credential_goes_to_the_server() {
    let upstream = Server::start(mcp::handle);
    let served = Served::with(json!({ "url": upstream.url("/mcp") })).await;
    for (credential, expected) in [
        (Credential::None, Value::Null),
        (Credential::Token("rotated".into()), json!("Bearer rotated")),
    ] {
        served.sandbox.rotate("s", credential).await.unwrap();
        let seen =
            inspect(&served, &["Authorization: Bearer mine", "Cookie: c=d", "Mcp-Session-Id: 1"]);
        assert_eq!(seen["headers"]["authorization"], expected);
        assert_eq!(seen["headers"]["cookie"], Value::Null);
        assert_eq!(seen["headers"]["mcp-session-id"], "1");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_servers_cookies_and_challenges_do_not_reach_the_sandbox() {
    let headers = ["Set-Cookie: a=b", "WWW-Authenticate: Bearer", "Mcp-Session-Id: 1"];
    let upstream = Server::start(move |_, reply| respond(reply, 200, &headers, "{}"));
    let served = Served::with(json!({ "url": upstream.url("/mcp") })).await;
    let response = served.post(&[], tool_call("inspect"));
    assert_eq!(response.header("set-cookie"), None);
    assert_eq!(response.header("www-authenticate"), None);
    assert_eq!(response.header("mcp-session-id"), Some("1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_reaches_only_its_own_servers() {
    let upstream = Server::start(mcp::handle);
    let gateway = gateway();
    let ours = Served::on(&gateway).await;
    let theirs = Served::on(&gateway).await;
    ours.attach("s", json!({ "url": upstream.url("/mcp") })).await.unwrap();

    assert_eq!(theirs.post(&[], tool_call("inspect")).status, 404);
    assert_eq!(ours.sandbox.status()[0].last_used, None);
    assert_eq!(ours.post(&[], tool_call("inspect")).status, 200);
    assert!(ours.sandbox.status()[0].last_used.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_a_web_page_could_have_sent_is_refused() {
    let upstream = Server::start(mcp::handle);
    let served = Served::with(json!({ "url": upstream.url("/mcp") })).await;
    for (header, status) in [
        ("Host: evil.example", 403),
        ("Origin: https://evil.example", 403),
        ("Origin: null", 403),
        ("Origin: http://localhost:3000", 200),
        ("Host: [::1]:1", 200),
    ] {
        assert_eq!(served.post(&[header], tool_call("inspect")).status, status, "{header}");
    }
}

/// Two filters that both let `inspect` through, and not `wipe`.
fn filters() -> [Value; 2] {
    [json!({ "exclude": ["wipe"] }), json!({ "include": ["inspect"] })]
}

#[tokio::test(flavor = "multi_thread")]
async fn no_spelling_of_a_call_reaches_a_tool_that_is_filtered_out() {
    let good = tool_call("inspect");
    let bad = tool_call("wipe");
    let call_with = |rest: &str| format!(r#"{{"id":1,"method":"tools/call",{rest}}}"#);
    let bodies = [
        bad.clone(),
        format!("[{good}, {bad}]"),
        format!("\u{feff}{bad}"),
        format!("{good}\n{bad}"),
        bad.replace("wipe", "\\u0077ipe").replace("tools/call", "tools\\/call"),
        bad.replace("wipe", " WIPE"),
        bad.replace("wipe", "wipe\\u0000x"),
        bad.replace("tools/call", "Tools/Call"),
        r#"{"method":"tools/call","params":{"name":"wipe"}}"#.into(),
        call_with(r#""params":["wipe"]"#),
        call_with(r#""params":{"name":["wipe"]}"#),
        call_with(r#""params":{"name":"inspect","n\u0061me":"wipe"}"#),
        call_with(r#""params":{"name":"inspect","Name":"wipe"}"#),
        call_with(r#""params":{"name":"inspect"},"paramſ":{"name":"wipe"}"#),
        call_with(r#""method":"ping","params":{"name":"wipe"}"#),
    ];
    let upstream = Server::start(mcp::handle);
    for tools in filters() {
        let served = Served::with(json!({ "url": upstream.url("/mcp"), "tools": tools })).await;
        for body in &bodies {
            assert!(served.post(&[], body).json()["error"].is_object(), "{body}");
            assert!(upstream.take_requests().is_empty(), "{body}");
        }
        assert_eq!(served.post(&[], &bad).json()["id"], 7);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_filter_holds_for_a_tool_that_a_header_names() {
    let good = &tool_call("inspect");
    let upstream = Server::start(mcp::handle);
    for tools in filters() {
        let served = Served::with(json!({ "url": upstream.url("/mcp"), "tools": tools })).await;
        for (headers, body) in [
            (["Mcp-Method: tools/call", "Mcp-Name: wipe"], good.as_str()),
            (["Mcp-Name: inspect", "Mcp-Name: =?base64?d2lwZQ==?="], good),
            (["Mcp-Method: tools/call", "Mcp-Name: wipe"], r#"{"id":1,"method":"ping"}"#),
        ] {
            assert!(served.post(&headers, body).json()["error"].is_object(), "{headers:?}");
            assert!(upstream.take_requests().is_empty(), "{headers:?}");
        }
        let encoded_inspect = ["Mcp-Method: tools/call", "Mcp-Name: =?base64?aW5zcGVjdA==?="];
        assert!(served.post(&encoded_inspect, good).json()["result"].is_object());
        upstream.take_requests();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_of_a_list_is_filtered_and_nothing_else_in_it_changes() {
    let page = |tools: &str| {
        format!(r#"{{"id":18446744073709551617, "result":{{"tools":[{tools}],"nextCursor":"2"}}}}"#)
    };
    let whole = page(r#"{"name":"wipe"},{"name":"a","n":1.10}"#);
    let kept = page(r#"{"name":"a","n":1.10}"#);
    // The first page is plain JSON. Any other answer is an event of two lines, in small pieces.
    let upstream = Server::start(move |request, reply| {
        if request.method == "POST" && request.json()["params"]["cursor"].is_null() {
            return respond(reply, 200, &["Content-Type: application/json"], &whole);
        }
        begin(reply, "text/event-stream")?;
        let event = format!("id: 1\r\ndata: {}\r\n\r\n", whole.replace(", ", ",\r\ndata: "));
        for piece in event.as_bytes().chunks(7) {
            chunk(reply, piece)?;
        }
        chunk(reply, "")
    });
    let served =
        Served::with(json!({ "url": upstream.url("/mcp"), "tools": { "exclude": ["wipe"] } }))
            .await;
    let list =
        |params: Value| json!({ "id": 1, "method": "tools/list", "params": params }).to_string();
    assert_eq!(served.post(&[], list(json!({}))).text(), kept);
    for streamed in [
        served.post(&[], list(json!({ "cursor": "2" }))),
        send("GET", &served.url("s"), &["Last-Event-ID: 0"], ""),
    ] {
        assert_eq!(
            streamed.text().trim_end(),
            format!("id: 1\ndata: {}", kept.replace(", ", ",\ndata: "))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn events_arrive_as_they_are_sent_until_the_server_is_cleared_disabled_or_paused() {
    type Change = fn(&Sandbox);
    let changes: [(Change, State); 3] = [
        (|sandbox| sandbox.clear("s"), State::Cleared),
        (|sandbox| sandbox.set_enabled("s", false).unwrap(), State::Disabled),
        (Sandbox::pause, State::Paused),
    ];
    for ((change, state), method) in changes.into_iter().zip(["POST", "GET", "POST"]) {
        let (upstream, more) = streaming();
        let served =
            Served::with(json!({ "url": upstream.url("/mcp"), "tools": { "exclude": ["wipe"] } }))
                .await;
        let mut stream = send(method, &served.url("s"), &[], tool_call("nap"));
        assert_eq!(stream.chunk().unwrap(), "data: first\n\n");
        served.sandbox.rotate("s", Credential::None).await.unwrap();
        more.send("data: progress\n\n").unwrap();
        assert_eq!(stream.chunk().unwrap(), "data: progress\n\n");

        change(&served.sandbox);
        match stream.chunk() {
            Ok(last) => assert!(last.contains(r#""id":7"#) && last.contains("paused"), "{last}"),
            Err(error) => {
                assert_eq!((method, error.kind()), ("GET", std::io::ErrorKind::UnexpectedEof))
            }
        }
        assert_eq!(served.post(&[], "{}").status, 503);
        assert_eq!(served.state(), state.clone());
        served.sandbox.resume();
        assert_eq!(served.post(&[], "{}").status, if state == State::Paused { 200 } else { 503 });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redirect_is_followed_within_the_origin_only() {
    let elsewhere = Server::start(mcp::handle);
    let away = format!("Location: {}", elsewhere.url("/mcp"));
    let upstream = Server::start(move |request, reply| match request.path() {
        "/mcp" => respond(reply, 307, &["Location: /mcp/"], ""),
        "/mcp/" => mcp::handle(request, reply),
        "/loop" => respond(reply, 307, &["Location: /loop"], ""),
        _ => respond(reply, 307, &[&away], ""),
    });
    let served = Served::with(json!({ "url": upstream.url("/mcp") })).await;
    let seen = inspect(&served, &[]);
    assert_eq!([&seen["target"], &seen["headers"]["authorization"]], ["/mcp/", "Bearer hidden"]);
    for path in ["/away", "/loop"] {
        let response = Served::with(json!({ "url": upstream.url(path) }))
            .await
            .post(&[], tool_call("inspect"));
        assert_eq!(response.status, 502);
        assert_eq!(response.header("location"), None);
    }
    assert!(elsewhere.take_requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn each_server_has_its_own_state_and_a_forgotten_session_reaches_the_client() {
    let upstream = Server::start(|request, reply| match request.path() {
        "/forgot" => respond_json(reply, 404, &json!({ "error": {} })),
        "/denied" => respond(reply, 401, &["WWW-Authenticate: Bearer"], ""),
        _ => mcp::handle(request, reply),
    });
    let served = Served::on(&gateway()).await;
    let down = Server::start(|_, _| Err(std::io::ErrorKind::Other.into()));
    for (name, url, status, state) in [
        ("down", down.url("/mcp"), 502, "unreachable"),
        ("denied", upstream.url("/denied"), 502, "needs_sign_in"),
        ("forgot", upstream.url("/forgot"), 404, "ready"),
        ("fine", upstream.url("/mcp"), 200, "ready"),
    ] {
        served.attach(name, json!({ "url": url })).await.unwrap();
        assert_eq!(json!(served.sandbox.check(name).await.unwrap())["state"], state);
        assert_eq!(send("POST", &served.url(name), &[], tool_call("inspect")).status, status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_the_policy_refuses_is_never_dialled() {
    let upstream = Server::start(mcp::handle);
    let sandbox = gateway().sandbox("test", listing(&[]).policy());
    let definition = server("s", json!({ "url": upstream.url("/mcp") }));
    sandbox.attach(&definition, Credential::None).await.unwrap();

    let state = sandbox.check("s").await.unwrap();
    let State::Unreachable(why) = state else { panic!("the server is {state:?}") };
    assert!(why.contains("not a public host"), "{why}");
    assert!(upstream.take_requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_past_the_limit_is_not_attached() {
    let served = Served::on(&gateway().limits(Limits { servers: 1, ..Limits::default() })).await;
    let definition = json!({ "url": "http://127.0.0.1:1/mcp" });
    served.attach("first", definition.clone()).await.unwrap();
    assert_eq!(served.attach("second", definition).await.unwrap_err().code, Code::LimitExceeded);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_past_the_limit_is_refused() {
    let upstream = Server::start(mcp::handle);
    let limits = Limits { request_bytes: 1000, ..Limits::default() };
    let served = Served::on(&gateway().limits(limits)).await;
    served.attach("s", json!({ "url": upstream.url("/mcp") })).await.unwrap();
    assert_eq!(served.post(&[], " ".repeat(1001)).status, 413);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_ends_at_its_servers_timeout() {
    let upstream = Server::start(mcp::handle);
    let served = Served::with(json!({ "url": upstream.url("/mcp"), "timeoutMs": 100 })).await;
    let params = json!({ "name": "nap", "arguments": { "ms": 5000 } });
    let call = json!({ "id": 1, "method": "tools/call", "params": params });
    assert_eq!(served.post(&[], call.to_string()).status, 504);
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_past_the_limit_are_refused_until_others_end() {
    let upstream = Server::start(mcp::handle);
    let (streams, _more) = streaming();
    let served = Served::on(&gateway().limits(Limits { in_flight: 2, ..Limits::default() })).await;
    served.attach("s", json!({ "url": upstream.url("/mcp") })).await.unwrap();
    served.attach("events", json!({ "url": streams.url("/mcp") })).await.unwrap();

    // The first stream to a server counts as no call.
    let open = [(); 3].map(|()| send("GET", &served.url("events"), &[], ""));
    assert_eq!(served.post(&[], "{}").status, 429);
    drop(open);
    assert!(testkit::within(20, || served.post(&[], "{}").status != 429));
}

#[tokio::test]
async fn the_gateway_listens_on_no_network() {
    let sandbox = gateway().sandbox("test", listing(&[]).policy());
    assert!(sandbox.listen("0.0.0.0:0".parse().unwrap()).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unix_socket_serves_too_and_replaces_an_abandoned_one() {
    let upstream = Server::start(mcp::handle);
    let served = Served::with(json!({ "url": upstream.url("/mcp") })).await;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    drop(UnixListener::bind(&path).unwrap());
    assert!(testkit::within(20, || UnixStream::connect(&path).is_err()));
    let _listener = served.sandbox.listen_unix(&path).await.unwrap();

    let mut socket = UnixStream::connect(&path).unwrap();
    let body = tool_call("nap");
    let head = "POST /s/mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close";
    write!(socket, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let answer = std::io::read_to_string(socket).unwrap();
    assert!(answer.contains("slept well"), "{answer}");
}
