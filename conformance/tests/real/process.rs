//! Processes that end with the test that started them.

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use testkit::within;

pub struct Process {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let routes = std::fs::read_to_string("/proc/self/net/route").unwrap();
        assert!(
            routes.lines().count() <= 1,
            "this needs a network with only loopback: use conformance/run"
        );
        let output = tempfile::NamedTempFile::new().unwrap();
        let log = || output.as_file().try_clone().unwrap();
        let child =
            command.process_group(0).stdin(Stdio::null()).stdout(log()).stderr(log()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), output }
    }

    /// Starts a server, and waits until it listens.
    pub fn serve(command: &mut Command, port: u16) -> Self {
        let process = Self::start(command);
        assert!(
            within(60, || TcpStream::connect(("127.0.0.1", port)).is_ok()),
            "{}",
            process.output()
        );
        process
    }

    /// Waits for its end, and says whether it went well.
    pub fn succeeds(&mut self) -> bool {
        within(240, || self.child.try_wait().unwrap().is_some())
            && self.child.wait().unwrap().success()
    }

    /// Waits for its end, and gives its exit code.
    pub fn exit_code(&mut self) -> Option<i32> {
        assert!(within(240, || self.child.try_wait().unwrap().is_some()), "{}", self.output());
        self.child.wait().unwrap().code()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits until it has printed this.
    pub fn wait_for(&self, text: &str) {
        assert!(within(120, || self.output().contains(text)), "{}", self.output());
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let group = format!("kill -s KILL -- -{}", self.child.id());
        drop(Command::new("sh").args(["-c", &group]).stderr(Stdio::null()).status());
        drop(self.child.wait());
    }
}

/// A binary of the workspace, which `conformance/run` has built.
pub fn built_binary(name: &str) -> std::path::PathBuf {
    std::path::Path::new(crate::sandbox::INSPECTOR).with_file_name(name)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// `@modelcontextprotocol/server-everything` over `http` or `sse`, and its URL.
pub fn everything(transport: &str, port: u16) -> (Process, String) {
    let (mode, path) = if transport == "sse" { ("sse", "sse") } else { ("streamableHttp", "mcp") };
    let server = Process::serve(
        Command::new("mcp-server-everything").arg(mode).env("PORT", port.to_string()),
        port,
    );
    (server, format!("http://127.0.0.1:{port}/{path}"))
}

/// Runs a script in a directory, and gives what it printed.
pub fn shell(directory: impl AsRef<std::path::Path>, script: &str) -> String {
    let mut process =
        Process::start(Command::new("sh").args(["-ec", script]).current_dir(directory));
    assert!(process.succeeds(), "{script}: {}", process.output());
    process.output().trim().to_owned()
}
