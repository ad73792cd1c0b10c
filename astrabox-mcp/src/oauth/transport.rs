//! Requests to an authorization server, through the guarded client.

use std::time::Duration;

use astrabox_egress::HttpError;
use astrabox_egress::internal::{Client, read_body};
use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::{HeaderValue, Response};

const TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_BYTES: usize = 1 << 20;

/// Sends one small request, and reads its whole answer. No redirect is followed.
pub(super) async fn exchange(
    client: &Client,
    request: Builder,
    body: impl Into<Bytes>,
) -> Result<Response<Vec<u8>>, HttpError> {
    let request = request
        .header(USER_AGENT, "astrabox")
        .header(ACCEPT_ENCODING, "identity")
        .body(body.into())
        .map_err(|error| HttpError::Unreachable(error.to_string()))?;
    let work = async {
        let (head, body) = client.send(request).await?.into_parts();
        // A probe may open a stream of events, of which only the status matters.
        let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let is_stream = content_type.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
        let body = if is_stream { Vec::new() } else { read_body(body, ANSWER_BYTES).await?.into() };
        Ok(Response::from_parts(head, body))
    };
    let silent = |_| HttpError::Unreachable("the provider doesn't answer".to_owned());
    tokio::time::timeout(TIMEOUT, work).await.map_err(silent)?
}
