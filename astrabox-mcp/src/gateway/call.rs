//! One request on its way to its server, and the answer on its way back.

use std::sync::Arc;
use std::time::Duration;

use astrabox_egress::internal::{Draining, read_body};
use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::answers::Answers;
use super::body::Body;
use super::filter::Filter;
use super::message::{self, Message};
use super::refusal::{HEADER_MISMATCH, INVALID_PARAMS, PARSE_ERROR, Refusal};
use super::relay::Relay;
use super::sandbox::{Attached, Shared};
use super::stop::Stops;
use crate::upstream::{Answer, SESSION_ID, Upstream, UpstreamError, is_event_stream, json};

/// An answer up to this size is read whole, so that it keeps a `Content-Length` once it is
/// scrubbed.
const SMALL_ANSWER: u64 = 16 << 10;

pub(super) struct Call<'a> {
    pub sandbox: &'a Shared,
    pub attached: &'a Attached,
    pub head: &'a Parts,
    /// `None` if the body could be read in more than one way, or in none.
    pub messages: Option<Vec<Message<'a>>>,
    pub started: Instant,
}

/// A server's answer, as far as the gateway reads it before it responds.
enum Passed {
    Whole(Body),
    Arriving(Answer),
}

impl Call<'_> {
    pub(super) fn messages(&self) -> &[Message<'_>] {
        self.messages.as_deref().unwrap_or_default()
    }

    pub(super) async fn forward(
        &self,
        body: Bytes,
        permit: OwnedSemaphorePermit,
    ) -> Result<Response<Body>, Refusal> {
        let route = &self.attached.route;
        if let Some(filter) = &route.filter
            && self.is_post()
        {
            self.check_against(filter)?;
        }
        let stops = self.stops();
        let passed = tokio::select! {
            biased;
            passed = self.pass_on(body.clone()) => passed,
            stopped = stops.of_call() => Err(stopped.into()),
        };
        self.end_cancelled_call(&body);

        let (mut head, passed) = passed?.into_parts();
        let body = match passed {
            Passed::Whole(body) => body,
            Passed::Arriving(answer) => {
                Body::relayed(self.relay(answer, &head.headers, stops, permit))
            }
        };
        head.headers = headers_that(&head.headers, passes_to_sandbox);
        head.extensions.clear();
        head.version = http::Version::HTTP_11;
        Ok(Response::from_parts(head, body))
    }

    async fn pass_on(&self, body: Bytes) -> Result<Response<Passed>, Refusal> {
        let route = &self.attached.route;
        let sent =
            route.upstream.send(self.head.method.clone(), self.request_headers(), body).await;
        // Only POST is needed, so a secret may be limited to it. Programs accept a 405 to the rest.
        if let Err(UpstreamError::NotAllowed(why)) = &sent
            && !self.is_post()
        {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, why));
        }
        route.record_call(&sent);

        let (head, answer) = sent?.into_parts();
        let passed = match self.filter() {
            _ if is_event_stream(&head.headers) => Passed::Arriving(answer),
            Some(filter) => Passed::Whole(self.filter_whole(answer, filter).await?),
            None if is_small(&head.headers) => {
                let whole = read_body(answer, self.sandbox.gateway.limits.response_bytes).await;
                Passed::Whole(Body::whole(whole.map_err(UpstreamError::from)?))
            }
            None => Passed::Arriving(answer),
        };
        Ok(Response::from_parts(head, passed))
    }

    fn stops(&self) -> Stops {
        let session = self.head.headers.get(SESSION_ID);
        let id = if let [only] = self.messages() { only.request_id() } else { None };
        Stops {
            deadline: self.started + self.time_allowed(),
            withdrawn: self.attached.ended.clone(),
            draining: self.head.extensions.get::<Draining>().cloned().unwrap_or_default(),
            cancellable: session
                .zip(id)
                .map(|(session, id)| self.attached.route.cancellations.add(session, id)),
        }
    }

    /// If this request cancels a call, that call ends here too.
    fn end_cancelled_call(&self, body: &[u8]) {
        if self.has("notifications/cancelled")
            && let Some(session) = self.head.headers.get(SESSION_ID)
            && let Some(id) = json::at(&String::from_utf8_lossy(body), &["params", "requestId"])
        {
            self.attached.route.cancellations.cancel(session, id);
        }
    }

    /// The filter that the answer must pass.
    fn filter(&self) -> Option<&Arc<Filter>> {
        self.attached.route.filter.as_ref().filter(|_| self.may_list_tools())
    }

    fn is_post(&self) -> bool {
        self.head.method == Method::POST
    }

    fn has(&self, method: &str) -> bool {
        self.messages().iter().any(|message| message.is(method))
    }

    fn request_ids(&self) -> Vec<String> {
        self.messages().iter().filter_map(Message::request_id).map(str::to_owned).collect()
    }

    /// A stream that is resumed with GET may replay a list. An SSE server's answers are told apart
    /// by their ids alone, which the sandbox chooses.
    fn may_list_tools(&self) -> bool {
        let is_sse = matches!(self.attached.route.upstream, Upstream::Sse(_));
        is_sse || !self.is_post() || self.has("tools/list")
    }

    fn time_allowed(&self) -> Duration {
        let server = &self.attached.route.server;
        let own = if self.has("tools/call") {
            server.timeout_ms
        } else if self.has("initialize") || self.has("server/discover") {
            server.connect_timeout_ms
        } else {
            None
        };
        let limit = self.sandbox.gateway.limits.call_time;
        own.map_or(limit, |milliseconds| limit.min(Duration::from_millis(milliseconds.into())))
    }

    /// Refuses a call of a tool that is filtered out, and anything that might be one.
    fn check_against(&self, filter: &Filter) -> Result<(), Refusal> {
        let Some(messages) = &self.messages else {
            let why = "the body is not JSON-RPC that can be read in one way only";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, why).with_code(PARSE_ERROR));
        };
        if !message::headers_agree(&self.head.headers, messages) {
            let why = "`Mcp-Method` or `Mcp-Name` doesn't match the body";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, why).with_code(HEADER_MISMATCH));
        }
        let Some(call) = messages.iter().find(|message| !filter.permits(message)) else {
            return Ok(());
        };
        // For one call, this is what the server would say of a tool that it doesn't have.
        let is_one_call = messages.len() == 1 && call.id.is_some();
        let status = if is_one_call { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        let why = format!("Unknown tool: {}", clipped(call.name.as_deref().unwrap_or_default()));
        Err(Refusal::new(status, why).with_code(INVALID_PARAMS))
    }

    fn request_headers(&self) -> HeaderMap {
        let mut headers = headers_that(&self.head.headers, passes_to_server);
        if self.is_post() {
            // Another charset would make the server read other characters than the filter did.
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        } else {
            headers.remove("mcp-method");
            headers.remove("mcp-name");
        }
        headers
    }

    async fn filter_whole(&self, mut reply: Answer, filter: &Filter) -> Result<Body, Refusal> {
        let mut buffer = self.sandbox.quota.answers.budget.buffer();
        while let Some(frame) = reply.frame().await {
            let frame = frame.map_err(|_| Refusal::bad_gateway("the server's answer broke off"))?;
            let data = frame.into_data().unwrap_or_default();
            if buffer.as_ref().len() + data.len() > self.sandbox.gateway.limits.response_bytes {
                return Err(Refusal::bad_gateway("the server's answer is too large"));
            }
            buffer.push(&data)?;
        }
        if let Some(filtered) = filter.response(buffer.as_ref()) {
            buffer.replace(filtered.into_bytes())?;
        }
        Ok(Body::whole(buffer.freeze()))
    }

    fn relay(
        &self,
        answer: Answer,
        headers: &HeaderMap,
        stops: Stops,
        call: OwnedSemaphorePermit,
    ) -> Relay {
        let answers = Answers::new(self.request_ids(), is_event_stream(headers));
        let mut relay;
        if self.is_post() && !self.has("subscriptions/listen") {
            relay =
                Relay::new(answer, answers, Box::pin(async move { stops.of_call().await }), call);
            relay.limit_to(self.sandbox.gateway.limits.response_bytes);
        } else {
            // A program keeps one stream of notifications open to each server, however many it has.
            let own_permit = self.attached.route.notification_stream.clone().try_acquire_owned();
            let stop = Box::pin(async move { stops.of_notifications().await });
            relay = Relay::new(answer, answers, stop, own_permit.unwrap_or(call));
        }
        if let Some(filter) = self.filter() {
            relay.filter_events(filter.clone(), self.sandbox.quota.answers.clone());
        }
        relay
    }
}

