//! Tells when a server closed an idle connection just as a request went out on it.
//!
//! Such a request can be sent again. One that the server has read must not be, since a tool may
//! have run. The difference shows in TCP: bytes that reach a closed socket, or are unread when it
//! closes, are answered with a reset.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// Added to the time in which a reset must come, for a busy machine. A later one is from a server
/// or a load balancer that gave up on a request.
const SLACK: Duration = Duration::from_millis(250);
/// The most that a reset is waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the server closed the connection before it read the request")]
struct NeverRead;

/// Whether a request failed in this way.
pub(super) fn was_never_read(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.any(|cause| {
        let inner = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        inner.is_some_and(|inner| inner.is::<NeverRead>())
    })
}

/// A connection that carries one HTTP/1 request after another.
pub(super) struct WatchedForIdleClose<S> {
    stream: S,
    /// How long a reset takes to come back, at most.
    round_trip: Duration,
    state: State,
}

enum State {
    /// No answer has come on it yet, so it was never idle.
    New,
    /// The last thing that happened on it was a read.
    Answered,
    /// A further request has begun, and nothing of its answer has come.
    Asked(Instant),
    /// The server has closed its side since, and a reset may be on its way.
    AwaitingReset(Pin<Box<Sleep>>),
    /// A write shows whether the reset has come.
    Probing,
    Closed,
}

impl<S: AsyncRead + AsyncWrite + Unpin> WatchedForIdleClose<S> {
    /// `connect_time` is how long the connection took to make, which is at least a round trip.
    pub(super) fn new(stream: S, connect_time: Duration) -> Self {
        Self { stream, round_trip: (connect_time * 2).min(LONGEST_WAIT), state: State::New }
    }

    fn was_just_asked(&self) -> bool {
        matches!(self.state, State::Asked(since) if since.elapsed() < self.round_trip + SLACK)
    }

    fn explain(&self, error: io::Error) -> io::Error {
        if is_reset(&error) && self.was_just_asked() { io::Error::other(NeverRead) } else { error }
    }

    fn note_write(&mut self) {
        if matches!(self.state, State::Answered) {
            self.state = State::Asked(Instant::now());
        }
    }

    /// Ends a read that met the end of the stream. The probe is an empty line, which a server
    /// ignores between requests.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut probed = Ok(());
        if let State::AwaitingReset(wait) = &mut self.state {
            ready!(wait.as_mut().poll(cx));
            probed = ready!(Pin::new(&mut self.stream).poll_write(cx, b"\r\n")).map(drop);
            self.state = State::Probing;
        }
        if probed.is_ok() && matches!(self.state, State::Probing) {
            probed = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        }
        self.state = State::Closed;
        Poll::Ready(match probed {
            Err(error) if is_reset(&error) => Err(io::Error::other(NeverRead)),
            _ => Ok(()),
        })
    }
}

fn is_reset(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for WatchedForIdleClose<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if matches!(this.state, State::AwaitingReset(_) | State::Probing | State::Closed) {
            return this.poll_end(cx);
        }
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut this.stream).poll_read(cx, buffer));
        let is_end = match &read {
            Ok(()) => buffer.filled().len() == before,
            // TLS says this of a connection that is closed without its own goodbye.
            Err(error) => error.kind() == ErrorKind::UnexpectedEof,
        };
        if is_end && this.was_just_asked() {
            this.state = State::AwaitingReset(Box::pin(sleep(this.round_trip)));
            return this.poll_end(cx);
        }
        if read.is_ok() && !is_end {
            this.state = State::Answered;
        }
        Poll::Ready(read.map_err(|error| this.explain(error)))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WatchedForIdleClose<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.note_write();
        Pin::new(&mut self.stream).poll_write(cx, bytes).map_err(|error| self.explain(error))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx).map_err(|error| self.explain(error))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
