//! Servers that run as processes of their own, so that their CPU and memory can be told apart.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use testkit::{Running, within, write};

use crate::measure::{cpu_microseconds, peak_megabytes};

/// A server process on loopback.
pub struct Listening {
    process: Running,
    pub port: u16,
}

impl Listening {
    /// Starts the command that is made for a free port, and waits until it listens.
    pub fn start(command: impl FnOnce(u16) -> Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let child = command(port).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let process = Running(child);
        assert!(within(60, || TcpStream::connect(("127.0.0.1", port)).is_ok()));
        Self { process, port }
    }

    /// The CPU that it uses during some work, in microseconds.
    pub fn cpu_during(&self, work: impl FnOnce()) -> f64 {
        let before = cpu_microseconds(self.process.0.id());
        work();
        cpu_microseconds(self.process.0.id()) - before
    }

    pub fn peak_megabytes(&self) -> f64 {
        peak_megabytes(self.process.0.id()).unwrap()
    }
}

/// Starts nginx with more directives for its `http` block and for its one `server`, which start
/// with any options of its `listen`.
pub fn start_nginx(directory: &Path, in_http: &str, in_server: &str) -> Listening {
    Listening::start(|port| {
        let temporary_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid {port}.pid; events {{ worker_connections 4096; }}
             http {{
                 access_log off; keepalive_requests 100000000; sendfile on;
                 default_type application/json; {temporary_paths} {in_http}
                 server {{ listen 127.0.0.1:{port} {in_server} }}
             }}"
        );
        write(directory.join(port.to_string()), settings);
        let mut nginx = Command::new("nginx");
        nginx.args(["-e", "/dev/null", "-c", &port.to_string(), "-p"]).arg(directory);
        nginx
    })
}
