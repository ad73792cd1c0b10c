//! An Agent with every part, at the usual size and at ten times that, through each interface.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use astrabox::{AstraBox, Document, Home};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::bench::{Bench, astrabox, context};
use crate::measure::{self, median_of, milliseconds, time};
use crate::repositories::spread;
use crate::service::Service;
use crate::table::Table;

const ROUNDS: usize = 11;
/// One that loads plugins itself, and two for which they are converted.
const PROGRAMS: [&str; 3] = ["claude-code", "gemini-cli", "opencode"];

/// Each piece of work, with its milliseconds.
type Times = Vec<(String, f64)>;

pub fn run(bench: &Bench, table: &mut Table) {
    let [usual, tenfold] = [1, 10].map(|scale| {
        let agent = agent(bench, scale);
        let desk = bench.desk(&agent);
        let mut times = preparing(bench, &desk);
        times.extend(library(bench, &desk));
        times.extend(service(&desk, &agent));
        times.extend(reviewing(bench, &desk, scale));
        times.extend(from_archive(bench, &desk));
        times
    });
    for ((work, usual), (_, tenfold)) in usual.into_iter().zip(tenfold) {
        table.add_growth(work, usual, tenfold);
    }
}

/// At scale 1: 8 servers, 2 Skills, 3 plugins, 3 subagents, 3 commands, 2 hooks and instructions.
fn agent(bench: &Bench, scale: usize) -> Value {
    let port = bench.git.http.port;
    let [_, of_skills, of_plugins] = &bench.repositories;
    let text = |seed, size| String::from_utf8(testkit::prose(seed as u64, size)).unwrap();
    let server = |index: usize| {
        let local = json!({ "command": "npx", "args": ["-y", format!("server-{index}")] });
        let remote = json!({ "url": format!("http://127.0.0.1:1/{index}") });
        (format!("s{index}"), if index.is_multiple_of(2) { local } else { remote })
    };
    let part = |kind: &str, index| {
        let (description, instructions) = (text(index, 80), text(index, 2000));
        json!({ "name": format!("{kind}-{index}"), "description": description, "instructions": instructions })
    };
    let parts = |kind| Vec::from_iter((0..3 * scale).map(|index| part(kind, index)));
    let hook = |index| {
        let hook = json!({ "type": "command", "command": format!("check {index}") });
        json!({ "matcher": "Bash", "hooks": [hook] })
    };
    // Some of a repository's Skills have the same name.
    let skill = |(index, path): (usize, String)| json!({ "source": of_skills.source(port, &path), "name": format!("skill-{index}") });
    let skills = spread(&of_skills.skills, 2 * scale).into_iter().enumerate().map(skill);
    json!({
        "program": "claude-code",
        "unsupported": "warn",
        "instructions": text(0, 4000 * scale),
        "mcp_servers": Value::from_iter((0..8 * scale).map(server)),
        "skills": Vec::from_iter(skills),
        "packages": [{ "url": of_plugins.url(port), "paths": spread(&of_plugins.plugins, 3 * scale) }],
        "subagents": parts("agent"),
        "commands": parts("command"),
        "hooks": { "PreToolUse": Vec::from_iter((0..2 * scale).map(hook)) },
    })
}

fn timed(work: &str, job: impl Fn() -> f64) -> (String, f64) {
    (work.to_owned(), median_of(ROUNDS, job))
}

fn prepare(desk: &Path, home: &Path) -> Command {
    astrabox(desk, &format!("prepare --lock agent.lock --home {}", home.display()))
}

