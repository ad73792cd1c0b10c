//! The gateway beside nginx and FastMCP's proxy: the CPU that each spends on one call.

use std::path::Path;
use std::process::{Command, Stdio};

use astrabox::McpServer;
use astrabox::agent::{Origin, OriginKind};
use astrabox::diagnostic::Pointer;
use astrabox::egress::Dialer;
use astrabox::mcp::Credential;
use astrabox::mcp::gateway::Gateway;
use serde_json::json;
use testkit::client::{first_line, send};
use testkit::http::{Server, begin, chunk};
use testkit::{Running, write};

use crate::bench::{Bench, astrabox, context};
use crate::measure::{self, binary, median_of, medians, peak_megabytes};
use crate::servers::{Listening, start_nginx};
use crate::table::{Comparison, Table};

const HEADERS: [&str; 2] =
    ["Content-Type: application/json", "Accept: application/json, text/event-stream"];

/// FastMCP at its quickest: all calls share one session with the upstream.
const FASTMCP: &str = "
import asyncio, sys, fastmcp, fastmcp.server
async def main() -> None:
    async with fastmcp.Client(sys.argv[1]) as client:
        proxy = fastmcp.server.create_proxy(client)
        await proxy.run_http_async(
            port=int(sys.argv[2]), log_level='error', stateless_http=True, json_response=True
        )
asyncio.run(main())
";

pub fn run(bench: &Bench, table: &mut Table) {
    let directory = bench.directory();
    write(directory.join("call.lua"), format!("wrk.method = 'POST'; wrk.body = '{}'", call()));
    let upstream = start_upstream(&directory);
    let gateway = start_gateway(bench, upstream.port);
    let nginx = start_nginx_proxy(&directory, upstream.port);
    let bare = Listening::start(|port| {
        let mut command = Command::new(binary("benches"));
        command.args(["--child", "relay", &port.to_string(), &upstream.port.to_string()]);
        command
    });
    let call = |server: &Listening, path| server.cpu_per_call(&directory, path);

    let work = "the gateway: a filtered tool call, 16 connections";
    let path = "/small/mcp";
    let [ours, theirs, least] =
        medians(5, [&|| call(&gateway, path), &|| call(&nginx, path), &|| call(&bare, path)]);
    table.add(Comparison::of_cpu(work, ours, "nginx", theirs).with_target(1.0));
    table.add(Comparison::of_cpu(work, ours, "a bare relay on hyper", least));
    table.add(Comparison::of_cpu(work, ours, "FastMCP", fastmcp_per_call(&directory)));

    let work = "the gateway: the same, with a result of 5 MB";
    let path = "/large/mcp";
    let [ours, theirs] = medians(5, [&|| call(&gateway, path), &|| call(&nginx, path)]);
    table.add(Comparison::of_cpu(work, ours, "nginx", theirs).with_target(1.0));

    let streams = "the gateway: 1,000 open streams across 200 sandboxes (target: under 100 MB)";
    table.note(streams, format!("{:.0} MB", open_streams()));
}

fn call() -> String {
    let arguments = json!({ "query": "open tickets about the login page" });
    let params = json!({ "name": "nap", "arguments": arguments });
    json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string()
}

fn result(size: usize) -> String {
    let text = String::from_utf8(testkit::prose(1, size)).unwrap();
    let result = json!({ "content": [{ "type": "text", "text": text }] });
    json!({ "jsonrpc": "2.0", "id": 1, "result": result }).to_string()
}

impl Listening {
    fn cpu_per_call(&self, directory: &Path, path: &str) -> f64 {
        let mut wrk = Command::new("wrk");
        wrk.current_dir(directory).args(["-t1", "-c16", "-d2s", "--timeout", "20s"]);
        wrk.args(["-s", "call.lua", "-H", HEADERS[0], "-H", HEADERS[1]]);
        wrk.arg(format!("http://127.0.0.1:{}{path}", self.port));

        let mut report = String::new();
        let used = self.cpu_during(|| report = measure::run(&mut wrk));
        assert!(!report.contains("Non-2xx"), "{report}");
        let (before_count, _) = report.split_once(" requests in ").unwrap();
        let calls: f64 = before_count.rsplit(' ').next().unwrap().parse().unwrap();
        used / calls
    }
}

