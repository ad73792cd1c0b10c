//! One connection of a sandbox, and the ways in which an idle or stuck client loses it.

use std::convert::Infallible;
use std::error::Error;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::write_timeout::WriteTimeout;

/// What a connection may buffer each way. This bounds a request's head, and what an answer that is
/// never read costs.
const BUFFER_BYTES: usize = 128 << 10;

/// What a listener and whoever serves one of its connections know of each other.
#[derive(Clone, Debug)]
pub struct Connection {
    activity: Arc<Mutex<Activity>>,
    /// Cancelled once the listener shuts down.
    draining: Draining,
}

#[derive(Debug)]
struct Activity {
    /// How many [`Busy`] marks there are.
    marks: usize,
    /// When the last of them was dropped.
    last_ended: Instant,
}

/// How long a client may keep a connection without using it.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long it may take to send the head of its next request.
    pub idle: Duration,
    /// How long it may take nothing of an answer.
    pub stall: Duration,
}

/// An extension of each request, by which its answer learns of a shutdown.
#[derive(Clone, Debug, Default)]
pub struct Draining(pub(super) Arc<Phases>);

#[derive(Debug, Default)]
pub(super) struct Phases {
    pub begun: CancellationToken,
    pub out_of_time: CancellationToken,
}

impl Draining {
    /// Waits until the listener shuts down. An answer without an end of its own should end then.
    pub async fn begun(&self) {
        self.0.begun.cancelled().await;
    }

    /// Waits until the listener is about to cut what is still open.
    pub async fn out_of_time(&self) {
        self.0.out_of_time.cancelled().await;
    }
}

/// Marks a connection as busy until it is dropped.
pub(crate) struct Busy(Arc<Mutex<Activity>>);

impl Connection {
    pub(crate) fn new(draining: &Draining) -> Self {
        let activity = Arc::new(Mutex::new(Activity { marks: 0, last_ended: Instant::now() }));
        let draining = Draining(Arc::new(Phases {
            begun: draining.0.begun.child_token(),
            out_of_time: draining.0.out_of_time.child_token(),
        }));
        Self { activity, draining }
    }

    /// Since when it has had no request to answer. `None` while it has one.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        let activity = self.activity.lock();
        (activity.marks == 0).then_some(activity.last_ended)
    }

    pub(crate) fn mark_busy(&self) -> Busy {
        self.activity.lock().marks += 1;
        Busy(self.activity.clone())
    }

    /// Answers HTTP/1 requests until the client closes the stream, stalls, stays idle for too long
    /// or has it upgraded. Once the listener shuts down, the request under way is the last.
    pub async fn serve_http<S, F, B>(
        &self,
        stream: S,
        timeouts: Timeouts,
        answer: impl Fn(Request<Incoming>) -> F + Sync,
    ) where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
        F: Future<Output = Response<B>>,
        B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + 'static,
    {
        let service = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(self.draining.clone());
            let busy = self.mark_busy();
            let answer = &answer;
            async move {
                let response = answer(request).await;
                Ok::<_, Infallible>(response.map(|body| Holding::new(body, busy)))
            }
        });
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(timeouts.idle)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(WriteTimeout::new(stream, timeouts.stall)), service)
            .with_upgrades();
        let mut served = pin!(served);
        let result = tokio::select! {
            biased;
            result = &mut served => result,
            () = self.draining.begun() => {
                served.as_mut().graceful_shutdown();
                served.await
            }
        };
        if let Err(error) = result {
            tracing::debug!(%error, "a sandbox's connection ended");
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.lock();
        activity.marks -= 1;
        activity.last_ended = Instant::now();
    }
}

/// A body that keeps a guard until it has been sent.
pub(crate) struct Holding<B, G> {
    body: B,
    _guard: G,
}

impl<B, G> Holding<B, G> {
    pub(crate) fn new(body: B, guard: G) -> Self {
        Self { body, _guard: guard }
    }
}

impl<B: Body + Unpin, G: Unpin> Body for Holding<B, G> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
