//! A credential that a server repeats reaches neither the sandbox nor an error.

use std::io::Write;
use std::sync::Arc;

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{Broker, BrokerServer, Settings};
use astrabox::mcp::gateway::State;
use astrabox::{Document, McpServer, SecretName, StaticVault};
use astrabox_core::internal::ReadMode;
use base64::Engine;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::{Value, json};
use testkit::client::send;
use testkit::http::{Request, Server, begin, chunk, respond, respond_json};
use testkit::mcp;

use crate::gateway::{Served, gateway};
use crate::world::{World, listing, server, tool_call};

/// No part of it stays the same under every encoding but `hunter22`.
const SECRET: &str = "hunter22/+\"x";
const TOKEN: &str = "hunter22-token";

fn vault() -> Arc<StaticVault> {
    let vault = json!({ "secrets": { "key": { "value": SECRET, "hosts": ["127.0.0.1"] } } });
    Arc::new(StaticVault::parse(&Document::from_value(&vault)).unwrap())
}

fn definition(upstream: &Server) -> Value {
    json!({
        "url": upstream.url("/s/{{secret:key}}/mcp"),
        "headers": { "X-Key": "{{secret:key}}" },
        "tools": { "exclude": ["wipe"] },
    })
}

async fn served(upstream: &Server) -> Served {
    let served = Served::on(&gateway().vault(vault())).await;
    let credential = Credential::Token(TOKEN.into());
    served.sandbox.attach(&server("s", definition(upstream)), credential).await.unwrap();
    served
}

/// The request's path and headers, as JSON.
fn echo(request: &Request) -> String {
    json!([request.target, request.header("x-key"), request.header("authorization")]).to_string()
}

