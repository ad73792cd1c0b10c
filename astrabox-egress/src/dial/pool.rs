//! HTTP/1.1 connections that are kept for the next request.

use std::error::Error;
use std::sync::{Arc, Weak};
use std::time::Duration;

use astrabox_core::net::HttpUrl;
use futures_util::FutureExt;
use http::header::HOST;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::idle_close::was_never_read;
use super::{HttpError, Stream};

/// What a connection may buffer each way. This bounds what an answer that nobody reads costs.
const BUFFER_BYTES: usize = 128 << 10;
/// How long a connection is kept without a request. Many servers close theirs after a minute.
const IDLE_TIME: Duration = Duration::from_secs(50);
/// How often those that are past that time are closed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A server that refuses a larger body may never read the rest of it, nor the next request.
const LARGE_BODY: u64 = 16 << 10;

/// Decides on a pool's connections, and makes them.
pub(crate) trait Dial: Send + Sync + 'static {
    /// Connects to the scheme, host and port of this URL.
    fn dial(&self, origin: &HttpUrl) -> impl Future<Output = Result<Socket, HttpError>> + Send;
}

/// A new connection.
pub(crate) struct Socket {
    pub stream: Box<dyn Stream>,
    /// Counts the connection against a limit for as long as it is open.
    pub permit: Option<OwnedSemaphorePermit>,
}

/// Why a request got no answer.
pub(crate) enum SendError {
    NotConnected(HttpError),
    /// The connection ended, or what came on it was no answer.
    Broken {
        why: String,
        was_never_read: bool,
    },
}

impl From<SendError> for HttpError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::NotConnected(error) => error,
            SendError::Broken { why, .. } => Self::Unreachable(why),
        }
    }
}

impl From<hyper::Error> for SendError {
    fn from(error: hyper::Error) -> Self {
        Self::Broken { why: error.to_string(), was_never_read: was_never_read(&error) }
    }
}

/// Sends requests with bodies of type `B` over the connections of one [`Dial`]. Cheap to clone.
pub(crate) struct Pool<D, B> {
    dial: Arc<D>,
    kept: Arc<Mutex<Kept<B>>>,
}

struct Kept<B> {
    /// The one that was answered on last comes last. Some are still giving their answer's body.
    connections: Vec<Connection<B>>,
    /// Runs while there are any.
    sweeper: Option<JoinHandle<()>>,
}

/// Dropping this closes the connection, once any answer on it has ended.
struct Connection<B> {
    scheme: Scheme,
    authority: Authority,
    /// The authority as a request's `Host`.
    host: HeaderValue,
    sender: SendRequest<B>,
    /// When its last answer began.
    used_at: Instant,
}

impl<D: Dial, B> Pool<D, B>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    pub(crate) fn new(dial: Arc<D>) -> Self {
        Self { dial, kept: Arc::new(Mutex::new(Kept { connections: Vec::new(), sweeper: None })) }
    }

    /// Sends a request, whose URI must be absolute.
    pub(crate) async fn send(
        &self,
        mut request: Request<B>,
    ) -> Result<Response<Incoming>, SendError> {
        let parts = std::mem::take(request.uri_mut()).into_parts();
        let (Some(scheme), Some(authority)) = (parts.scheme, parts.authority) else {
            return Err(SendError::NotConnected(not_an_origin()));
        };
        *request.uri_mut() = parts.path_and_query.map_or_else(Uri::default, PathAndQuery::into);
        let is_large = request.body().size_hint().upper().is_none_or(|size| size > LARGE_BODY);
        loop {
            let kept = self.kept.lock().take(&scheme, &authority);
            let was_kept = kept.is_some();
            let mut connection = match kept {
                Some(connection) => connection,
                // Boxed, so that each request doesn't carry the state of a TLS handshake. Its type
                // would also bring an embedder's futures past the compiler's recursion limit.
                None => self.connect(&scheme, &authority).boxed().await?,
            };
            request.headers_mut().entry(HOST).or_insert_with(|| connection.host.clone());
            match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    if response.status().is_success() || !is_large {
                        self.keep(connection);
                    }
                    return Ok(response);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if was_kept => request = unsent,
                    _ => return Err(error.into_error().into()),
                },
            }
        }
    }

    async fn connect(
        &self,
        scheme: &Scheme,
        authority: &Authority,
    ) -> Result<Connection<B>, SendError> {
        let origin = format!("{scheme}://{authority}").parse::<HttpUrl>().ok();
        let (origin, host) = origin
            .zip(HeaderValue::from_str(authority.as_str()).ok())
            .ok_or_else(|| SendError::NotConnected(not_an_origin()))?;
        let Socket { stream, permit } =
            self.dial.dial(&origin).await.map_err(SendError::NotConnected)?;
        let (sender, driver) =
            Builder::new().max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(async move {
            // An error goes to the request or the body that it concerns.
            let _ = driver.await;
            drop(permit);
        });
        let (scheme, authority) = (scheme.clone(), authority.clone());
        Ok(Connection { scheme, authority, host, sender, used_at: Instant::now() })
    }

    fn keep(&self, connection: Connection<B>) {
        let mut kept = self.kept.lock();
        kept.connections.push(Connection { used_at: Instant::now(), ..connection });
        if kept.sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            kept.sweeper = Some(tokio::spawn(sweep(Arc::downgrade(&self.kept))));
        }
    }
}

impl<B> Kept<B> {
    /// The connection to this origin that was used last, of those that can take a request.
    fn take(&mut self, scheme: &Scheme, authority: &Authority) -> Option<Connection<B>> {
        let is_free = |connection: &Connection<B>| {
            connection.sender.is_ready()
                && connection.scheme == *scheme
                && connection.authority == *authority
        };
        let found = self.connections.iter().rposition(is_free);
        match found.map(|index| self.connections.remove(index)) {
            Some(connection) if connection.is_usable() => Some(connection),
            _ => {
                self.connections.retain(Connection::is_usable);
                None
            }
        }
    }
}

impl<B> Connection<B> {
    fn is_usable(&self) -> bool {
        !self.sender.is_closed() && self.used_at.elapsed() < IDLE_TIME
    }
}

/// Closes the connections that have been idle for too long, until there are none.
async fn sweep<B>(kept: Weak<Mutex<Kept<B>>>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(kept) = kept.upgrade() else { return };
        let mut kept = kept.lock();
        kept.connections.retain(Connection::is_usable);
        if kept.connections.is_empty() {
            kept.sweeper = None;
            return;
        }
    }
}

fn not_an_origin() -> HttpError {
    HttpError::Unreachable("the request's URL has no valid scheme and host".to_owned())
}

impl<D, B> Clone for Pool<D, B> {
    fn clone(&self) -> Self {
        Self { dial: self.dial.clone(), kept: self.kept.clone() }
    }
}

impl<D, B> std::fmt::Debug for Pool<D, B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
