//! An answer on its way to the sandbox.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connection::Busy;
use super::events::{Events, too_large};
use crate::upstream::Reply;

/// The body of the gateway's responses. It passes each piece on as it arrives.
pub struct Body {
    content: Content,
    _connection: Option<Busy>,
}

enum Content {
    Whole(Option<Bytes>),
    Relayed(Box<Relay>),
}

pub(super) struct Relay {
    pub reply: Reply,
    /// For a stream that may list tools.
    pub events: Option<Events>,
    /// Bytes that may still pass, unless it is a stream without end.
    pub budget: Option<usize>,
    pub stop: Stop,
    pub _permit: OwnedSemaphorePermit,
}

/// Comes when a call is out of time, or its server is cleared.
pub(super) struct Stop(Pin<Box<dyn Future<Output = ()> + Send + Sync>>);

impl Body {
    pub(super) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { content: Content::Whole(Some(bytes.into())), _connection: None }
    }

    pub(super) fn relayed(relay: Relay) -> Self {
        Self { content: Content::Relayed(Box::new(relay)), _connection: None }
    }

    /// Keeps a connection marked as busy until this body has been sent.
    pub(super) fn keeping(self, busy: Busy) -> Self {
        Self { _connection: Some(busy), ..self }
    }
}

impl Stop {
    pub(super) fn new(ended: CancellationToken, deadline: Option<Instant>) -> Self {
        Self(Box::pin(async move {
            match deadline {
                Some(deadline) => drop(tokio::time::timeout_at(deadline, ended.cancelled()).await),
                None => ended.cancelled().await,
            }
        }))
    }

    fn has_come(&mut self, cx: &mut Context<'_>) -> bool {
        self.0.as_mut().poll(cx).is_ready()
    }
}

impl Relay {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        loop {
            if let Some(event) = self.events.as_mut().and_then(Events::take_ready) {
                return Poll::Ready(Some(Ok(event)));
            }
            let polled = Pin::new(&mut self.reply).poll_frame(cx);
            let is_over = self.reply.is_end_stream() || matches!(polled, Poll::Ready(None));
            if !is_over && self.stop.has_come(cx) {
                let why = "the call is out of time, or its server was cleared";
                return Poll::Ready(Some(Err(io::Error::other(why))));
            }
            let Some(frame) = ready!(polled) else {
                let Some(mut events) = self.events.take() else { return Poll::Ready(None) };
                events.end_event()?;
                return Poll::Ready(events.take_ready().map(Ok));
            };
            let data = frame?.into_data().unwrap_or_default();
            if let Some(budget) = &mut self.budget {
                *budget = budget.checked_sub(data.len()).ok_or_else(too_large)?;
            }
            match &mut self.events {
                Some(events) => events.feed(&data)?,
                None => return Poll::Ready(Some(Ok(data))),
            }
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let data = match &mut self.content {
            Content::Whole(bytes) => bytes.take().map(Ok),
            Content::Relayed(relay) => ready!(relay.poll_data(cx)),
        };
        if matches!(data, Some(Err(_))) {
            self.content = Content::Whole(None);
        }
        Poll::Ready(data.map(|data| data.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64)
            }
            Content::Relayed(relay) if relay.events.is_none() => relay.reply.size_hint(),
            Content::Relayed(_) => SizeHint::default(),
        }
    }
}
