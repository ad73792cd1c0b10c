//! The proxy's way out for one sandbox under one set of rules.

use std::sync::Arc;
use std::time::Duration;

use astrabox_core::net::{Endpoint, Host, HttpUrl};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{Either, Empty};
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;

use super::{Handling, Proxy, Rules};
use crate::dial::pool::{Dial, Pool, SendError, Socket};
use crate::policy::{Hop, Refusal};
use crate::serve::{Busy, Holding, WriteTimeout};
use crate::{Dialer, HttpError};

/// How long a refusal may wait for a name that is allowed only if its addresses are listed.
const UNNAMED_LOOKUP_TIME: Duration = Duration::from_secs(1);
/// How many names one sandbox may have looked up at once. Each may take a thread.
const LOOKUPS: usize = 32;

/// The body of a client's request.
pub(super) type Upload = Holding<Incoming, Busy>;

/// One set of rules, and the connections that were made under it. New rules get new connections.
#[derive(Clone)]
pub(super) struct Upstream {
    pub guard: Arc<Guard>,
    pool: Pool<Guard, Either<Upload, Empty<Bytes>>>,
}

/// Looks hosts up, and asks the rules about each.
pub(super) struct Guard {
    pub rules: Rules,
    resources: Resources,
}

/// What a sandbox has whatever its rules are.
#[derive(Clone)]
struct Resources {
    dialer: Dialer,
    stall_time: Duration,
    connections: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
}

/// A connection that the rules allow.
#[derive(Clone, Debug)]
pub(super) struct Admitted {
    pub hop: Hop,
    pub handling: Handling,
}

impl Upstream {
    pub(super) fn new(rules: Rules, Proxy { dialer, limits, .. }: &Proxy) -> Self {
        let connections = limits.in_flight.saturating_mul(2).min(Semaphore::MAX_PERMITS);
        let resources = Resources {
            dialer: dialer.clone(),
            stall_time: limits.stall_time,
            connections: Arc::new(Semaphore::new(connections)),
            lookups: Arc::new(Semaphore::new(LOOKUPS)),
        };
        Self::from_guard(Guard { rules, resources })
    }

    /// The same sandbox's way out under other rules.
    pub(super) fn with_rules(&self, rules: Rules) -> Self {
        Self::from_guard(Guard { rules, resources: self.guard.resources.clone() })
    }

    fn from_guard(guard: Guard) -> Self {
        let guard = Arc::new(guard);
        Self { pool: Pool::new(guard.clone()), guard }
    }

    /// A server may close a kept connection just as a request is sent on it. One that is safe to
    /// repeat is then sent once more (RFC 9112, section 9.3.1).
    pub(super) async fn send(
        &self,
        head: Parts,
        body: Upload,
    ) -> Result<Response<Incoming>, HttpError> {
        if !head.method.is_idempotent() || !body.is_end_stream() {
            return Ok(self.pool.send(Request::from_parts(head, Either::Left(body))).await?);
        }
        let send = |head| self.pool.send(Request::from_parts(head, Either::Right(Empty::new())));
        match send(head.clone()).await {
            Err(SendError::Broken { .. }) => Ok(send(head).await?),
            first_result => Ok(first_result?),
        }
    }
}

impl Guard {
    /// Looks a host up and decides on it. A name that can't be allowed is never looked up, since a
    /// DNS query is a way out too.
    pub(super) async fn admit(&self, endpoint: &Endpoint) -> Result<Admitted, HttpError> {
        let Endpoint { host, port } = endpoint;
        let Resources { dialer, lookups, .. } = &self.resources;
        let not_allowed = || Refusal::NotAllowed(endpoint.clone());
        let lookup = dialer.look_up_within(host, lookups);
        let lookup = if self.rules.names(endpoint) || matches!(host, Host::Ip(_)) {
            lookup.await
        } else if self.rules.policy.lists_addresses() {
            tokio::time::timeout(UNNAMED_LOOKUP_TIME, lookup).await.map_err(|_| not_allowed())?
        } else {
            return Err(not_allowed().into());
        };
        let handling = match self.rules.decide(endpoint, lookup.addresses()) {
            Err(refusal @ Refusal::Unresolved(_)) => {
                Err(lookup.explain(&self.rules.policy, refusal))
            }
            decision => decision,
        }?;
        let addresses = lookup.into_result(endpoint)?;
        let is_listed = self.rules.policy.lists_name(host, &addresses);
        let hop = Hop { host: host.clone(), port: *port, tls: false, addresses, is_listed };
        Ok(Admitted { hop, handling })
    }
}

impl Dial for Guard {
    async fn dial(&self, origin: &HttpUrl) -> Result<Socket, HttpError> {
        let Resources { dialer, stall_time, connections, .. } = &self.resources;
        let endpoint = origin.endpoint();
        let permit = connections.clone().try_acquire_owned().map_err(|_| {
            HttpError::unreachable(endpoint, "this sandbox has too many connections to servers")
        })?;
        let Admitted { hop, .. } = self.admit(endpoint).await?;
        let stream = dialer.connect(&Hop { tls: origin.is_tls(), ..hop }).await?;
        Ok(Socket {
            stream: Box::new(WriteTimeout::new(stream, *stall_time)),
            permit: Some(permit),
        })
    }
}

impl Admitted {
    /// Whether other rules would allow this connection, and handle it in the same way.
    pub(super) fn holds_under(&self, rules: &Rules) -> bool {
        let decision = rules.decide(&self.hop.endpoint(), &self.hop.addresses);
        decision.is_ok_and(|handling| handling == self.handling)
    }
}
