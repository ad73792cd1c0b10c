//! Sending a request, and finding its answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use astrabox_egress::HttpError;
use astrabox_egress::internal::read_body;
use bytes::Bytes;
use http::{HeaderMap, Method, Response};
use serde::Serialize;
use tokio::time::sleep;

use super::error::Refusal;
use super::handshake::INITIALIZE;
use super::{Lifecycle, RequestError, Session, stateless};
use crate::broker::Json;
use crate::broker::json::count_values;
use crate::upstream::json::{self, Envelope};
use crate::upstream::{Answer, EventStream, SESSION_ID, UpstreamError, is_event_stream};

/// JSON values in one result.
const RESULT_VALUES: usize = 500_000;
/// Before a stream is resumed, if the server names no time; and at least.
const USUAL_PAUSE: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// A request or a notification, without its id.
pub(in crate::broker) struct Message {
    pub(super) method: &'static str,
    pub(super) params: BTreeMap<&'static str, Json>,
    pub(super) headers: HeaderMap,
}

#[derive(Serialize)]
struct JsonRpc<'a> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'static str,
    params: BTreeMap<&'static str, &'a Json>,
}

/// Tells the server to stop some work when it is dropped, unless that work has finished.
pub(super) struct CancelOnDrop<'a, F: FnOnce(&Arc<Session>)> {
    session: &'a Arc<Session>,
    cancel: Option<F>,
}

impl Message {
    pub(in crate::broker) fn new(method: &'static str) -> Self {
        Self { method, params: BTreeMap::new(), headers: HeaderMap::new() }
    }

    pub(in crate::broker) fn with(
        mut self,
        param: &'static str,
        value: &(impl Serialize + ?Sized),
    ) -> Self {
        self.params.insert(param, Json::of(value));
        self
    }
}

impl Session {
    /// The text of a request's result. If this future is dropped, the server is told to stop.
    pub(in crate::broker) async fn request(
        self: &Arc<Self>,
        message: &Message,
    ) -> Result<String, RequestError> {
        let id = self.next_request_id.fetch_add(1, Ordering::Relaxed);
        // On the stateless revision over HTTP, closing the connection says it.
        let is_cancelled_by_notice = message.method != INITIALIZE
            && (self.lifecycle == Lifecycle::Handshake || !self.is_over_http());
        let pending = CancelOnDrop::new(self, move |session| {
            if is_cancelled_by_notice {
                let notice = Message::new("notifications/cancelled").with("requestId", &id);
                let sender = session.clone();
                session.in_background(async move { sender.notify(&notice).await });
            }
        });
        let outcome = self.exchange(id, message).await;
        pending.finish();
        outcome
    }

    /// Whatever the server says to a notification, it has heard it.
    pub(super) async fn notify(self: &Arc<Self>, message: &Message) -> Result<(), UpstreamError> {
        let response = self.post(None, message).await?;
        self.in_background(read_body(response.into_body(), self.limit.bytes));
        Ok(())
    }

    async fn post(
        &self,
        id: Option<u64>,
        message: &Message,
    ) -> Result<Response<Answer>, UpstreamError> {
        let mut params: BTreeMap<_, _> =
            message.params.iter().map(|(name, value)| (*name, value)).collect();
        let mut headers = message.headers.clone();
        if self.lifecycle == Lifecycle::Stateless {
            params.insert("_meta", &stateless::META);
            stateless::add_routing_headers(message, &mut headers);
        }
        let body = JsonRpc { jsonrpc: "2.0", id, method: message.method, params };
        let body = serde_json::to_vec(&body).map_err(UpstreamError::unreachable)?;
        self.send(Method::POST, headers, Bytes::from(body)).await
    }

