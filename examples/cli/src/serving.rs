//! What `gateway`, `proxy` and `run` share: addresses, signals and the gateway's servers.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use astrabox::egress::{Listener, Policy};
use astrabox::mcp::Credential;
use astrabox::mcp::gateway::{Gateway, Sandbox, Status};
use astrabox::mcp::oauth::OAuth;
use astrabox::net::HttpUrl;
use astrabox::{Checked, Diagnostic, McpServer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{invalid_request, system_error};
use crate::output::Output;
use crate::setup::Setup;
use crate::user;

/// The name of the command's one sandbox in logs.
pub(crate) const SANDBOX: &str = "local";

/// How long calls and tunnels may go on after a signal to stop.
const GRACE: Duration = Duration::from_secs(10);

/// What `--listen` names.
pub(crate) enum Address<'a> {
    Tcp(SocketAddr),
    Unix(&'a Path),
}

impl<'a> Address<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Diagnostic> {
        if let Some(path) = text.strip_prefix("unix:") {
            Ok(Self::Unix(Path::new(path)))
        } else if let Ok(address) = text.replacen("localhost:", "127.0.0.1:", 1).parse() {
            Ok(Self::Tcp(address))
        } else if text.contains('/') && !text.contains("://") {
            Ok(Self::Unix(Path::new(text)))
        } else {
            let help = "write `127.0.0.1:PORT` or `unix:PATH`";
            Err(invalid_request("this is no address to listen on", help))
        }
    }
}

/// The gateway of the command's one sandbox, with the user's sign-ins.
pub(crate) struct LocalGateway {
    pub sandbox: Sandbox,
    oauth: OAuth,
}

impl LocalGateway {
    /// `url` is where the sandbox reaches it, if that was given.
    pub(crate) fn new(setup: &Setup, url: Option<&HttpUrl>) -> Result<Self, Diagnostic> {
        let dialer = &setup.dialer;
        let mut gateway = Gateway::new(dialer.clone()).vault(setup.vault.clone());
        if let Some(url) = url {
            gateway = gateway.answer_to(url.endpoint().host.clone());
        }
        Ok(Self {
            sandbox: gateway.sandbox(SANDBOX, setup.context.policy()),
            oauth: user::oauth(dialer)?,
        })
    }

    /// Serves this Agent's servers, and no others.
    pub(crate) async fn serve(&self, checked: &Checked, policy: &Policy) -> Result<(), Diagnostic> {
        let servers = checked.gateway_servers();
        for Status { name, .. } in self.sandbox.status() {
            if servers.iter().all(|server| server.name.as_str() != name) {
                self.sandbox.clear(&name);
            }
        }
        self.sandbox.set_policy(policy.clone());
        for server in servers {
            self.sandbox.attach(server, self.credential(server, policy)).await?;
        }
        Ok(())
    }

    fn credential(&self, server: &McpServer, policy: &Policy) -> Credential {
        let connection = user::person_at_gateway(server)
            .and_then(|person| self.oauth.connection(&person, server, policy));
        connection.map_or(Credential::None, Credential::Connection)
    }
}

/// Prints where the command listens at once, since it runs until it is stopped.
pub(crate) fn announce(
    listener: &Listener,
    asked_for: &str,
    servers: &[Status],
    output: &mut Output,
) -> Result<(), Diagnostic> {
    let listening = match listener.address() {
        Some(address) => format!("http://{address}"),
        None => asked_for.to_owned(),
    };
    output.line(format!("Listening on {listening}"));
    for server in servers {
        let state = json!(server)["state"].as_str().unwrap_or_default().replace('_', " ");
        output.line(format!("  /{}/mcp  {state}", server.name));
    }
    output.field("listening", listening);
    output.field("servers", servers);
    output.flush()
}

/// The usual soft limit of 1,024 open files is less than one sandbox may use.
pub(crate) fn allow_many_connections() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this fails, connections past the old limit wait to be accepted.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

pub(crate) fn catch(kind: SignalKind) -> Result<Signal, Diagnostic> {
    signal(kind).map_err(|error| system_error("handle signals", error))
}

/// The signals that ask a server to stop.
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub(crate) fn catch() -> Result<Self, Diagnostic> {
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    /// Lets the calls in flight finish, unless that takes too long or another signal comes.
    pub(crate) async fn drain(&mut self, listener: Listener) {
        tokio::select! {
            () = listener.shutdown(GRACE) => {}
            () = self.next() => {}
        }
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
