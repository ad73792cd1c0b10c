//! `astrabox run`: real programs and clients under bubblewrap, behind the real proxy.

mod clients;
mod isolation;
mod programs;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use testkit::http::Server;

use crate::process::{Process, built_binary};

/// What each secret's value starts with.
const CANARY: &str = "canary-4e1d";

/// Fails if a file or a process of the sandbox holds a secret. The brackets keep it from finding
/// itself.
const SEARCH: &str = "! grep -rsa 'canar[y]-4e1d' \"$HOME\" . /tmp /var/tmp /etc /dev/shm \
                      /proc/[0-9]*/environ /proc/[0-9]*/cmdline";

/// A user who runs an Agent, with servers on loopback that have names and TLS.
struct Caller {
    root: tempfile::TempDir,
    agent: Value,
    vault: Value,
    profile: Value,
    /// The certificates of the servers.
    roots: String,
    options: Vec<String>,
}

impl Caller {
    fn new(program: &str) -> Self {
        Self {
            root: tempfile::tempdir().unwrap(),
            agent: json!({ "program": program }),
            vault: json!({}),
            profile: json!({ "networking": { "allowed_hosts": [] } }),
            roots: String::new(),
            options: Vec::new(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Has a name resolve to a server, lists it in the profile, and returns the server's URL.
    fn list(&mut self, name: &str, server: &Server) -> String {
        self.profile["networking"]["allowed_hosts"].as_array_mut().unwrap().push(name.into());
        self.options.push(format!("--resolve={name}=127.0.0.1"));
        self.roots += server.certificate.as_deref().unwrap();
        format!("https://{name}:{}", server.port)
    }

    /// Adds a secret for one host to the vault, and returns its value.
    fn secret(&mut self, name: &str, host: &str) -> String {
        let value = format!("{CANARY}-{name}-9b27f0c3");
        self.vault["secrets"][name] = json!({ "value": value, "hosts": [host] });
        value
    }

    fn option(&mut self, name: &str, path: impl AsRef<Path>) {
        self.options.push(format!("--{name}={}", path.as_ref().display()));
    }

    /// Shares what the suite has installed, and the interpreters that it runs on.
    fn share_tools(&mut self) {
        let tools = PathBuf::from(std::env::var_os("ASTRABOX_TOOLS").unwrap());
        let node = Command::new("node").args(["-p", "process.execPath"]).output().unwrap().stdout;
        let node = PathBuf::from(String::from_utf8(node).unwrap().trim());
        for interpreter in [node, tools.join("hermes/bin/python")] {
            self.option("share", interpreter.canonicalize().unwrap().ancestors().nth(2).unwrap());
        }
        self.option("share", tools);
    }

    /// `astrabox run`, up to the options.
    fn command(&self) -> Command {
        let mut command = Command::new(built_binary("astrabox"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.path("user")).current_dir(&self.root).arg("run");
        for (name, document) in
            [("agent", &self.agent), ("vault", &self.vault), ("profile", &self.profile)]
        {
            testkit::write(self.path(&format!("{name}.json")), document.to_string());
        }
        command.args(["agent.json", "--vault=vault.json", "--profile=profile.json"]);
        if !self.roots.is_empty() {
            testkit::write(self.path("roots.pem"), &self.roots);
            command.arg("--ca-file=roots.pem");
        }
        command.args(&self.options);
        command
    }

    /// Starts a shell script in the sandbox.
    fn start(&self, script: &str) -> Process {
        Process::start(self.command().args(["--", "sh", "-ec", script]))
    }

    /// All that a script and `run` print. The script must succeed, and no secret may be found in
    /// that, or in the sandbox afterwards.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        let mut process = self.start(&format!("{script}\n{SEARCH}"));
        let succeeded = process.succeeds();
        let output = process.output();
        assert!(succeeded && !output.contains(CANARY), "{output}");
        output
    }
}
