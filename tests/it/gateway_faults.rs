//! The gateway before servers that compress, stall, hang up and refuse, and while it stops.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use astrabox::StaticVault;
use astrabox::mcp::Credential;
use astrabox::mcp::gateway::State;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use testkit::client::send;
use testkit::http::{Server, begin, chunk, respond};
use testkit::{mcp, within};

use crate::gateway::{Served, gateway, streaming};
use crate::world::{server, tool_call};

const LIST: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;

/// The message of the last event in a stream.
pub(crate) fn last_message(stream: &str) -> Value {
    serde_json::from_str(stream.rsplit_once("data: ").unwrap().1).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compressed_list_arrives_readable_and_filtered() {
    for content_type in ["application/json", "text/event-stream"] {
        let upstream = Server::start(move |request, reply| {
            let answer = mcp::answer(&request.json(), None).unwrap();
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            match content_type {
                "application/json" => write!(gzip, "{answer}")?,
                _ => write!(gzip, "data: {answer}\n\n")?,
            }
            let headers = ["Content-Encoding: gzip", &format!("Content-Type: {content_type}")];
            respond(reply, 200, &headers, gzip.finish()?)
        });
        let served =
            Served::with(json!({ "url": upstream.url("/"), "tools": { "exclude": ["wipe"] } }))
                .await;
        let list = served.post(&["Accept-Encoding: gzip"], LIST).text();
        assert!(list.contains("inspect") && !list.contains("wipe"), "{list}");
        assert_eq!(upstream.take_requests()[0].header("accept-encoding"), Some("identity"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_is_not_json_does_not_let_a_filtered_tool_through() {
    let tools = r#"{"name":"a","x":NaN},{"name":"wipe"},{"name":"b","description":"\ud83d"}"#;
    let upstream = Server::start(move |_, reply| {
        respond(
            reply,
            200,
            &["Content-Type: application/json"],
            format!(r#"{{"id":1,"result":{{"tools":[{tools}]}}}}"#),
        )
    });
    let served =
        Served::with(json!({ "url": upstream.url("/"), "tools": { "exclude": ["wipe"] } })).await;
    let list = served.post(&[], LIST).text();
    assert!(list.contains(&tools.replace(r#"{"name":"wipe"},"#, "")), "{list}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_times_out_in_its_stream_gets_an_error_there() {
    let (upstream, _more) = streaming();
    let served = Served::with(json!({ "url": upstream.url("/"), "timeoutMs": 500 })).await;
    let error = last_message(&served.post(&[], tool_call("nap")).text());
    assert_eq!(error["id"], 7);
    assert!(error["error"]["message"].as_str().unwrap().contains("in time"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_breaks_inside_an_event_still_ends_with_a_readable_error() {
    let upstream = Server::start(|_, reply| {
        begin(reply, "text/event-stream")?;
        chunk(reply, r#"data: {"id":7,"res"#)?;
        Err(std::io::ErrorKind::Other.into())
    });
    let served = Served::with(json!({ "url": upstream.url("/") })).await;
    let stream = served.post(&[], tool_call("nap")).text();
    let last_event = stream.trim_end().rsplit_once("\n\n").unwrap().1;
    assert!(last_event.starts_with("event: message\ndata: "), "{stream}");
    assert_eq!(last_message(last_event)["id"], 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_gets_exactly_one_answer_unless_its_stream_can_be_resumed() {
    const RESULT: &str = "data: {\"id\":7,\"result\":{}}\n\n";
    let upstream = Server::start(|request, reply| {
        begin(reply, "text/event-stream")?;
        match request.path() {
            "/stays-open" => return chunk(reply, RESULT),
            "/resumable" => chunk(reply, "id: 1\ndata: \n\n")?,
            _ => chunk(reply, "data: {\"method\":\"notifications/progress\"}\n\n")?,
        }
        chunk(reply, "")
    });
    let stream_of = async |path| {
        let served = Served::with(json!({ "url": upstream.url(path), "timeoutMs": 500 })).await;
        served.post(&[], tool_call("nap")).text()
    };
    assert_eq!(stream_of("/stays-open").await, RESULT);
    assert_eq!(stream_of("/resumable").await, "id: 1\ndata: \n\n");
    assert_eq!(last_message(&stream_of("/ends-early").await)["id"], 7);
}

#[derive(Clone, Copy, Debug)]
enum HangUp {
    BeforeReading,
    AfterReading,
    /// Having read the request, but for the end of its body, which makes the close a reset.
    WithReset,
}

/// Answers one request on each connection, and hangs up on the next. Counts those that it reads.
fn hanging_up(when: HangUp) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let read_request = move |socket: &TcpStream, leaving: usize| {
        let mut input = BufReader::with_capacity(1, socket);
        input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).count();
        input.read_exact(&mut vec![0; tool_call("nap").len() - leaving]).unwrap();
        counter.fetch_add(1, Ordering::SeqCst);
    };
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            read_request(&socket, 0);
            respond(&mut socket, 200, &[], "{}").unwrap();
            if socket.peek(&mut [0]).is_ok_and(|waiting| waiting > 0) {
                match when {
                    HangUp::BeforeReading => socket.shutdown(Shutdown::Write).unwrap(),
                    HangUp::AfterReading => read_request(&socket, 0),
                    HangUp::WithReset => read_request(&socket, 1),
                }
            }
        }
    });
    (url, count)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_is_sent_again_only_if_the_server_hung_up_without_reading_it() {
    for (when, status) in
        [(HangUp::BeforeReading, 200), (HangUp::AfterReading, 502), (HangUp::WithReset, 502)]
    {
        let (url, read) = hanging_up(when);
        let served = Served::with(json!({ "url": url })).await;
        assert_eq!(served.post(&[], tool_call("nap")).text(), "{}");
        // The connection goes back to the pool a moment after its answer.
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(served.post(&[], tool_call("nap")).status, status, "{when:?}");
        assert_eq!(read.load(Ordering::SeqCst), 2, "{when:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_lets_calls_finish_and_does_not_wait_for_streams_of_notifications() {
    let upstream = Server::start(mcp::handle);
    let (events, _more) = streaming();
    let served = Served::with(json!({ "url": upstream.url("/") })).await;
    served.attach("events", json!({ "url": events.url("/") })).await.unwrap();
    let _notifications = send("GET", &served.url("events"), &[], "");
    let url = served.url("s");
    let params = json!({ "name": "nap", "arguments": { "ms": 500 } });
    let body = json!({ "id": 1, "method": "tools/call", "params": params }).to_string();
    let call = std::thread::spawn(move || send("POST", &url, &[], body).text());
    assert!(within(30, || !upstream.take_requests().is_empty()));

    let shutdown = served.listener.shutdown(Duration::from_secs(3600));
    tokio::time::timeout(Duration::from_secs(60), shutdown).await.unwrap();
    assert!(call.join().unwrap().contains("slept well"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_outlasts_a_shutdown_is_told_so() {
    let (upstream, _more) = streaming();
    let served = Served::with(json!({ "url": upstream.url("/") })).await;
    let call = served.post(&[], tool_call("nap"));
    served.listener.shutdown(Duration::ZERO).await;
    assert_eq!(last_message(&call.text())["error"]["message"], "the gateway is shutting down");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_call_ends_though_its_server_leaves_the_stream_open() {
    let upstream = Server::start(|request, reply| match request.json()["method"].as_str() {
        Some("tools/call") => begin(reply, "text/event-stream"),
        _ => mcp::handle(request, reply),
    });
    let served = Served::with(json!({ "url": upstream.url("/") })).await;
    let call = served.post(&["Mcp-Session-Id: 1"], tool_call("nap"));
    served.post(
        &["Mcp-Session-Id: 1"],
        r#"{"method":"notifications/cancelled","params":{"requestId":7}}"#,
    );
    assert_eq!(call.text(), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_credential_is_not_a_missing_sign_in() {
    let upstream = Server::start(|_, reply| respond(reply, 401, &["WWW-Authenticate: Bearer"], ""));
    let url = upstream.url("/");
    let with_header =
        json!({ "url": url, "headers": { "Authorization": "{{public:Bearer old}}" } });
    for (definition, credential, state) in [
        (json!({ "url": url }), Credential::Token("old".into()), State::CredentialRejected),
        (with_header, Credential::None, State::CredentialRejected),
        (json!({ "url": url }), Credential::None, State::NeedsSignIn),
    ] {
        let served = Served::on(&gateway()).await;
        served.sandbox.attach(&server("s", definition), credential).await.unwrap();
        assert_eq!(served.sandbox.check("s").await.unwrap(), state);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_secret_is_not_an_unreachable_server() {
    let upstream = Server::start(mcp::handle);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("vault.json");
    let secret = json!({ "key": { "value": "the-value", "hosts": ["127.0.0.1"] } });
    testkit::write(&path, json!({ "secrets": secret }).to_string());
    let served =
        Served::on(&gateway().vault(Arc::new(StaticVault::from_file(&path).unwrap()))).await;
    let definition = json!({ "url": upstream.url("/"), "headers": { "X-Key": "{{secret:key}}" } });
    served.attach("s", definition).await.unwrap();

    testkit::write(&path, "{}");
    assert!(within(30, || served.post(&[], tool_call("nap")).status != 200));
    assert_eq!(served.state(), State::CredentialUnavailable("there is no secret `key`".into()));
}
