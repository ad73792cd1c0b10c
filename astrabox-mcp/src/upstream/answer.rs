//! The body of a server's answer, whatever the transport.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use astrabox_egress::internal::Reply;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use serde_json::json;

use super::EVENT_STREAM;
use super::channel::Messages;

pub(crate) enum Answer {
    /// What a server sent over HTTP, scrubbed.
    Reply(Reply),
    /// A part of a server's one stream, as server-sent events.
    Messages(Messages),
    /// What is said in the place of a server that has no HTTP of its own.
    Whole(Bytes),
}

impl Answer {
    pub(super) fn empty(status: StatusCode) -> Response<Self> {
        let mut response = Response::new(Self::Whole(Bytes::new()));
        *response.status_mut() = status;
        response
    }

    pub(super) fn refusal(status: StatusCode, message: &str) -> Response<Self> {
        let error = json!({ "code": -32000, "message": message });
        let body = json!({ "jsonrpc": "2.0", "id": null, "error": error }).to_string();
        let mut response = Self::empty(status).map(|_| Self::Whole(body.into()));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }

    pub(super) fn stream(messages: Messages) -> Response<Self> {
        let mut response = Response::new(Self::Messages(messages));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        response
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let data = match self.get_mut() {
            Self::Reply(reply) => return Pin::new(reply).poll_frame(cx),
            Self::Messages(messages) => ready!(messages.poll_next(cx)),
            Self::Whole(bytes) => (!bytes.is_empty()).then(|| Ok(std::mem::take(bytes))),
        };
        Poll::Ready(data.map(|data| data.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Reply(reply) => reply.size_hint(),
            Self::Messages(_) => SizeHint::default(),
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}
