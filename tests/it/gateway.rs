//! The gateway, between a plain client and real sockets.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use astrabox::mcp::gateway::{Gateway, Limits, Listener, Sandbox, State};
use astrabox::mcp::{Connectivity, Credential, HostConfig};
use astrabox::{Code, Document, StaticVault};
use serde_json::{Value, json};
use testkit::client::{Response, send};
use testkit::http::{Server, begin, chunk, respond, respond_json};
use testkit::mcp::{self, inspected};

use crate::world::{dialer, listing, server, tool_call};

pub(crate) struct Served {
    pub sandbox: Sandbox,
    listener: Listener,
}

impl Served {
    pub(crate) async fn on(gateway: &Gateway) -> Self {
        let sandbox = gateway.sandbox("test", listing(&["127.0.0.1"]).policy());
        Self { listener: sandbox.listen("127.0.0.1:0".parse().unwrap()).await.unwrap(), sandbox }
    }

    /// With one server, named `s`.
    async fn with(definition: Value) -> Self {
        let served = Self::on(&gateway()).await;
        served
            .sandbox
            .attach(&server("s", definition), Credential::Token("hidden".into()))
            .await
            .unwrap();
        served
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
fn streaming() -> (Server, mpsc::Sender<&'static str>) {
    let (sender, pieces) = mpsc::channel();
    let pieces = Mutex::new(pieces);
    let server = Server::start(move |_, reply| {
        begin(reply, "text/event-stream")?;
        chunk(reply, "data: first\n\n")?;
        pieces.lock().unwrap().iter().try_for_each(|piece: &str| chunk(reply, piece))
    });
    (server, sender)
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_go_up_from_the_gateway_alone_and_none_of_the_servers_come_down() {
    let upstream = Server::start(|request, reply| {
        respond(
            reply,
            200,
            &["Set-Cookie: a=b", "WWW-Authenticate: Bearer", "Mcp-Session-Id: 1"],
            mcp::answer(&request.json(), Some(request)).unwrap().to_string(),
        )
    });
    let vault = json!({ "secrets": { "key": { "value": "a/b", "hosts": ["127.0.0.1"] }, "other": { "value": "x", "hosts": ["a.example"] } } });
    let gateway =
        gateway().vault(Arc::new(StaticVault::parse(&Document::from_value(&vault)).unwrap()));
    let (ours, theirs) = (Served::on(&gateway).await, Served::on(&gateway).await);
    let definition = |secret: &str| {
        server(
            "s",
            json!({ "url": upstream.url(&format!("/mcp?k={{{{secret:{secret}}}}}")), "headers": { "X-Key": "{{secret:key}}" } }),
        )
    };
    assert_eq!(
        ours.sandbox.attach(&definition("other"), Credential::None).await.unwrap_err().code,
        Code::SecretHostRefused
    );
    ours.sandbox.attach(&definition("key"), Credential::None).await.unwrap();

    for (token, sent) in [(None, Value::Null), (Some("rotated"), json!("Bearer rotated"))] {
        ours.sandbox
            .rotate("s", token.map_or(Credential::None, |token| Credential::Token(token.into())))
            .await
            .unwrap();
        let headers =
            ["Authorization: Bearer mine", "Cookie: c=d", "X-Key: forged", "Mcp-Session-Id: 1"];
        let response = send("POST", &(ours.url("s") + "?k=forged"), &headers, tool_call("inspect"));
        assert_eq!(
            ["set-cookie", "www-authenticate", "mcp-session-id"].map(|name| response.header(name)),
            [None, None, Some("1")]
        );
        let seen = inspected(&response.text()).unwrap();
        let got = ["authorization", "cookie", "x-key", "mcp-session-id"]
            .map(|name| seen["headers"][name].clone());
        assert_eq!(
            (&seen["target"], got),
            (&json!("/mcp?k=a%2Fb"), [sent, Value::Null, json!("a/b"), json!("1")])
        );
    }
    assert!(ours.sandbox.status()[0].last_used.is_some());
    assert_eq!(theirs.post(&[], tool_call("inspect")).status, 404);
    for (header, status) in [
        ("Host: evil.example", 403),
        ("Origin: https://evil.example", 403),
        ("Origin: null", 403),
        ("Origin: http://localhost:3000", 200),
        ("Host: [::1]:1", 200),
    ] {
        assert_eq!(ours.post(&[header], tool_call("inspect")).status, status, "{header}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_spelling_of_a_call_reaches_a_tool_that_is_filtered_out() {
    let upstream = Server::start(mcp::handle);
    for tools in [json!({ "exclude": ["wipe"] }), json!({ "include": ["inspect"] })] {
        let served = Served::with(json!({ "url": upstream.url("/mcp"), "tools": tools })).await;
        let (good, bad) = (tool_call("inspect"), tool_call("wipe"));
        let mut attempts: Vec<(Vec<&str>, String)> = [
            bad.clone(),
            format!("[{good}, {bad}]"),
            format!("\u{feff}{bad}"),
            format!("{good}\n{bad}"),
            bad.replace("wipe", "\\u0077ipe").replace("tools/call", "tools\\/call"),
            bad.replace("wipe", " WIPE"),
            bad.replace("wipe", "wipe\\u0000x"),
            bad.replace("tools/call", "Tools/Call"),
            r#"{"method":"tools/call","params":{"name":"wipe"}}"#.into(),
            r#"{"id":1,"method":"tools/call","params":["wipe"]}"#.into(),
            r#"{"id":1,"method":"tools/call","params":{"name":["wipe"]}}"#.into(),
            r#"{"id":1,"method":"tools/call","params":{"name":"inspect","n\u0061me":"wipe"}}"#.into(),
            r#"{"id":1,"method":"tools/call","params":{"name":"inspect","Name":"wipe"}}"#.into(),
            r#"{"id":1,"method":"tools/call","params":{"name":"inspect"},"paramſ":{"name":"wipe"}}"#.into(),
            r#"{"id":1,"method":"tools/call","method":"ping","params":{"name":"wipe"}}"#.into(),
        ]
        .map(|body| (Vec::new(), body))
        .into();
        attempts.push((vec!["Mcp-Method: tools/call", "Mcp-Name: wipe"], good.clone()));
        attempts.push((vec!["Mcp-Name: inspect", "Mcp-Name: =?base64?d2lwZQ==?="], good.clone()));
        attempts.push((
            vec!["Mcp-Method: tools/call", "Mcp-Name: wipe"],
            r#"{"id":1,"method":"ping"}"#.into(),
        ));
        for (headers, body) in attempts {
            assert!(
                served.post(&headers, &body).json()["error"].is_object()
                    && upstream.take_requests().is_empty(),
                "{body}"
            );
        }
        assert_eq!(served.post(&[], &bad).json()["id"], 7);
        assert!(
            served
                .post(&["Mcp-Method: tools/call", "Mcp-Name: =?base64?aW5zcGVjdA==?="], &good)
                .json()["result"]
                .is_object()
        );
        upstream.take_requests();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_of_a_list_is_filtered_and_nothing_else_in_it_changes() {
    let page = |tools: &str| {
        format!(r#"{{"id":18446744073709551617, "result":{{"tools":[{tools}],"nextCursor":"2"}}}}"#)
    };
    let (whole, kept) =
        (page(r#"{"name":"wipe"},{"name":"a","n":1.10}"#), page(r#"{"name":"a","n":1.10}"#));
    let upstream =
        Server::start(move |request, reply| match request.json()["params"]["cursor"].as_str() {
            None if request.method == "POST" => {
                respond(reply, 200, &["Content-Type: application/json"], &whole)
            }
            _ => {
                begin(reply, "text/event-stream")?;
                let event =
                    format!("id: 1\r\ndata: {}\r\n\r\n", whole.replace(", ", ",\r\ndata: "));
                event
                    .as_bytes()
                    .chunks(7)
                    .chain([&[][..]])
                    .try_for_each(|piece| chunk(reply, piece))
            }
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
        (|each| each.clear("s"), State::Cleared),
        (|each| each.set_enabled("s", false).unwrap(), State::Disabled),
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
        assert_eq!(stream.chunk().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
        assert_eq!((served.post(&[], "{}").status, served.state()), (503, state.clone()));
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
    let seen = inspected(
        &Served::with(json!({ "url": upstream.url("/mcp") }))
            .await
            .post(&[], tool_call("inspect"))
            .text(),
    )
    .unwrap();
    assert_eq!([&seen["target"], &seen["headers"]["authorization"]], ["/mcp/", "Bearer hidden"]);
    for path in ["/away", "/loop"] {
        let response = Served::with(json!({ "url": upstream.url(path) }))
            .await
            .post(&[], tool_call("inspect"));
        assert_eq!((response.status, response.header("location")), (502, None));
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
        served
            .sandbox
            .attach(&server(name, json!({ "url": url })), Credential::None)
            .await
            .unwrap();
        assert_eq!(json!(served.sandbox.check(name).await.unwrap())["state"], state);
        assert_eq!(send("POST", &served.url(name), &[], tool_call("inspect")).status, status);
    }
    let unlisted = gateway().sandbox("other", listing(&[]).policy());
    unlisted
        .attach(&server("s", json!({ "url": upstream.url("/unlisted") })), Credential::None)
        .await
        .unwrap();
    assert!(
        matches!(unlisted.check("s").await.unwrap(), State::Unreachable(why) if why.contains("not a public host"))
    );
    assert!(upstream.take_requests().iter().all(|request| request.path() != "/unlisted"));
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_hold_for_servers_bodies_time_and_calls_in_flight() {
    let ((streams, _more), upstream) = (streaming(), Server::start(mcp::handle));
    let served = Served::on(&gateway().limits(Limits {
        servers: 2,
        in_flight: 2,
        request_bytes: 1000,
        call_time: Duration::from_secs(30),
        ..Limits::default()
    }))
    .await;
    let attach = async |name, definition| {
        served.sandbox.attach(&server(name, definition), Credential::None).await
    };
    attach("s", json!({ "url": upstream.url("/mcp"), "timeoutMs": 100 })).await.unwrap();
    attach("events", json!({ "url": streams.url("/mcp") })).await.unwrap();
    assert_eq!(
        attach("third", json!({ "url": upstream.url("/mcp") })).await.unwrap_err().code,
        Code::LimitExceeded
    );
    assert_eq!(served.post(&[], " ".repeat(1001)).status, 413);
    assert_eq!(
        served
            .post(&[], tool_call("nap").replace("\"name\"", "\"arguments\":{\"ms\":5000},\"name\""))
            .status,
        504
    );
    // The first stream to a server counts as no call.
    let open = [(); 3].map(|()| send("GET", &served.url("events"), &[], ""));
    assert_eq!(served.post(&[], "{}").status, 429);
    drop(open);
    assert!(testkit::within(20, || served.post(&[], "{}").status != 429));
    assert!(served.sandbox.listen("0.0.0.0:0".parse().unwrap()).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unix_socket_serves_too_and_replaces_an_abandoned_one() {
    use std::io::{Read, Write};
    let (upstream, directory) = (Server::start(mcp::handle), tempfile::tempdir().unwrap());
    let (served, path) = (
        Served::with(json!({ "url": upstream.url("/mcp") })).await,
        directory.path().join("socket"),
    );
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    assert!(testkit::within(20, || std::os::unix::net::UnixStream::connect(&path).is_err()));
    let _listener = served.sandbox.listen_unix(&path).await.unwrap();
    let (mut socket, body, mut answer) =
        (std::os::unix::net::UnixStream::connect(&path).unwrap(), tool_call("nap"), String::new());
    write!(socket, "POST /s/mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("slept well"));
}

#[tokio::test]
async fn abox_files_read_into_the_same_types_and_a_required_gateway_stands_alone() {
    let file = |connectivity: &str| {
        let servers = "- {name: git-hub, url: 'https://a.example/', tool_allowlist: [], scopes: [mcp]}\n- {name: b, url: 'https://b.example/', credential_env: B, tool_allowlist: [read]}";
        HostConfig::parse(&Document::yaml(format!(
            "models: []\nconnectivity: {connectivity}\nmcp_servers:\n{servers}"
        )))
    };
    let HostConfig { servers, .. } = file("{mode: direct}").unwrap();
    assert_eq!(
        [&servers[0].token_variable, &servers[1].token_variable],
        ["ABOX_MCP_GIT_HUB_TOKEN", "B"]
    );
    assert!(
        servers[0].server.tools.is_open()
            && !servers[1].server.tools.allows("write")
            && servers[0].server.platform.oauth.is_some()
    );
    assert!(
        servers[1].token(|name| (name == "B").then(|| "override".into())).is_some()
            && servers[0].token(|_| None).is_none()
    );
    assert!(file("{mode: offline}").unwrap().servers.is_empty());
    assert_eq!(
        file("{mode: agentgateway, enforcement: required}").unwrap_err()[0].code,
        Code::AgentMcpNetworkAccessDisabled
    );

    for (mode, attached) in [
        (Connectivity::Direct, 2),
        (Connectivity::Agentgateway { required: true }, 1),
        (Connectivity::Offline, 0),
    ] {
        let sandbox = gateway().connectivity(mode).sandbox("test", listing(&[]).policy());
        futures_util::future::join_all(
            servers.iter().map(|each| sandbox.attach(&each.server, Credential::None)),
        )
        .await;
        assert_eq!(sandbox.status().len(), attached);
    }
}
