//! From a sandbox's start to the tool list of an `npx` or a `uvx` server, with and without the
//! plan's commands run ahead. The registry serves real packages over the slow link.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use testkit::Running;
use testkit::http::{Server, respond, respond_json};

use crate::bench::{Bench, astrabox};
use crate::link;
use crate::measure::{self, medians, milliseconds};
use crate::table::{Comparison, Table};

const HANDSHAKE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}
"#;

pub fn run(bench: &Bench, table: &mut Table) {
    let packages =
        PathBuf::from(std::env::var_os("ASTRABOX_PACKAGES").expect("benches/run sets it"));
    let registry = start_registry(&packages);
    let url = format!("http://127.0.0.1:{}", link::start(registry.port));
    for server in [
        json!({ "command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"] }),
        json!({ "command": "uvx", "args": ["mcp-server-time"] }),
    ] {
        let desk = bench.desk(&json!({ "program": "claude-code", "mcp_servers": { "s": server } }));
        let registries = json!({ "npm": url, "pypi": format!("{url}/simple") });
        testkit::write(desk.join("profile.json"), json!({ "registries": registries }).to_string());
        let fetched_ahead = || {
            let sandbox = Sandbox::prepare(&desk, bench.directory());
            sandbox.run_commands();
            registry.take_requests();
            let time = sandbox.time_to_tools(&sandbox.written_server());
            assert_eq!(registry.take_requests().len(), 0);
            time
        };
        let as_pasted = || Sandbox::prepare(&desk, bench.directory()).time_to_tools(&server);
        let [ours, theirs] = medians(5, [&fetched_ahead, &as_pasted]);
        let work = format!(
            "a prewarmed sandbox, to the tools of `{}`",
            server["command"].as_str().unwrap()
        );
        table.add(Comparison::of_time(&work, ours, "the launcher alone", theirs).with_target(3.0));
    }
}

/// A new home, and what its plan asks for.
struct Sandbox {
    home: PathBuf,
    setup: Value,
}

impl Sandbox {
    fn prepare(desk: &Path, home: PathBuf) -> Self {
        let line = format!("prepare --json --home {0} --home-path {0}", home.display());
        let printed: Value =
            serde_json::from_str(&measure::run(&mut astrabox(desk, &line))).unwrap();
        Self { home, setup: printed["sandbox"].clone() }
    }

    fn written_server(&self) -> Value {
        let config = std::fs::read(self.home.join(".claude.json")).unwrap();
        serde_json::from_slice::<Value>(&config).unwrap()["mcpServers"]["s"].clone()
    }

    fn command(&self, program: &Value, arguments: &[Value]) -> Command {
        let mut command = Command::new(program.as_str().unwrap());
        command.args(arguments.iter().map(|argument| argument.as_str().unwrap()));
        command.current_dir(&self.home).env_clear().envs(variables(&self.setup["variables"]));
        command.env("HOME", &self.home).env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    fn run_commands(&self) {
        for words in self.setup["commands"].as_array().unwrap() {
            measure::run(&mut self.command(&words[0], &words.as_array().unwrap()[1..]));
        }
    }

    fn time_to_tools(&self, server: &Value) -> f64 {
        let mut command = self.command(&server["command"], server["args"].as_array().unwrap());
        command.envs(variables(&server["env"]));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut running = None;
        milliseconds(|| {
            let child = &mut running.insert(Running(command.spawn().unwrap())).0;
            child.stdin.as_mut().unwrap().write_all(HANDSHAKE.as_bytes()).unwrap();
            let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap().contains("inputSchema")));
        })
    }
}

fn variables(object: &Value) -> BTreeMap<String, String> {
    serde_json::from_value(object.clone()).unwrap_or_default()
}

/// Serves the npm packages that are installed in `npm/`, and the wheels in `wheels/`.
fn start_registry(packages: &Path) -> Server {
    let installed = packages.join("npm");
    let lock: Value =
        serde_json::from_slice(&std::fs::read(installed.join("package-lock.json")).unwrap())
            .unwrap();
    let mut manifests: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    let mut files = BTreeMap::new();
    for path in lock["packages"].as_object().unwrap().keys().filter(|path| !path.is_empty()) {
        let directory = installed.join(path);
        let mut manifest: Value =
            serde_json::from_slice(&std::fs::read(directory.join("package.json")).unwrap())
                .unwrap();
        let mut tar = Command::new("tar");
        tar.args(["-cz", "--exclude=./node_modules", "--transform=s,^.,package,", "."])
            .current_dir(directory);
        let file = format!("/{}.tgz", files.len());
        files.insert(file.clone(), tar.output().unwrap().stdout);
        manifest["dist"] = json!({ "tarball": file });
        manifests
            .entry(format!("/{}", manifest["name"].as_str().unwrap()))
            .or_default()
            .push(manifest);
    }
    let mut index = String::new();
    for wheel in packages.join("wheels").read_dir().unwrap().flatten() {
        let name = wheel.file_name().into_string().unwrap();
        index += &format!("<a href=\"/{name}\">{name}</a>");
        files.insert(format!("/{name}"), std::fs::read(wheel.path()).unwrap());
    }
    Server::start(move |request, reply| {
        let path = request.path().replace("%2f", "/");
        if let Some(manifests) = manifests.get(&path) {
            return respond_json(
                reply,
                200,
                &packument(manifests, request.header("host").unwrap()),
            );
        }
        match files.get(&path) {
            _ if request.method == "HEAD" => respond(reply, 405, &[], ""),
            Some(file) => respond(reply, 200, &[], file),
            None if path.starts_with("/simple/") => {
                respond(reply, 200, &["Content-Type: text/html"], &index)
            }
            None => respond(reply, 404, &[], ""),
        }
    })
}

/// npm's listing of a package's versions.
fn packument(manifests: &[Value], host: &str) -> Value {
    let mut versions = json!({});
    for manifest in manifests {
        let version = &mut versions[manifest["version"].as_str().unwrap()];
        *version = manifest.clone();
        version["dist"]["tarball"] =
            format!("http://{host}{}", manifest["dist"]["tarball"].as_str().unwrap()).into();
    }
    json!({ "name": manifests[0]["name"], "dist-tags": { "latest": manifests[0]["version"] }, "versions": versions })
}
