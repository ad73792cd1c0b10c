//! An answer on its way to the sandbox.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::filter::Filter;

/// The body of the gateway's responses. It passes each piece on as it arrives.
pub struct Body(Content);

enum Content {
    Whole(Option<Bytes>),
    Relayed(Relay),
}

pub(super) struct Relay {
    pub upstream: Incoming,
    /// For a stream that may list tools.
    pub events: Option<Events>,
    /// Bytes that may still pass, unless it is a stream without end.
    pub budget: Option<usize>,
    pub stop: Stop,
    pub _call: OwnedSemaphorePermit,
}

/// Comes when a call is out of time, or its server is cleared.
pub(super) struct Stop {
    pub ended: CancellationToken,
    pub deadline: Option<Instant>,
    /// Made only if the answer has to be waited for.
    pub waiting: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

/// Cuts a stream into events, and filters each as soon as it is whole.
pub(super) struct Events {
    filter: Arc<Filter>,
    limit: usize,
    pending: BytesMut,
    /// Whether the bytes so far end a line, and whether with a carriage return.
    at_line_start: bool,
    after_return: bool,
}

impl Body {
    pub(super) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self(Content::Whole(Some(bytes.into())))
    }

    pub(super) fn relayed(relay: Relay) -> Self {
        Self(Content::Relayed(relay))
    }
}

impl Stop {
    fn has_come(&mut self, cx: &mut Context<'_>) -> bool {
        let (ended, deadline) = (&self.ended, self.deadline);
        let waiting = self.waiting.get_or_insert_with(|| {
            let ended = ended.clone().cancelled_owned();
            Box::pin(async move {
                match deadline {
                    Some(deadline) => {
                        tokio::time::timeout_at(deadline, ended).await.unwrap_or_default()
                    }
                    None => ended.await,
                }
            })
        });
        waiting.as_mut().poll(cx).is_ready()
    }
}

impl Events {
    pub(super) fn new(filter: Arc<Filter>, limit: usize) -> Self {
        Self { filter, limit, pending: BytesMut::new(), at_line_start: true, after_return: false }
    }

    /// The events that a chunk completes.
    fn feed(&mut self, chunk: &[u8]) -> io::Result<Bytes> {
        let mut whole = BytesMut::new();
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            self.pending.extend_from_slice(piece);
            let rest_of_break = self.after_return && piece == b"\n";
            let blank = self.at_line_start && matches!(piece, b"\r" | b"\n") && !rest_of_break;
            self.after_return = piece.ends_with(b"\r");
            self.at_line_start = self.after_return || piece.ends_with(b"\n");
            if blank || self.pending == b"\n"[..] {
                whole.extend_from_slice(&self.take());
            }
        }
        if self.pending.len() > self.limit { Err(too_large()) } else { Ok(whole.freeze()) }
    }

    fn take(&mut self) -> Bytes {
        let event = std::mem::take(&mut self.pending).freeze();
        self.filter.event(&event).map_or(event, Bytes::from)
    }
}

impl Relay {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        loop {
            let polled = Pin::new(&mut self.upstream).poll_frame(cx);
            let over = self.upstream.is_end_stream() || matches!(polled, Poll::Ready(None));
            if !over && self.stop.has_come(cx) {
                return Poll::Ready(Some(Err(io::Error::other(
                    "the call is out of time, or its server was cleared",
                ))));
            }
            let Some(frame) = ready!(polled) else {
                return Poll::Ready(self.events.take().map(|mut events| Ok(events.take())));
            };
            let mut data = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            if let Some(budget) = &mut self.budget {
                *budget = budget.checked_sub(data.len()).ok_or_else(too_large)?;
            }
            if let Some(events) = &mut self.events {
                data = events.feed(&data)?;
            }
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(data)));
            }
        }
    }
}

fn too_large() -> io::Error {
    io::Error::other("the answer is too large")
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let data = match &mut self.0 {
            Content::Whole(bytes) => bytes.take().map(Ok),
            Content::Relayed(relay) => ready!(relay.poll_data(cx)),
        };
        if matches!(data, Some(Err(_))) {
            self.0 = Content::Whole(None);
        }
        Poll::Ready(data.map(|data| data.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64)
            }
            Content::Relayed(Relay { events: None, upstream, .. }) => upstream.size_hint(),
            Content::Relayed(_) => SizeHint::default(),
        }
    }
}
