//! What has no peer: checking, archives, the broker, a sandbox, a claim and the command's start.

use std::path::Path;
use std::process::Command;

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{Broker, BrokerServer, Ranking, Settings, Tool};
use astrabox::{Agent, AstraBox, Document};
use serde_json::{Value, json};
use testkit::http::Server;
use tokio::runtime::Runtime;

use crate::bench::{Bench, astrabox, context};
use crate::measure::{self, binary, median_of, milliseconds};
use crate::service::Service;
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
    sandbox(bench, table);
    claim(&desk, table);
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

fn sandbox(bench: &Bench, table: &mut Table) {
    let desk = bench.desk(&bench.large_agent());
    let run = |line| measure::run(astrabox(&desk, line).args(["--", "true"]));
    time(table, "`astrabox run` of `true`, with 11 MB of Skills", || run("run"));
    time(table, "the same, linked", || run("run --store store"));
}

fn claim(desk: &Path, table: &mut Table) {
    let service = Service::start(desk);
    time(table, "the service: claim 11 MB, back to back", || service.call("POST", "/claim"));
}
