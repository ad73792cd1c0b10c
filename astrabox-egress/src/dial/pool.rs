//! HTTP/1.1 connections that are kept for the next request.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use astrabox_core::net::HttpUrl;
use http::{Request, Response, Uri};
use hyper::body::{Body, Incoming};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::OwnedSemaphorePermit;

use super::idle_close::was_never_read;
use super::{HttpError, Stream};

/// What a connection may buffer each way. This bounds what an answer that nobody reads costs.
const BUFFER_BYTES: usize = 128 << 10;
/// How long a connection is kept without a request. Many servers close theirs after a minute.
const IDLE_TIME: Duration = Duration::from_secs(50);

/// Decides on a pool's connections, and makes them.
pub(crate) trait Dial: Send + Sync + 'static {
    /// Connects to the scheme, host and port of this URL.
    fn dial(&self, origin: &HttpUrl) -> impl Future<Output = Result<Socket, HttpError>> + Send;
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

/// Sends requests with bodies of type `B` over the connections of one [`Dial`]. Cheap to clone.
pub(crate) struct Pool<D, B>(Client<Connector<D>, B>);

impl<D: Dial, B> Pool<D, B>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + Unpin + 'static,
{
    pub(crate) fn new(dial: Arc<D>) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIME);
        Self(builder.http1_max_buf_size(BUFFER_BYTES).build(Connector(dial)))
    }

    /// Sends a request, whose URI must be absolute.
    pub(crate) async fn send(&self, request: Request<B>) -> Result<Response<Incoming>, SendError> {
        self.0.request(request).await.map_err(|error| {
            let cause = error.source().unwrap_or(&error);
            match cause.downcast_ref::<HttpError>() {
                Some(from_dialer) => SendError::NotConnected(from_dialer.clone()),
                None => SendError::Broken {
                    why: cause.to_string(),
                    was_never_read: was_never_read(&error),
                },
            }
        })
    }
}

impl<D, B> Clone for Pool<D, B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D, B> std::fmt::Debug for Pool<D, B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

/// A [`Dial`] as hyper's pool takes it.
struct Connector<D>(Arc<D>);

impl<D> Clone for Connector<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D: Dial> tower_service::Service<Uri> for Connector<D> {
    type Response = Socket;
    type Error = HttpError;
    type Future = Pin<Box<dyn Future<Output = Result<Socket, HttpError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), HttpError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        let dial = self.0.clone();
        Box::pin(async move {
            let origin = origin.to_string().parse::<HttpUrl>();
            dial.dial(&origin.map_err(|why| HttpError::Unreachable(why.message))?).await
        })
    }
}

/// A connection as hyper's pool takes it.
pub(crate) struct Socket {
    stream: TokioIo<Box<dyn Stream>>,
    /// Counts the connection against a limit for as long as it is open.
    _permit: Option<OwnedSemaphorePermit>,
}

impl Socket {
    pub(crate) fn new(stream: Box<dyn Stream>, permit: Option<OwnedSemaphorePermit>) -> Self {
        Self { stream: TokioIo::new(stream), _permit: permit }
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
