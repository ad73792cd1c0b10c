//! One server as the gateway and the broker reach it.
//!
//! Whatever its transport, an [`Upstream`] is spoken to as a Streamable HTTP server. A server over
//! SSE or stdio has a single stream each way, which a [`channel`] turns into a stream for each
//! request.

mod answer;
mod buffer;
mod channel;
mod destination;
mod error;
mod events;
pub(crate) mod json;
mod remote;
mod sse;
#[cfg(feature = "broker")]
mod stdio;

pub(crate) use astrabox_egress::internal::SentCredentials;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};

pub(crate) use answer::Answer;
pub(crate) use buffer::{Budget, MessageLimit};
#[cfg(feature = "gateway")]
pub(crate) use buffer::{Buffer, OverBudget, too_large};
pub(crate) use error::UpstreamError;
#[cfg(feature = "broker")]
pub(crate) use events::EventStream;
#[cfg(feature = "gateway")]
pub(crate) use events::Splitter;
pub(crate) use remote::HttpServer;
pub(crate) use sse::SseServer;
#[cfg(feature = "broker")]
pub(crate) use stdio::StdioServer;

pub(crate) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const EVENT_STREAM: &str = "text/event-stream";

pub(crate) enum Upstream {
    Http(HttpServer),
    Sse(SseServer),
    /// Only the broker starts commands. The gateway is outside the sandbox, where an Agent's
    /// command must never run.
    #[cfg(feature = "broker")]
    Stdio(StdioServer),
}

impl Upstream {
    /// Sends a request of Streamable HTTP: a POST of messages, a GET for the server's own, or a
    /// DELETE to end a session.
    pub(crate) async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Answer>, UpstreamError> {
        match self {
            Self::Http(server) => server.send(method, None, headers, body).await,
            Self::Sse(server) => server.send(method, headers, body).await,
            #[cfg(feature = "broker")]
            Self::Stdio(server) => server.send(&method, body).await,
        }
    }

    /// The part that holds the credential. A command has none.
    #[cfg(feature = "gateway")]
    pub(crate) fn remote(&self) -> Option<&HttpServer> {
        match self {
            Self::Http(http) | Self::Sse(SseServer { http, .. }) => Some(http),
            #[cfg(feature = "broker")]
            Self::Stdio(_) => None,
        }
    }

    /// Waits until the one stream of a session has ended, and says why. A Streamable HTTP server
    /// has no such stream.
    #[cfg(feature = "broker")]
    pub(crate) async fn closed(&self, session: Option<&HeaderValue>) -> String {
        let channel = match self {
            Self::Http(_) => return std::future::pending().await,
            Self::Sse(server) => session.and_then(|id| server.channel(id)),
            Self::Stdio(server) => Some(server.channel()),
        };
        match channel {
            Some(channel) => channel.closed().await,
            None => "it closed the connection".to_owned(),
        }
    }
}

/// The headers of a request that AstraBox makes itself.
pub(crate) fn own_headers(method: &Method) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(http::header::USER_AGENT, HeaderValue::from_static("astrabox"));
    if method == Method::POST {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    } else {
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
    }
    headers
}

/// Whether a response is a stream of server-sent events.
pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let start = content_type.get(..EVENT_STREAM.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(EVENT_STREAM.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_stream_is_recognized_whatever_its_parameters_hold() {
        let content_type = HeaderValue::from_bytes(b"Text/Event-Stream; x=\"\xe9\"").unwrap();
        assert!(is_event_stream(&HeaderMap::from_iter([(CONTENT_TYPE, content_type)])));
    }
}
