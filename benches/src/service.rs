//! The example service, started on a desk.

use std::path::Path;
use std::process::{Command, Stdio};

use testkit::Running;
use testkit::client::{first_line, send};

use crate::measure::binary;

pub struct Service {
    /// The URL of the one Agent that it is asked about.
    agent_url: String,
    _process: Running,
}

impl Service {
    /// Starts it, and saves the desk's Agent as version 1.
    pub fn start(desk: &Path) -> Self {
        let mut command = Command::new(binary("astrabox-service"));
        command.current_dir(desk).stdout(Stdio::piped()).stderr(Stdio::null()).envs([
            ("ASTRABOX_PORT", "0"),
            ("ASTRABOX_TOKEN", "t"),
            ("ASTRABOX_DATA", "."),
            ("ASTRABOX_PROFILE", "profile.json"),
        ]);
        let mut process = Running(command.spawn().unwrap());
        let agent_url = first_line(&mut process.0).replace("Listening on ", "") + "/agents/a";
        let service = Self { agent_url, _process: process };
        let agent = std::fs::read_to_string(desk.join("agent.json")).unwrap();
        service.send("PUT", "", "Accept: */*", &agent);
        service
    }

    pub fn save(&self, agent: &str, based_on: u64) {
        self.send("PUT", "", &format!("If-Match: \"{based_on}\""), agent);
    }

    /// A request without a body, for a path below the Agent's.
    pub fn call(&self, method: &str, path: &str) {
        self.send(method, path, "Accept: */*", "");
    }

    fn send(&self, method: &str, path: &str, header: &str, body: &str) {
        let headers = ["Authorization: Bearer t", header];
        let response = send(method, &format!("{}{path}", self.agent_url), &headers, body);
        let status = response.status;
        let answer = response.bytes();
        assert!(status < 300, "{}", String::from_utf8_lossy(&answer));
    }
}
