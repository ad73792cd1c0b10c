//! The egress proxy: a sandbox reaches what its policy allows, and uses credentials that it never
//! holds.
//!
//! One [`Proxy`] serves a node. Each [`Sandbox`] has a listener of its own, which is how the proxy
//! knows who calls, and [`Rules`] that decide on each connection. The proxy ends TLS only for hosts
//! that have a secret or a repository, and tunnels the rest.
//!
//! ```
//! use astrabox_core::audit::Audit;
//! use astrabox_egress::Dialer;
//! use astrabox_egress::proxy::{Authority, Proxy, Rules};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! let proxy = Proxy::new(Dialer::default(), Authority::generate()?)
//!     .audit(Audit::new(|event| println!("{event}")));
//!
//! // With the `astrabox` crate, pass `&prepared` for the rules. The default ones allow nothing.
//! let sandbox = proxy.sandbox("sandbox-42", Rules::default());
//! let listener = sandbox.listen("127.0.0.1:0".parse()?).await?; // serves until it is dropped
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod authority;
mod certificates;
mod client;
mod events;
mod failure;
mod forward;
#[cfg(fuzzing)]
mod fuzz;
mod git;
mod handshake;
mod head;
mod local;
mod request_line;
mod rules;
mod sandbox;
mod tunnel;
mod upstream;

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use astrabox_core::audit::Audit;
use astrabox_core::secret::{StaticVault, Vault};
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;

use crate::Dialer;
#[doc(inline)]
pub use crate::serve::Listener;
pub use authority::Authority;
use certificates::Certificates;
#[cfg(fuzzing)]
pub use fuzz::fuzz_requests;
pub use local::RequestBody;
pub use rules::{Handling, Rules};
pub use sandbox::Sandbox;

/// The body of any answer to a sandbox.
type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

/// What the sandboxes of one node share. Cheap to clone.
#[derive(Clone)]
pub struct Proxy {
    dialer: Dialer,
    certificates: Arc<Certificates>,
    vault: Arc<dyn Vault>,
    limits: Limits,
    audit: Audit,
}

/// What one sandbox may use of the proxy. Start from the default with `..`, as more may be added.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tunnels and requests at once. One more is answered with 503. The default is 1,024. A sandbox
    /// may have twice as many connections, and the proxy as many again to servers.
    pub in_flight: usize,
    /// How long a client may take to send a request's head or to finish its TLS handshake, and how
    /// long a tunnel that one side has closed may stay silent. The default is 2 minutes.
    pub idle_time: Duration,
    /// How long a client or a server may take nothing of what is sent to it. The default is 10
    /// minutes.
    pub stall_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            in_flight: 1024,
            idle_time: Duration::from_secs(2 * 60),
            stall_time: Duration::from_secs(10 * 60),
        }
    }
}

impl Proxy {
    /// A proxy that connects with this dialer and issues certificates from this CA. Its vault is
    /// empty, and its limits are the default ones.
    pub fn new(dialer: Dialer, authority: Authority) -> Self {
        Self {
            dialer,
            certificates: Arc::new(Certificates::new(authority)),
            vault: Arc::new(StaticVault::default()),
            limits: Limits::default(),
            audit: Audit::default(),
        }
    }

    /// Takes secrets and git credentials from this vault, which is asked for each request.
    pub fn vault(self, vault: Arc<dyn Vault>) -> Self {
        Self { vault, ..self }
    }

    /// Sets the limits of each sandbox.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Reports each decision to this audit.
    pub fn audit(self, audit: Audit) -> Self {
        Self { audit, ..self }
    }

    /// The CA that sandboxes must trust.
    pub fn authority(&self) -> &Authority {
        self.certificates.authority()
    }

    /// A sandbox under these rules, which the `astrabox` crate makes from a `&Prepared`. `id` names
    /// it in events.
    pub fn sandbox(&self, id: impl Into<String>, rules: impl Into<Rules>) -> Sandbox {
        Sandbox::new(self.clone(), id.into(), rules.into())
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("limits", &self.limits).finish_non_exhaustive()
    }
}
