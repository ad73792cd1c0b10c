//! One sandbox's part of the proxy: its rules, its listeners and its limits.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use astrabox_core::net::Endpoint;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tower_service::Service;

use super::client::Client;
use super::events::Reporter;
use super::failure::Failure;
use super::local::{self, LocalService, RequestBody};
use super::upstream::Upstream;
use super::{Body, Listener, Proxy, Rules};
use crate::scrub::SentCredentials;
use crate::serve::{self, Connection, Serve};
use astrabox_core::internal::Recorder;

/// One sandbox's part of the proxy. Cheap to clone.
///
/// Whoever reaches one of its listeners is that sandbox, and uses its credentials.
#[derive(Clone)]
pub struct Sandbox {
    pub(super) shared: Arc<Shared>,
    pub(super) local: Option<LocalService>,
}

pub(super) struct Shared {
    pub proxy: Proxy,
    /// The current rules. Each connection watches them, and ends if it is no longer allowed.
    pub upstream: watch::Sender<Upstream>,
    pub sent: SentCredentials,
    pub reporter: Arc<Reporter>,
    in_flight: Arc<Semaphore>,
}

impl Sandbox {
    pub(super) fn new(proxy: Proxy, id: String, rules: Rules) -> Self {
        let recorder = Recorder::new(&proxy.audit, &rules.tenant, Some(&id));
        let shared = Shared {
            upstream: watch::Sender::new(Upstream::new(rules, &proxy)),
            sent: SentCredentials::default(),
            reporter: Reporter::new(id, recorder),
            in_flight: Arc::new(Semaphore::new(proxy.limits.in_flight.min(Semaphore::MAX_PERMITS))),
            proxy,
        };
        Self { shared: Arc::new(shared), local: None }
    }

    /// Has the listeners that are started from now on also serve this tower service, such as the
    /// sandbox's gateway. It gets the requests that are for the listener itself, and not for a URL
    /// behind the proxy.
    pub fn also_serve<S, B>(self, service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>>
            + Send
            + 'static,
    {
        Self { local: Some(local::boxed(service)), ..self }
    }

    /// Replaces the rules. Connections end at once if the new ones refuse them, or handle them in
    /// another way; all others go on. A change in the vault needs no call.
    pub fn set_rules(&self, rules: impl Into<Rules>) {
        self.shared.upstream.send_replace(self.shared.current().with_rules(rules.into()));
    }

    /// Listens on a loopback address. Any other is refused.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        serve::listen(Served(self.clone()), address)
    }

    /// Serves a socket that is bound already, as one in the sandbox's own network namespace.
    pub fn listen_on(&self, listener: std::net::TcpListener) -> io::Result<Listener> {
        serve::listen_on(Served(self.clone()), listener)
    }

    /// Listens on a Unix socket, in place of one that nobody listens on any more. Its directory's
    /// permissions say who may connect.
    pub async fn listen_unix(&self, path: impl AsRef<Path>) -> io::Result<Listener> {
        serve::listen_unix(Served(self.clone()), path.as_ref()).await
    }
}

impl Shared {
    pub(super) fn current(&self) -> Upstream {
        self.upstream.borrow().clone()
    }

    /// Counts one tunnel or request until the result is dropped.
    pub(super) fn start_one(&self) -> Result<OwnedSemaphorePermit, Failure> {
        self.in_flight.clone().try_acquire_owned().map_err(|_| {
            let limit = self.proxy.limits.in_flight;
            let reason = format!("this sandbox has {limit} tunnels and requests open already");
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, reason)
        })
    }

    /// Reports a failure, and gives the answer that tells the sandbox of it.
    pub(super) fn fail(&self, endpoint: Option<&Endpoint>, failure: Failure) -> Response<Body> {
        self.reporter.report(endpoint, failure.decision());
        failure.into_response()
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.shared.reporter.sandbox();
        f.debug_struct("Sandbox").field("id", &id).finish_non_exhaustive()
    }
}

/// Keeps the trait out of [`Sandbox`]'s public API.
#[derive(Clone)]
struct Served(Sandbox);

impl Serve for Served {
    /// Twice what may be in use, so that a request too many can still be told so.
    fn max_connections(&self) -> usize {
        self.0.shared.proxy.limits.in_flight.saturating_mul(2)
    }

    async fn serve<S>(self, stream: S, connection: Connection)
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        Client::serve(self.0, stream, connection).await;
    }
}