/// Answers any call at `/small` with 200 bytes of text, and at `/large` with 5 MB.
fn start_upstream(directory: &Path) -> Listening {
    write(directory.join("large/mcp"), result(5_000_000));
    let small = result(200);
    let server =
        format!("; root .; error_page 405 =200 $uri; location /small {{ return 200 '{small}'; }}");
    start_nginx(directory, "", &server)
}

/// nginx as a proxy that adds a header, and neither filters nor scrubs.
fn start_nginx_proxy(directory: &Path, upstream: u16) -> Listening {
    let pool = format!(
        "upstream tools {{
             server 127.0.0.1:{upstream}; keepalive 32; keepalive_requests 100000000;
         }}"
    );
    let location = ";
        location / {
            proxy_pass http://tools; proxy_http_version 1.1;
            proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
            proxy_set_header Connection ''; proxy_set_header X-Key key;
        }";
    start_nginx(directory, &pool, location)
}

/// The gateway, with a filter to apply, and a secret to add and to scrub.
fn start_gateway(bench: &Bench, upstream: u16) -> Listening {
    let server = |name| {
        json!({
            "url": format!("http://127.0.0.1:{upstream}/{name}/mcp"),
            "headers": { "X-Key": "{{secret:key}}" },
            "tools": { "exclude": ["wipe"] },
        })
    };
    let servers = json!({ "small": server("small"), "large": server("large") });
    let desk = bench.desk(&json!({ "program": "shell", "mcp_servers": servers }));
    let secret =
        json!({ "value": "tk_9fQ2mXw7TbL4vZc8NdH3sJf6YpA1gUe5KoB", "hosts": ["127.0.0.1"] });
    write(desk.join("vault.json"), json!({ "secrets": { "key": secret } }).to_string());
    Listening::start(|port| {
        astrabox(&desk, &format!("gateway --vault vault.json --listen 127.0.0.1:{port}"))
    })
}

fn fastmcp_per_call(directory: &Path) -> f64 {
    // FastMCP is an MCP client itself, so it needs an upstream that answers the handshake.
    let upstream = Server::start(testkit::mcp::handle);
    let fastmcp = Listening::start(|port| {
        let mut command = Command::new("python3");
        command.args(["-c", FASTMCP, &upstream.url("/mcp"), &port.to_string()]);
        command
    });
    let url = format!("http://127.0.0.1:{}/mcp", fastmcp.port);
    let answer = send("POST", &url, &HEADERS, call()).text();
    assert!(answer.contains("slept well"), "{answer}");
    median_of(3, || fastmcp.cpu_per_call(directory, "/mcp"))
}

/// The memory of a process whose gateway holds 1,000 streams open.
fn open_streams() -> f64 {
    let upstream = Server::start(|_, reply| {
        begin(reply, "text/event-stream").and_then(|()| chunk(reply, "data: {}\n\n"))
    });
    let mut node = Running(
        Command::new(binary("benches"))
            .args(["--child", "streams", &upstream.url("/mcp")])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let addresses = first_line(&mut node.0);
    let mut streams: Vec<_> = addresses
        .split(' ')
        .cycle()
        .take(1000)
        .map(|address| send("GET", &format!("http://{address}/s/mcp"), &[], ""))
        .collect();
    assert!(streams.iter_mut().all(|stream| stream.chunk().unwrap() == "data: {}\n\n"));
    peak_megabytes(node.0.id()).unwrap()
}

/// Serves 200 sandboxes, and prints their addresses.
pub fn many_sandboxes(upstream: &str) {
    let gateway = Gateway::new(Dialer::default());
    let policy = context().policy();
    let mut server = McpServer::http(
        "s".parse().unwrap(),
        Origin::new(OriginKind::Own, Pointer::ROOT),
        upstream.parse().unwrap(),
    );
    server.tools.exclude.insert("wipe".to_owned());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut listeners = Vec::new();
        for index in 0..200 {
            let sandbox = gateway.sandbox(index.to_string(), policy.clone());
            sandbox.attach(&server, Credential::Token("token".into())).await.unwrap();
            listeners.push(sandbox.listen("127.0.0.1:0".parse().unwrap()).await.unwrap());
        }
        let addresses: Vec<String> =
            listeners.iter().map(|listener| listener.address().unwrap().to_string()).collect();
        println!("{}", addresses.join(" "));
        std::future::pending().await
    })
}
