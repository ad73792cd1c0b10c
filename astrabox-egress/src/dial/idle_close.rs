//! Keeps a request from being lost on a connection that its server closes for being idle.
//!
//! A request that the server never read can be sent again. One that it has read must not be, since
//! a tool may have run. A server that had closed its side, and then resets the connection when the
//! request arrives, never read it. A reset alone proves nothing. So that it seldom comes to that, a
//! connection is not used once it has been idle nearly as long as the last one that was closed.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// Added to the time in which a server's close must come, for a busy machine. A later one is from a
/// server that gave up on the request.
const SLACK: Duration = Duration::from_millis(250);
/// A connection that is closed sooner after its last answer wasn't closed for being idle.
const SHORTEST_IDLE_TIME: Duration = Duration::from_millis(5);
/// How long a server's idle time is remembered. What was taken for it may have been a crash.
const MEMORY: Duration = Duration::from_secs(600);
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

/// After how long a client's servers last closed an idle connection, and when that was.
#[derive(Clone, Debug, Default)]
pub(super) struct IdleTime(Arc<Mutex<Option<(Duration, Instant)>>>);

impl IdleTime {
    fn observe(&self, idle: Duration) {
        if idle >= SHORTEST_IDLE_TIME {
            *self.0.lock() = Some((idle, Instant::now()));
        }
    }

    fn is_nearly(&self, idle: Duration) -> bool {
        self.0.lock().is_some_and(|(limit, seen)| idle > limit / 2 && seen.elapsed() < MEMORY)
    }
}

/// A connection that carries one HTTP/1 request after another.
pub(super) struct WatchedForIdleClose<S> {
    stream: S,
    /// How long a reset takes to come back, at most.
    round_trip: Duration,
    idle_time: IdleTime,
    state: State,
}

enum State {
    /// Nothing has come on it yet, so it was never idle.
    FirstRequest,
    /// The last thing that happened on it was a read, at this time.
    Answered(Instant),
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
    pub(super) fn new(stream: S, connect_time: Duration, idle_time: IdleTime) -> Self {
        Self {
            stream,
            round_trip: (connect_time * 2).min(LONGEST_WAIT),
            idle_time,
            state: State::FirstRequest,
        }
    }

    fn was_just_asked(&self) -> bool {
        matches!(self.state, State::Asked(since) if since.elapsed() < self.round_trip + SLACK)
    }

    /// A request that couldn't be written whole was not acted on.
    fn explain_write(&self, error: io::Error) -> io::Error {
        if is_reset(&error) && self.was_just_asked() { io::Error::other(NeverRead) } else { error }
    }

    /// Fails if this begins a request that the server's close may cross.
    fn begin_write(&mut self) -> io::Result<()> {
        if let State::Answered(since) = self.state {
            let now = Instant::now();
            if self.idle_time.is_nearly(now - since) {
                return Err(io::Error::other(NeverRead));
            }
            self.state = State::Asked(now);
        }
        Ok(())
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
        match this.state {
            _ if read.is_ok() && !is_end => this.state = State::Answered(Instant::now()),
            State::Answered(since) => this.idle_time.observe(since.elapsed()),
            _ => {}
        }
        Poll::Ready(read)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WatchedForIdleClose<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.begin_write()?;
        Pin::new(&mut self.stream).poll_write(cx, bytes).map_err(|error| self.explain_write(error))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx).map_err(|error| self.explain_write(error))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
