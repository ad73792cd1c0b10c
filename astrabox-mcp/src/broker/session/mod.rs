//! One connection to a server, in whichever revision of the protocol it speaks.
//!
//! Each request has its own answer and its own failure. A session that can't serve the next request
//! is *retired*: the calls in flight go on, and it closes after the last of them.
//!
//! The protocol's versions and codes are rmcp's. Its client is not used: that reads each message
//! into a tree, which rounds numbers, and can't tell which request an unreadable answer was for.

mod error;
mod handshake;
mod incoming;
mod request;
mod stateless;
mod tool_call;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Health;
use crate::upstream::{
    Answer, Budget, MessageLimit, SESSION_ID, Upstream, UpstreamError, own_headers,
};
pub(super) use error::RequestError;
use handshake::Capabilities;
pub(super) use handshake::Lifecycle;
use incoming::RequestLimit;
pub(super) use request::Message;
pub(super) use tool_call::{CallRules, FailedCall};

const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// Bytes in one message from a server.
const MESSAGE_BYTES: usize = 64 << 20;
/// For what nobody waits for: a notice, or the answer to a server's request.
const BACKGROUND_TIME: Duration = Duration::from_secs(10);

pub(super) struct Session {
    upstream: Arc<Upstream>,
    limit: MessageLimit,
    lifecycle: Lifecycle,
    /// What the server calls the session, if it keeps one.
    id: OnceLock<HeaderValue>,
    version: OnceLock<HeaderValue>,
    capabilities: OnceLock<Capabilities>,
    next_request_id: AtomicU64,
    requests_of_server: RequestLimit,
    /// Notified when the server says that its tools have changed.
    pub tools_changed: Notify,
    retired: CancellationToken,
    health_after: OnceLock<Health>,
}

/// A session that the server has accepted. Dropping this retires it.
pub(super) struct OpenSession {
    pub session: Arc<Session>,
    _retire: DropGuard,
}

/// How much may be held of one server's messages.
pub(super) fn message_limit() -> MessageLimit {
    MessageLimit { bytes: MESSAGE_BYTES, budget: Budget::new(4 * MESSAGE_BYTES) }
}

impl Session {
    pub(super) async fn open(
        upstream: Upstream,
        limit: MessageLimit,
        lifecycle: Lifecycle,
    ) -> Result<OpenSession, RequestError> {
        let session = Arc::new(Self {
            upstream: Arc::new(upstream),
            limit,
            lifecycle,
            id: OnceLock::new(),
            version: OnceLock::new(),
            capabilities: OnceLock::new(),
            next_request_id: AtomicU64::new(0),
            requests_of_server: RequestLimit::new(),
            tools_changed: Notify::new(),
            retired: CancellationToken::new(),
            health_after: OnceLock::new(),
        });
        let opened = OpenSession { _retire: session.retired.clone().drop_guard(), session };
        opened.session.shake_hands().await?;
        Ok(opened)
    }

    /// Gives the session no more requests, and its server this health.
    pub(super) fn retire(&self, health: Health) {
        self.health_after.get_or_init(|| health);
        self.retired.cancel();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }

    /// Waits until the session is retired, or its server has gone.
    pub(super) async fn ended(&self) -> Health {
        if let Some(why) =
            self.retired.run_until_cancelled(self.upstream.closed(self.id.get())).await
        {
            self.retire(Health::Failed(why));
        }
        self.health_after.get_or_init(|| Health::failed("it was stopped")).clone()
    }

    fn is_over_http(&self) -> bool {
        matches!(*self.upstream, Upstream::Http(_))
    }

    async fn send(
        &self,
        method: Method,
        more_headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Answer>, UpstreamError> {
        let mut headers = self.headers(&method);
        headers.extend(more_headers);
        self.upstream.send(method, headers, body).await
    }

    fn headers(&self, method: &Method) -> HeaderMap {
        let mut headers = own_headers(method);
        for (name, value) in [(SESSION_ID, &self.id), (PROTOCOL_VERSION, &self.version)] {
            if let Some(value) = value.get() {
                headers.insert(name, value.clone());
            }
        }
        headers
    }

    /// Runs some work until the session is retired. A destructor may call this, outside a runtime.
    fn in_background(&self, work: impl Future<Output: Send> + Send + 'static) {
        if let Ok(runtime) = Handle::try_current() {
            let retired = self.retired.clone();
            runtime.spawn(async move {
                drop(timeout(BACKGROUND_TIME, retired.run_until_cancelled(work)).await)
            });
        }
    }
}

/// Frees what the server keeps for the session.
impl Drop for Session {
    fn drop(&mut self) {
        if self.is_over_http()
            && self.id.get().is_some()
            && let Ok(runtime) = Handle::try_current()
        {
            let upstream = self.upstream.clone();
            let headers = self.headers(&Method::DELETE);
            runtime.spawn(async move {
                drop(
                    timeout(BACKGROUND_TIME, upstream.send(Method::DELETE, headers, Bytes::new()))
                        .await,
                );
            });
        }
    }
}
