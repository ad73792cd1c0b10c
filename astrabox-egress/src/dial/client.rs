//! An HTTP client whose every connection is guarded by one policy.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use astrabox_core::net::{Endpoint, Host, HttpUrl};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;

use super::Dialer;
use super::idle_close::{IdleTime, WatchedForIdleClose};
use super::pool::{Dial, Pool, SendError, Socket};
use crate::policy::{Hop, Policy, Refusal};

/// An HTTP/1.1 client bound to one policy. Cheap to clone.
///
/// Its connections are pooled and never shared with another policy. It follows no redirect:
/// whoever does decides what to send there, and the new host is checked like any other.
#[derive(Clone, Debug)]
pub struct Client {
    pool: Pool<Guard, Full<Bytes>>,
    guard: Arc<Guard>,
}

/// Why a request got no answer. It names a host, and never a path or a header.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HttpError {
    /// The policy refuses the host.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The host's certificate or its TLS is not acceptable. A retry won't help.
    #[error("{0}")]
    Tls(String),
    /// No connection was made, or it broke. A retry may help.
    #[error("{0}")]
    Unreachable(String),
    /// A body is longer than its limit.
    #[error("the body is longer than {0} bytes")]
    TooLarge(usize),
}

impl HttpError {
    pub(crate) fn unreachable(endpoint: &Endpoint, why: impl std::fmt::Display) -> Self {
        Self::Unreachable(format!("can't connect to {endpoint}: {why}"))
    }

    /// Whether the same request may work later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused(Refusal::LookupFailed(_, error)) => error.is_retryable(),
            Self::Refused(_) | Self::Tls(_) | Self::TooLarge(_) => false,
        }
    }
}

#[derive(Debug)]
struct Guard {
    dialer: Dialer,
    policy: Policy,
    /// The last connection to each host, with and without TLS.
    hops: Mutex<BTreeMap<(Host, bool), Hop>>,
    idle_time: IdleTime,
}

impl Client {
    /// A client that dials what the policy admits.
    pub fn new(dialer: Dialer, policy: Policy) -> Self {
        let guard = Arc::new(Guard {
            dialer,
            policy,
            hops: Mutex::default(),
            idle_time: IdleTime::default(),
        });
        Self { pool: Pool::new(guard.clone()), guard }
    }

    /// Sends a request, whose URI must be absolute. It is sent again only if a server closed an
    /// idle connection without reading it.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, HttpError> {
        self.send_made(|| request.clone()).await
    }

    /// The same, for a request that is made anew for each attempt.
    pub async fn send_made(
        &self,
        make: impl Fn() -> Request<Bytes>,
    ) -> Result<Response<Incoming>, HttpError> {
        // Each such failure uses up a kept connection, of which there may be many.
        let mut retries_left = 256;
        loop {
            match self.pool.send(make().map(Full::new)).await {
                Err(SendError::Broken { was_never_read: true, .. }) if retries_left > 0 => {
                    retries_left -= 1
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Each host that it has connected to, as it last resolved.
    pub fn hops(&self) -> Vec<Hop> {
        self.guard.hops.lock().values().cloned().collect()
    }
}

/// Reads a whole body of at most `limit` bytes.
pub async fn read_body<B>(body: B, limit: usize) -> Result<Bytes, HttpError>
where
    B: Body,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<http_body_util::LengthLimitError>() => {
            Err(HttpError::TooLarge(limit))
        }
        Err(error) => Err(HttpError::Unreachable(error.to_string())),
    }
}

impl Dial for Guard {
    async fn dial(&self, origin: &HttpUrl) -> Result<Socket, HttpError> {
        let lookup = self.dialer.look_up(&origin.endpoint().host).await;
        let hop = super::admit(&self.policy, origin, &lookup)?;
        // Behind a proxy, a listed name may resolve only there.
        if self.dialer.proxy_that_takes_name(&hop).is_none() {
            lookup.into_result(origin.endpoint())?;
        }
        let started = Instant::now();
        let stream = self.dialer.connect(&hop).await?;
        let stream =
            Box::new(WatchedForIdleClose::new(stream, started.elapsed(), self.idle_time.clone()));
        self.hops.lock().insert((hop.host.clone(), hop.tls), hop);
        Ok(Socket { stream, permit: None })
    }
}
