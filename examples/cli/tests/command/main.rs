//! The command as people and scripts run it.
#![cfg(test)]

mod agents;
mod cost;
mod homes;
mod kubernetes;
mod manual;
mod mcp;
mod output;
mod proxy;
mod run;
mod sign_in;
mod store;
mod updates;

use std::process::{Command, Stdio};

use serde_json::Value;

const PING: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#;

/// A user's directory, with a profile that lists loopback.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("profile.yaml", "networking: {allowed_hosts: [127.0.0.1]}");
        desk
    }

    fn write(&self, path: &str, content: impl ToString) {
        testkit::write(self.0.path().join(path), content.to_string());
    }

    fn command(&self, line: &str) -> Command {
        self.command_after(":", line)
    }

    /// The command, started by a shell that has first run `setup`, such as a `ulimit`.
    fn command_after(&self, setup: &str, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &format!("{setup} && exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_astrabox")])
            .args(line.split(' '))
            .current_dir(&self.0)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.0.path().join("user"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The exit code, and all that it printed.
    fn run(&self, line: &str) -> (i32, String) {
        let output = self.command(line).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    }

    fn code(&self, line: &str) -> i32 {
        self.run(line).0
    }

    fn text(&self, line: &str) -> String {
        self.run(line).1
    }

    /// The object that it prints with `--json`, whose `ok` must agree with the exit code.
    fn json(&self, line: &str) -> Value {
        let (code, text) = self.run(&format!("--json {line}"));
        let object: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(object["ok"], code == 0, "{text}");
        object
    }
}
