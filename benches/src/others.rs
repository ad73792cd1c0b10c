//! What has no peer: checking, archives, the broker, the service and the command's start.

use std::cell::Cell;
use std::path::Path;
use std::process::{Command, Stdio};

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{Broker, BrokerServer, Ranking, Settings, Tool};
use astrabox::{Agent, AstraBox, Document};
use serde_json::{Value, json};
use testkit::Running;
use testkit::client::{first_line, send};
use testkit::http::Server;
use tokio::runtime::Runtime;

use crate::bench::{Bench, astrabox, context};
use crate::measure::{self, binary, median_of, milliseconds};
use crate::table::Table;

pub fn run(bench: &Bench, table: &mut Table) {
    let upstream = Server::start(testkit::mcp::handle);
    let mut agent = bench.large_agent();
    let server = |index| (format!("s{index}"), json!({ "url": upstream.url("/mcp") }));
    agent["mcp_servers"] = (0..8).map(server).collect();
    let desk = bench.desk(&agent);

    checking(&desk, &agent, table);
    ranking(table);
    broker(&agent, table);
    service(&desk, &agent, table);
}

fn time<T>(table: &mut Table, work: &str, job: impl Fn() -> T) {
    let median = median_of(51, || milliseconds(|| drop(job())));
    table.note(work, format!("{median:.2} ms"));
}

fn checking(desk: &Path, agent: &Value, table: &mut Table) {
    let version = || measure::run(Command::new(binary("astrabox")).arg("--version"));
    time(table, "`astrabox --version`", version);
    let command = |line| measure::run(&mut astrabox(desk, line));
    time(table, "`astrabox check`, 8 servers and 18 Skills", || command("check"));

    let runtime = Runtime::new().unwrap();
    let library = AstraBox::builder().build().unwrap();
    let context = context();
    time(table, "the same through the library", || {
        runtime.block_on(library.check(&Document::json(agent.to_string()), &context)).unwrap()
    });
    time(table, "`astrabox prepare --tar`, warm, 11 MB", || command("prepare --tar /dev/null"));
}

fn ranking(table: &mut Table) {
    let text = |seed, size| String::from_utf8(testkit::prose(seed, size)).unwrap();
    let tool = |seed| {
        let mut tool = Tool::default();
        tool.tool = text(seed, 20);
        tool.description = text(seed + 10_000, 300);
        tool.input_schema = json!({ "properties": { text(seed, 8): {} } });
        tool
    };
    let tools: Vec<Tool> = (1..=5000).map(tool).collect();
    let ranking = Ranking::new(tools.clone());
    let query = text(77, 400);
    time(table, "ranking 5,000 tools for 60 words (target: under 1 ms)", || {
        assert_eq!(ranking.best(&query, 16, |_| true).len(), 16)
    });
    time(table, "indexing them, after a list has changed", || Ranking::new(tools.clone()));
}

fn broker(agent: &Value, table: &mut Table) {
    let agent = Agent::parse(&Document::from_value(agent)).unwrap();
    let entry = BrokerServer {
        server: agent.mcp_servers.into_values().next().unwrap(),
        options: Default::default(),
        policy: context().policy(),
        credential: Credential::None,
    };
    let runtime = Runtime::new().unwrap();
    let broker = runtime.block_on(async { Broker::start([entry], Settings::default()) });
    time(table, "a call through the broker, over HTTP", || {
        runtime.block_on(broker.call_named("s0__nap", Value::Null)).unwrap()
    });
}

fn service(desk: &Path, agent: &Value, table: &mut Table) {
    let mut command = Command::new(binary("astrabox-service"));
    command.current_dir(desk).stdout(Stdio::piped()).stderr(Stdio::null()).envs([
        ("ASTRABOX_PORT", "0"),
        ("ASTRABOX_TOKEN", "t"),
        ("ASTRABOX_DATA", "."),
        ("ASTRABOX_PROFILE", "profile.json"),
    ]);
    let mut service = Running(command.spawn().unwrap());
    let url = first_line(&mut service.0).replace("Listening on ", "") + "/agents/a";
    let call = |method, path: &str, header: &str, body: &str| {
        let headers = ["Authorization: Bearer t", header];
        let response = send(method, &format!("{url}{path}"), &headers, body);
        assert!(response.status < 300);
        response.bytes()
    };

    call("PUT", "", "Accept: */*", &agent.to_string());
    let version = Cell::new(1);
    time(table, "the service: save", || {
        let based_on = version.replace(version.get() + 1);
        call("PUT", "", &format!("If-Match: \"{based_on}\""), &agent.to_string())
    });
    for (work, method, path) in [
        ("inspect", "GET", ""),
        ("egress", "GET", "/egress"),
        ("reprepare", "POST", "/reprepare"),
        ("claim 11 MB, back to back", "POST", "/claim"),
    ] {
        time(table, &format!("the service: {work}"), || call(method, path, "Accept: */*", ""));
    }
}
