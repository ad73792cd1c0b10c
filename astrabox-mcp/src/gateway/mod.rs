//! The gateway: a sandbox gets the tools, and never the tokens.
//!
//! Each [`Sandbox`] has a listener of its own, which is how the gateway knows who calls. Through it
//! the agent reaches that sandbox's servers, and no others, as
//! `http://127.0.0.1:<port>/<name>/mcp`. Messages pass as they are, so it serves every revision of
//! the protocol. An SSE server is served as Streamable HTTP.
//!
//! ```
//! use astrabox_core::RuntimeProfile;
//! use astrabox_core::agent::{McpServer, Origin, OriginKind};
//! use astrabox_core::diagnostic::Pointer;
//! use astrabox_egress::{Dialer, Policy};
//! use astrabox_mcp::Credential;
//! use astrabox_mcp::gateway::{Gateway, State};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! let gateway = Gateway::new(Dialer::default());
//! let sandbox = gateway.sandbox("sandbox-42", Policy::new(&RuntimeProfile::default()));
//!
//! // Usually one of `checked.gateway_servers()`.
//! let origin = Origin::new(OriginKind::Own, Pointer::ROOT);
//! let url = "https://mcp.example.com/mcp".parse()?;
//! let server = McpServer::http("tickets".parse()?, origin, url);
//! sandbox.attach(&server, Credential::Token("a token".into())).await?;
//!
//! let listener = sandbox.listen("127.0.0.1:0".parse()?).await?; // serves until it is dropped
//! assert_eq!(sandbox.status()[0].state, State::Ready);
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answers;
mod body;
mod call;
mod filter;
#[cfg(fuzzing)]
mod fuzz;
mod listener;
mod message;
mod quota;
mod record;
mod refusal;
mod relay;
mod route;
mod sandbox;
mod service;
mod status;
mod stop;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use astrabox_core::audit::Audit;
use astrabox_core::net::Host;
use astrabox_core::secret::{StaticVault, Vault};
use astrabox_egress::{Dialer, Policy};

use crate::Connectivity;
#[doc(inline)]
pub use astrabox_egress::Listener;
pub use body::Body;
#[cfg(fuzzing)]
pub use fuzz::{fuzz_answer, fuzz_filter};
pub use sandbox::Sandbox;
pub use status::{State, Status};

/// What the sandboxes of one node share.
#[derive(Clone)]
pub struct Gateway {
    dialer: Dialer,
    vault: Arc<dyn Vault>,
    limits: Limits,
    connectivity: Connectivity,
    hosts: Vec<Host>,
    audit: Audit,
}

/// What one sandbox may use of the gateway. Start from the default with `..`, as more may be added.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many servers may be attached. The default is 256, as many as checking lets an Agent
    /// have. If you lower it, tell the check too, with `Context::max_gateway_servers`.
    pub servers: usize,
    /// Calls and open streams at once, beside one stream of notifications for each server. The
    /// default is 128.
    pub in_flight: usize,
    /// Bytes of requests that the gateway holds at once; likewise of answers while it filters them.
    /// The default is 32 MiB. A request waits for room for up to `stall_time`.
    pub bytes_in_flight: usize,
    /// Bytes in a request. The default is 8 MiB.
    pub request_bytes: usize,
    /// Bytes in the answer to a call, or in one event that is filtered. The default is 64 MiB.
    pub response_bytes: usize,
    /// The time for a call, which a server's `timeoutMs` can shorten. The default is 15 minutes.
    /// A stream of notifications has no limit.
    pub call_time: Duration,
    /// How long a client may send nothing of a request's body, or take nothing of an answer,
    /// before it loses the connection. The default is 10 seconds.
    pub stall_time: Duration,
    /// How long a connection may wait for a request. The default is 2 minutes. A new connection
    /// may close it sooner, if the sandbox has too many.
    pub idle_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            servers: astrabox_core::limits::SERVERS,
            in_flight: 128,
            bytes_in_flight: 32 << 20,
            request_bytes: 8 << 20,
            response_bytes: 64 << 20,
            call_time: Duration::from_secs(15 * 60),
            stall_time: Duration::from_secs(10),
            idle_time: Duration::from_secs(2 * 60),
        }
    }
}

impl Gateway {
    /// A gateway with an empty vault and the default limits.
    pub fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            vault: Arc::new(StaticVault::default()),
            limits: Limits::default(),
            connectivity: Connectivity::Direct,
            hosts: Vec::new(),
            audit: Audit::default(),
        }
    }

    /// Fills `{{secret:NAME}}` from this vault, which is asked for each request, on behalf of the
    /// caller whose Agent the server was checked in.
    pub fn vault(self, vault: Arc<dyn Vault>) -> Self {
        Self { vault, ..self }
    }

    /// Reports each message to this audit, once it has ended.
    pub fn audit(self, audit: Audit) -> Self {
        Self { audit, ..self }
    }

    /// Sets the limits of each sandbox.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets which servers may be attached at all.
    pub fn connectivity(self, connectivity: Connectivity) -> Self {
        Self { connectivity, ..self }
    }

    /// Also answers to this `Host` and `Origin`, beside loopback.
    pub fn answer_to(mut self, host: Host) -> Self {
        self.hosts.push(host);
        self
    }

    /// A new sandbox with no servers, whose upstreams are held to `policy`. `id` names it in
    /// events.
    pub fn sandbox(&self, id: impl Into<String>, policy: Policy) -> Sandbox {
        Sandbox::new(self.clone(), id.into(), policy)
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway")
            .field("limits", &self.limits)
            .field("connectivity", &self.connectivity)
            .finish_non_exhaustive()
    }
}