fn scrubbed_echo() -> String {
    let key = "key".parse::<SecretName>().unwrap().placeholder();
    json!([format!("/s/{key}/mcp"), key, "Bearer astrabox-secret-token"]).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_of_any_status_holds_placeholders_in_its_body_and_headers() {
    for status in [200, 400, 403, 404, 500] {
        let upstream = Server::start(move |request, reply| {
            respond(reply, status, &[&format!("Mcp-Debug: {}", echo(request))], echo(request))
        });
        let response = served(&upstream).await.post(&[], tool_call("inspect"));
        assert_eq!(response.status, status);
        assert_eq!(response.header("mcp-debug").unwrap(), scrubbed_echo());
        assert_eq!(response.text(), scrubbed_echo());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_echo_that_is_cut_into_chunks_is_scrubbed_with_and_without_a_filter() {
    let upstream = Server::start(|request, reply| {
        begin(reply, "text/event-stream")?;
        for byte in format!("data: {}\n\n", echo(request)).bytes() {
            chunk(reply, [byte])?;
        }
        chunk(reply, "")
    });
    let served = served(&upstream).await;
    for method in ["POST", "GET"] {
        let response = send(method, &served.url("s"), &[], tool_call("inspect"));
        assert_eq!(
            response.text().split_once("\n\n").unwrap().0,
            format!("data: {}", scrubbed_echo())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_answer_is_scrubbed_as_it_streams() {
    let padding = " ".repeat(3 << 20);
    let expected = format!("{padding}{}{padding}", scrubbed_echo());
    let upstream = Server::start(move |request, reply| {
        respond(reply, 200, &[], format!("{padding}{}{padding}", echo(request)))
    });
    assert!(served(&upstream).await.post(&[], tool_call("inspect")).text() == expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn compression_hides_nothing() {
    for coding in ["gzip", "deflate"] {
        let upstream = Server::start(move |request, reply| {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
            let mut zlib = ZlibEncoder::new(Vec::new(), Compression::best());
            gzip.write_all(echo(request).as_bytes())?;
            zlib.write_all(echo(request).as_bytes())?;
            let body = if coding == "gzip" { gzip.finish()? } else { zlib.finish()? };
            respond(reply, 200, &[&format!("Content-Encoding: {coding}")], body)
        });
        let response = served(&upstream).await.post(&["Accept-Encoding: br"], tool_call("inspect"));
        assert_eq!(response.text(), scrubbed_echo());
        assert_eq!(upstream.take_requests()[0].header("accept-encoding"), Some("identity"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_in_a_compression_that_cannot_be_read_is_not_passed_on() {
    let upstream = Server::start(|_, reply| respond(reply, 200, &["Content-Encoding: br"], "?"));
    assert_eq!(served(&upstream).await.post(&[], tool_call("inspect")).status, 502);
    let empty = Server::start(|_, reply| respond(reply, 202, &["Content-Encoding: br"], ""));
    assert_eq!(served(&empty).await.post(&[], tool_call("inspect")).status, 202);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compressed_answer_that_is_cut_short_is_no_success() {
    let upstream = Server::start(|request, reply| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
        gzip.write_all(echo(request).as_bytes())?;
        let whole = gzip.finish()?;
        respond(reply, 200, &["Content-Encoding: gzip"], &whole[..whole.len() / 2])
    });
    let list = r#"{"id": 1, "method": "tools/list"}"#;
    assert_eq!(served(&upstream).await.post(&[], list).status, 502);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_challenge_that_echoes_the_token_does_not_put_it_in_the_status() {
    let upstream = Server::start(|_, reply| {
        let challenge = format!("WWW-Authenticate: Bearer error=insufficient_scope, scope={TOKEN}");
        respond(reply, 403, &[&challenge], "")
    });
    let served = served(&upstream).await;
    served.post(&[], tool_call("inspect"));
    assert_eq!(served.state(), State::ScopeNeeded(vec!["astrabox-secret-token".to_owned()]));
}

#[tokio::test]
async fn a_git_servers_error_does_not_bring_the_credential_into_a_diagnostic() {
    let upstream = Server::start(|request, reply| {
        let line =
            format!("ERR bad login {} (bot:hunter22)", request.header("authorization").unwrap());
        let kind = if request.method == "GET" { "advertisement" } else { "result" };
        let content_type = format!("Content-Type: application/x-git-upload-pack-{kind}");
        respond(reply, 200, &[&content_type], format!("{:04x}{line}", line.len() + 4))
    });
    let url = upstream.url("/r.git");
    let vault = json!({ "git": [{ "url": url, "username": "bot", "token": "hunter22" }] });
    let vault = Arc::new(StaticVault::parse(&Document::from_value(&vault)).unwrap());
    let world = World::with(|builder, _| builder.vault(vault));
    let shown = world.skills([url]).await.unwrap_err().to_string();
    let basic = base64::engine::general_purpose::STANDARD.encode("bot:hunter22");
    assert!(shown.contains("bad login Basic "), "{shown}");
    assert!(!shown.contains("hunter22"), "{shown}");
    assert!(!shown.contains(&basic[4..]), "{shown}");
}

fn broker(definition: &Value) -> Broker {
    let document = Document::from_value(definition);
    let read = document.read(|reader, at| McpServer::read(reader, "s", &at, ReadMode::Foreign));
    let entry = BrokerServer {
        server: read.unwrap().0.unwrap(),
        options: Default::default(),
        policy: listing(&["127.0.0.1"]).policy(),
        credential: Credential::None,
    };
    let variables = [("PATH", "/usr/bin:/bin"), ("MY_TOKEN", TOKEN)];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
    Broker::start([entry], Settings::default().vault(vault()).variables(variables))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remote_servers_error_reaches_the_brokers_caller_without_any_kind_of_credential() {
    for failing in ["initialize", "tools/list", "tools/call"] {
        let upstream = Server::start(move |request, reply| {
            let message = request.json();
            if message["method"] != failing {
                return mcp::handle(request, reply);
            }
            let error = json!({ "code": -32000, "message": format!("refused {}", echo(request)) });
            respond_json(
                reply,
                200,
                &json!({ "jsonrpc": "2.0", "id": message["id"], "error": error }),
            )
        });
        let from_variable = json!({ "url": upstream.url("/${MY_TOKEN}") });
        let typed =
            json!({ "url": upstream.url("/"), "headers": { "Authorization": "Bearer hunter22" } });
        for definition in [definition(&upstream), from_variable, typed] {
            let broker = broker(&definition);
            let error = broker.call("s", "inspect", json!({})).await.unwrap_err();
            let shown = format!("{error} {:?}", broker.status());
            assert!(shown.contains("refused ["), "{shown}");
            assert!(!shown.contains("hunter22"), "{shown}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commands_error_does_not_show_the_token_that_it_was_given() {
    let script = r#"
        read -r _
        printf '{"jsonrpc":"2.0","id":0,"error":{"code":1,"message":"refused %s"}}\n' "$T"
        sleep 5"#;
    let broker =
        broker(&json!({ "command": "sh", "args": ["-c", script], "env": { "T": "${MY_TOKEN}" } }));
    let shown = broker.call("s", "inspect", json!({})).await.unwrap_err().to_string();
    assert!(shown.contains("refused astrabox-secret-"), "{shown}");
}
