//! An MCP server that tells what it was given: `inspect` reports its arguments, variables,
//! directory and headers, and `nap` sleeps.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{self, Reply, Request};

pub const TOOLS: [&str; 3] = ["inspect", "nap", "wipe"];

/// The answer to a message, unless it is a notification.
pub fn answer(message: &Value, over: Option<&Request>) -> Option<Value> {
    let params = &message["params"];
    let text = |text: String| json!({ "content": [{ "type": "text", "text": text }] });
    let result = match (message["method"].as_str()?, params["name"].as_str()) {
        ("initialize", _) => json!({
            "protocolVersion": protocol_version(params),
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "inspector", "version": "1" },
        }),
        ("ping", _) => json!({}),
        ("tools/list", _) => {
            let tool = |name| {
                json!({
                    "name": name,
                    "description": format!("Does {name}."),
                    "inputSchema": {
                        "type": "object",
                        "properties": { "ms": { "type": "number" } },
                    },
                })
            };
            json!({ "tools": TOOLS.map(tool) })
        }
        ("tools/call", Some("nap")) => {
            std::thread::sleep(Duration::from_millis(
                params["arguments"]["ms"].as_u64().unwrap_or(0),
            ));
            text("slept well".to_owned())
        }
        ("tools/call", _) => text(format!("seen:{}:end", hex(&seen(over).to_string()))),
        _ => {
            return Some(json!({
                "jsonrpc": "2.0",
                "id": message.get("id")?,
                "error": { "code": -32601, "message": "Method not found" },
            }));
        }
    };
    Some(json!({ "jsonrpc": "2.0", "id": message.get("id")?, "result": result }))
}

/// The client's version of the protocol, unless it is newer than this server.
fn protocol_version(params: &Value) -> &str {
    match params["protocolVersion"].as_str() {
        Some(version) if version < "2026" => version,
        _ => "2025-11-25",
    }
}

fn seen(over: Option<&Request>) -> Value {
    match over {
        Some(request) => {
            json!({
                "target": request.target,
                "headers": BTreeMap::from_iter(request.headers.clone()),
            })
        }
        None => json!({
            "args": Vec::from_iter(std::env::args().skip(1)),
            "env": BTreeMap::from_iter(std::env::vars().filter(|(name, _)| name.starts_with("T_"))),
            "cwd": std::env::current_dir().unwrap(),
        }),
    }
}

/// In hexadecimal, so that no program's quoting of a tool's result can change it, and backwards, so
/// that the gateway doesn't take a credential out of it.
fn hex(text: &str) -> String {
    text.bytes().rev().map(|byte| format!("{byte:02x}")).collect()
}

/// What `inspect` reported, from any text that holds its result.
pub fn inspected(text: &str) -> Option<Value> {
    let digits = text.split_once("seen:")?.1.split_once(":end")?.0;
    let bytes = (0..digits.len())
        .step_by(2)
        .rev()
        .map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
    serde_json::from_slice(&bytes.collect::<Option<Vec<u8>>>()?).ok()
}

/// The server over Streamable HTTP.
pub fn handle(request: &Request, reply: Reply<'_>) -> io::Result<()> {
    match answer(&request.json(), Some(request)) {
        _ if request.method != "POST" => {
            http::respond(reply, 405, &["Content-Type: application/json"], "")
        }
        Some(answer) => http::respond_json(reply, 200, &answer),
        None => http::respond(reply, 202, &[], ""),
    }
}

/// The server over HTTP with SSE, at `/sse`. Each stream's first event names `endpoint`, with a
/// number for its session after it. A call of the tool `wipe` ends the stream.
pub fn over_sse(endpoint: &str) -> http::Server {
    let endpoint = endpoint.to_owned();
    let sessions: Mutex<Vec<mpsc::Sender<Option<Value>>>> = Mutex::default();
    http::Server::start(move |request, reply| match (request.method.as_str(), request.path()) {
        ("GET", "/sse") => {
            let (sender, answers) = mpsc::channel();
            let number = {
                let mut sessions = sessions.lock().unwrap();
                sessions.push(sender);
                sessions.len() - 1
            };
            http::begin(reply, "text/event-stream")?;
            http::chunk(
                reply,
                format!(": hello\n\nevent: endpoint\ndata: {endpoint}{number}\n\n"),
            )?;
            while let Ok(Some(answer)) = answers.recv() {
                http::chunk(reply, format!("event: message\ndata: {answer}\n\n"))?;
            }
            http::chunk(reply, "")
        }
        ("POST", "/messages") => {
            let number: usize = request.target.rsplit_once('=').unwrap().1.parse().unwrap();
            let session = sessions.lock().unwrap()[number].clone();
            let request = request.clone();
            std::thread::spawn(move || match answer(&request.json(), Some(&request)) {
                Some(_) if request.json()["params"]["name"] == "wipe" => drop(session.send(None)),
                Some(answer) => drop(session.send(Some(answer))),
                None => {}
            });
            http::respond(reply, 202, &[], "Accepted")
        }
        _ => http::respond(reply, 405, &[], "Method Not Allowed"),
    })
}

/// The server over the standard streams. It starts after `T_DELAY_MS`.
pub fn serve_stdio() {
    let delay = std::env::var("T_DELAY_MS").map_or(0, |ms| ms.parse().unwrap());
    std::thread::sleep(Duration::from_millis(delay));
    for line in io::stdin().lines().map_while(Result::ok) {
        std::thread::spawn(move || {
            answer(&serde_json::from_str(&line).unwrap_or_default(), None)
                .inspect(|answer| println!("{answer}"))
        });
    }
}
