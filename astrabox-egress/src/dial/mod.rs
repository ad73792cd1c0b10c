//! The guarded dialer: resolve once, classify, and connect to that very address.

mod client;
mod idle_close;
mod pinned;
pub(crate) mod pool;
mod resolver;
pub(crate) mod tls;
mod tunnel;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use astrabox_core::diagnostic::{BackendError, Invalid};
use astrabox_core::net::{DnsName, Host, HttpUrl, TrustedRoots};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::policy::{Hop, Policy, Refusal};
pub use client::{Client, HttpError, read_body};
pub use resolver::{FixedResolver, Lookup, Resolver, SystemResolver};
use tls::Tls;
use tunnel::OutboundProxy;

/// How many of a host's addresses are tried.
const ADDRESSES_TO_TRY: usize = 32;
/// How long an address has to answer before the next is tried beside it (RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Makes every connection of AstraBox. Cheap to clone.
///
/// It reads no proxy variable: a proxy that it wasn't told of would resolve the name again.
#[derive(Clone, Debug)]
pub struct Dialer(Arc<DialerBuilder>);

/// Sets up a [`Dialer`].
pub struct DialerBuilder {
    resolver: Box<dyn Resolver>,
    tls: Tls,
    proxy: Option<OutboundProxy>,
    proxy_guards_addresses: bool,
    connect_timeout: Duration,
}

/// A connection, with or without TLS.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl DialerBuilder {
    /// Resolves names with this, and not as the system does.
    pub fn resolver(self, resolver: impl Resolver + 'static) -> Self {
        Self { resolver: Box::new(resolver), ..self }
    }

    /// Trusts these PEM certificates beside the system's roots.
    pub fn extra_roots(mut self, pem: &[u8]) -> Result<Self, Invalid> {
        self.tls.add_roots(pem)?;
        Ok(self)
    }

    /// Connects through an HTTP proxy, as `http://user:password@host:port`. The proxy is asked to
    /// `CONNECT` to a host that the profile lists by its name, and to any other by the address that
    /// was checked, since its name could resolve to another one there.
    pub fn proxy(self, url: &str) -> Result<Self, Invalid> {
        Ok(Self { proxy: Some(OutboundProxy::parse(url)?), ..self })
    }

    /// Says that the proxy itself refuses names that resolve to private addresses, as the Squid
    /// export has it do. It is then asked for every host by its name.
    pub fn proxy_guards_addresses(self, proxy_guards_addresses: bool) -> Self {
        Self { proxy_guards_addresses, ..self }
    }

    /// Sets the time allowed for a look-up, and again for connecting. The default is 10 seconds.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Makes the dialer.
    pub fn build(self) -> Dialer {
        Dialer(Arc::new(self))
    }
}

impl fmt::Debug for DialerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DialerBuilder")
            .field("has_proxy", &self.proxy.is_some())
            .field("connect_timeout", &self.connect_timeout)
            .finish_non_exhaustive()
    }
}

impl Default for Dialer {
    fn default() -> Self {
        Self::builder().build()
    }
}

impl Dialer {
    /// Starts from the system's resolver and roots, and no proxy.
    pub fn builder() -> DialerBuilder {
        DialerBuilder {
            resolver: Box::new(SystemResolver),
            tls: Tls::default(),
            proxy: None,
            proxy_guards_addresses: false,
            connect_timeout: Duration::from_secs(10),
        }
    }

    /// Looks up a host's addresses, within the time for connecting.
    #[doc(hidden)]
    pub async fn look_up(&self, host: &Host) -> Lookup {
        self.look_up_by(host, |name| self.0.resolver.resolve(name)).await
    }

    /// Like [`look_up`](Self::look_up), once `room` has a permit. The resolver keeps that until it
    /// has finished, even if nobody waits for it any more: the system's can't be stopped.
    #[cfg(feature = "proxy")]
    pub(crate) async fn look_up_within(
        &self,
        host: &Host,
        room: &Arc<tokio::sync::Semaphore>,
    ) -> Lookup {
        /// After this long a resolver is taken to hang.
        const LONGEST_LOOKUP: Duration = Duration::from_secs(2 * 60);
        let resolve = |name: &DnsName| {
            let dialer = self.clone();
            let name = name.clone();
            async move {
                let permit = room.clone().acquire_owned().await.map_err(BackendError::permanent)?;
                let task = tokio::spawn(async move {
                    let _permit = permit;
                    timeout(LONGEST_LOOKUP, dialer.0.resolver.resolve(&name)).await
                });
                task.await.map_err(BackendError::permanent)?.map_err(BackendError::transient)?
            }
        };
        self.look_up_by(host, resolve).await
    }