    async fn exchange(
        self: &Arc<Self>,
        id: u64,
        message: &Message,
    ) -> Result<String, RequestError> {
        let (head, answer) = self.post(Some(id), message).await?.into_parts();
        if message.method == INITIALIZE
            && let Some(session_id) = head.headers.get(SESSION_ID)
        {
            self.id.get_or_init(|| session_id.clone());
        }
        if head.status.is_success() && is_event_stream(&head.headers) {
            return self.read_events(id, EventStream::new(answer, self.limit.clone())).await;
        }
        let body = read_body(answer, self.limit.bytes).await.map_err(|error| match error {
            HttpError::TooLarge(_) => RequestError::Unusable(error.to_string()),
            _ => RequestError::Broken(error.to_string()),
        })?;
        let body = String::from_utf8_lossy(&body);
        // The body can only answer this request, whatever id it has.
        match json::messages(&body).find_map(|message| Envelope::read(message).result) {
            Some(result) if head.status.is_success() => within_limit(result),
            _ => Err(RequestError::Refused(Refusal::of_response(&head, &body))),
        }
    }

    /// Reads until the answer comes, and resumes a stream that ends before that.
    async fn read_events(
        self: &Arc<Self>,
        id: u64,
        mut events: EventStream,
    ) -> Result<String, RequestError> {
        loop {
            let failure = match events.next().await {
                Ok(Some(event)) => {
                    let Some(outcome) = self.find_answer(id, &event.data)? else { continue };
                    self.read_rest(events);
                    return outcome;
                }
                Ok(None) => {
                    RequestError::Broken("it closed the connection before it answered".to_owned())
                }
                Err(error) => error.into(),
            };
            if events.last_id.is_none() || !matches!(failure, RequestError::Broken(_)) {
                return Err(failure);
            }
            sleep(events.retry.unwrap_or(USUAL_PAUSE).max(SHORTEST_PAUSE)).await;
            match self.get_events(events.last_id.as_deref()).await {
                Ok(answer) => events.resume_with(answer),
                Err(_) => return Err(failure),
            }
        }
    }

    /// The outcome of a request, if an event of its stream has it. The event's other messages are
    /// the server's own.
    fn find_answer(
        self: &Arc<Self>,
        id: u64,
        data: &str,
    ) -> Result<Option<Result<String, RequestError>>, RequestError> {
        let mut outcome = None;
        for envelope in json::messages(data).map(Envelope::read) {
            let is_ours = |own: &str| own.trim_matches('"').parse() == Ok(id as f64);
            if envelope.method.is_some() {
                self.receive(&envelope)?;
            } else if let (Some(result), true) = (envelope.result, envelope.id.is_some_and(is_ours))
            {
                outcome = Some(within_limit(result));
            } else if let (Some(error), true) = (envelope.error, envelope.id.is_none_or(is_ours)) {
                outcome = Some(Err(RequestError::Refused(Refusal::of_error(error))));
            } else if envelope.id.is_some_and(is_ours) {
                outcome = Some(Err(RequestError::Unusable("its answer has no result".to_owned())));
            }
        }
        Ok(outcome)
    }

    /// A connection can be used again only once its answer has been read to the end.
    fn read_rest(self: &Arc<Self>, mut events: EventStream) {
        if self.is_over_http() {
            let session = self.clone();
            self.in_background(async move { session.receive_all(&mut events).await });
        }
    }
}

fn within_limit(result: &str) -> Result<String, RequestError> {
    if result.len() > RESULT_VALUES / 4 && count_values(result) > RESULT_VALUES {
        return Err(RequestError::Unusable(format!(
            "it sent a message of more than {RESULT_VALUES} values"
        )));
    }
    Ok(result.to_owned())
}

impl<'a, F: FnOnce(&Arc<Session>)> CancelOnDrop<'a, F> {
    pub(super) fn new(session: &'a Arc<Session>, cancel: F) -> Self {
        Self { session, cancel: Some(cancel) }
    }

    pub(super) fn finish(mut self) {
        self.cancel = None;
    }
}

impl<F: FnOnce(&Arc<Session>)> Drop for CancelOnDrop<'_, F> {
    fn drop(&mut self) {
        if let Some(cancel) = self.cancel.take() {
            cancel(self.session);
        }
    }
}