fn preparing(bench: &Bench, desk: &Path) -> Times {
    let home = desk.join("home");
    measure::run(&mut prepare(desk, &home));
    let cold = || time(prepare(desk, &bench.directory()).env("ASTRABOX_CACHE", bench.directory()));
    let mut times = vec![
        timed("`check`", || time(&mut astrabox(desk, "check"))),
        timed("`prepare`, cold, on loopback", cold),
    ];
    for program in PROGRAMS {
        let mut agent: Value =
            serde_json::from_slice(&std::fs::read(desk.join("agent.json")).unwrap()).unwrap();
        agent["program"] = program.into();
        let own_desk = bench.desk(&agent);
        let warm = || time(&mut prepare(&own_desk, &bench.directory()));
        times.push(timed(&format!("`prepare`, a new home for `{program}`"), warm));
    }
    times.push(timed("`prepare`, an unchanged home", || time(&mut prepare(desk, &home))));
    times
}

fn library(bench: &Bench, desk: &Path) -> Times {
    let runtime = Runtime::new().unwrap();
    let astrabox = AstraBox::builder().cache_dir(desk.join("cache")).build().unwrap();
    let document = Document::from_file(desk.join("agent.json")).unwrap();
    let prepare = |context| runtime.block_on(astrabox.prepare_document(&document, context));
    let unlocked = context();
    let first = prepare(&unlocked).unwrap();
    let locked = context().lock(first.lock().clone());
    let again = prepare(&locked).unwrap();
    let apply = || {
        let home = Home::create(bench.directory()).unwrap();
        milliseconds(|| drop(again.plan().apply(&home).unwrap()))
    };
    vec![
        timed("library: `prepare`, warm", || milliseconds(|| drop(prepare(&locked).unwrap()))),
        timed("library: `apply` to a new home", apply),
        timed("library: `changes_since`", || milliseconds(|| drop(again.changes_since(&first)))),
    ]
}

fn service(desk: &Path, agent: &Value) -> Times {
    let service = Service::start(desk);
    let text = agent.to_string();
    let version = Cell::new(1);
    let save = || milliseconds(|| service.save(&text, version.replace(version.get() + 1)));
    let mut times = vec![timed("service: save", save)];
    for (work, method, path) in [
        ("service: inspect", "GET", ""),
        ("service: egress", "GET", "/egress"),
        ("service: reprepare, which asks the git host", "POST", "/reprepare"),
        ("service: claim, back to back", "POST", "/claim"),
    ] {
        times.push(timed(work, || milliseconds(|| service.call(method, path))));
    }
    times
}

/// After a commit to each plugin.
fn reviewing(bench: &Bench, desk: &Path, scale: usize) -> Times {
    let repository = &bench.repositories[2];
    for plugin in spread(&repository.plugins, 3 * scale) {
        let folder = format!("{plugin}/");
        if let Some(skill) = repository.skills.iter().find(|skill| skill.starts_with(&folder)) {
            repository.add_line(&format!("{skill}/SKILL.md"));
        }
    }
    let outdated = || {
        let mut command = astrabox(desk, "outdated --lock agent.lock");
        milliseconds(|| assert_eq!(command.output().unwrap().status.code(), Some(1)))
    };
    let update = || time(&mut astrabox(desk, "update --dry-run --diff --lock agent.lock"));
    let mut times = vec![timed("`outdated`", outdated), timed("`update --diff`", update)];
    measure::run(&mut astrabox(desk, "update --lock agent.lock"));
    let plan = || time(&mut astrabox(desk, "plan --diff --lock agent.lock --home home"));
    times.push(timed("`plan --diff`", plan));
    times
}

fn from_archive(bench: &Bench, desk: &Path) -> Times {
    let own_desk = bench.desk(&json!({ "program": "claude-code", "skills": ["./skills.tar.gz"] }));
    let mut tar = Command::new("tar");
    tar.arg("czf").arg(own_desk.join("skills.tar.gz"));
    measure::run(tar.arg("-C").arg(desk.join("home/.claude")).arg("skills"));
    let cold = || {
        let line = format!("prepare --local-root . --home {}", bench.directory().display());
        time(astrabox(&own_desk, &line).env("ASTRABOX_CACHE", bench.directory()))
    };
    vec![timed("`prepare`, its Skills from a `.tar.gz`", cold)]
}