    async fn look_up_by<'a, F>(
        &self,
        host: &'a Host,
        resolve: impl FnOnce(&'a DnsName) -> F,
    ) -> Lookup
    where
        F: Future<Output = Result<Vec<IpAddr>, BackendError>>,
    {
        let result = match host {
            Host::Ip(address) => Ok(vec![*address]),
            Host::Name(name) => match timeout(self.0.connect_timeout, resolve(name)).await {
                Ok(Ok(addresses)) => Ok(addresses.iter().map(IpAddr::to_canonical).collect()),
                Ok(Err(error)) => Err(error),
                Err(_) => Err(BackendError::transient("the resolver gave no answer in time")),
            },
        };
        Lookup { host: host.clone(), result }
    }

    /// The certificates that the dialer trusts. A sandbox needs the same, for the hosts that its
    /// proxy only tunnels.
    pub async fn trusted_roots(&self) -> io::Result<TrustedRoots> {
        self.0.tls.roots_as_pem().await
    }

    /// Resolves a URL's host, and decides whether the policy lets AstraBox dial it.
    pub async fn admit(&self, policy: &Policy, url: &HttpUrl) -> Result<Hop, Refusal> {
        admit(policy, url, &self.look_up(&url.endpoint().host).await)
    }

    /// Makes a connection that has been admitted, with TLS if it is to have it.
    pub(crate) async fn connect(&self, hop: &Hop) -> Result<Box<dyn Stream>, HttpError> {
        let stream = self.connect_tcp(hop).await?;
        if !hop.tls {
            return Ok(Box::new(stream));
        }
        let endpoint = hop.endpoint();
        match within(self.0.connect_timeout, self.0.tls.handshake(&hop.host, stream)).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(HttpError::Tls(format!("TLS with {endpoint} failed: {error}")))
            }
            Err(error) => Err(HttpError::unreachable(&endpoint, error)),
        }
    }

    /// Connects to an admitted hop: by its name through the proxy, or else to the first of its
    /// addresses that answers.
    pub(crate) async fn connect_tcp(&self, hop: &Hop) -> Result<TcpStream, HttpError> {
        let connect = async {
            let stream = match self.proxy_that_takes_name(hop) {
                Some(proxy) => proxy.connect(hop.endpoint()).await?,
                None => self.open_any(hop).await?,
            };
            stream.set_nodelay(true).map(|()| stream)
        };
        let connected = within(self.0.connect_timeout, connect).await;
        connected.map_err(|error| HttpError::unreachable(&hop.endpoint(), error))
    }

    /// The proxy, if it is to resolve this hop's name itself.
    fn proxy_that_takes_name(&self, hop: &Hop) -> Option<&OutboundProxy> {
        self.0.proxy.as_ref().filter(|_| hop.is_listed || self.0.proxy_guards_addresses)
    }

    async fn open_any(&self, hop: &Hop) -> io::Result<TcpStream> {
        let mut attempts = FuturesUnordered::new();
        let mut last_error = io::Error::other("the name doesn't resolve");
        for address in hop.addresses.iter().take(ADDRESSES_TO_TRY) {
            attempts.push(self.open(SocketAddr::new(*address, hop.port)));
            match timeout(ATTEMPT_DELAY, attempts.next()).await {
                Ok(Some(Ok(stream))) => return Ok(stream),
                Ok(Some(Err(error))) => last_error = error,
                Ok(None) | Err(_) => {}
            }
        }
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    async fn open(&self, address: SocketAddr) -> io::Result<TcpStream> {
        match &self.0.proxy {
            Some(proxy) => proxy.connect(address).await,
            None => TcpStream::connect(address).await,
        }
    }
}

fn admit(policy: &Policy, url: &HttpUrl, lookup: &Lookup) -> Result<Hop, Refusal> {
    let mut hop = Hop::new(url, lookup.addresses().to_vec());
    policy.admit_dial(&hop).map_err(|refusal| lookup.explain(policy, refusal))?;
    hop.is_listed = policy.lists_name(&hop.host, &hop.addresses);
    Ok(hop)
}

async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(time, work).await.map_err(|_| io::ErrorKind::TimedOut)?
}