fn is_small(headers: &HeaderMap) -> bool {
    let length = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok());
    let is_plain = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING]
        .iter()
        .all(|name| !headers.contains_key(name));
    let length: Option<u64> = length.and_then(|length| length.parse().ok());
    is_plain && length.is_some_and(|length| length <= SMALL_ANSWER)
}

/// The protocol's own headers. The sandbox's credentials and cookies are not among them.
fn passes_to_server(name: &HeaderName) -> bool {
    name.as_str().starts_with("mcp-")
        || matches!(
            name.as_str(),
            "accept" | "last-event-id" | "user-agent" | "traceparent" | "tracestate"
        )
}

/// The server's cookies and challenges are not among these.
fn passes_to_sandbox(name: &HeaderName) -> bool {
    name.as_str().starts_with("mcp-")
        || matches!(
            name.as_str(),
            "content-type" | "cache-control" | "retry-after" | "allow" | "x-accel-buffering"
        )
}

fn headers_that(headers: &HeaderMap, passes: fn(&HeaderName) -> bool) -> HeaderMap {
    /// For those that are added to a request.
    const MORE: usize = 3;
    let mut passed = HeaderMap::with_capacity(headers.keys_len().min(64) + MORE);
    for (name, value) in headers.iter().filter(|(name, _)| passes(name)) {
        passed.append(name, value.clone());
    }
    passed
}

/// As much of a name from the sandbox as a message or a log shows.
pub(super) fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(128)]
}
