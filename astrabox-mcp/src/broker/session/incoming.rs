//! What a server sends unasked: notices that its tools have changed, and requests of its own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use astrabox_egress::internal::read_body;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use super::error::Refusal;
use super::{Lifecycle, Message, RequestError, Session};
use crate::upstream::json::{self, Envelope};
use crate::upstream::{Answer, EventStream, LAST_EVENT_ID, is_event_stream};

/// A server's requests in one second; likewise those that wait for their answer to be taken.
const REQUESTS: usize = 1000;
/// Bytes in the id of such a request, which is kept until its answer is taken.
const ID_BYTES: usize = 1024;
/// Before listening again to a server that has ended its stream, and to one that has failed.
const PAUSE_AFTER_END: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub(super) struct RequestLimit {
    unanswered: Arc<Semaphore>,
    /// When the current second began, and how many requests it has had.
    second: Mutex<(Instant, usize)>,
}

impl RequestLimit {
    pub(super) fn new() -> Self {
        Self {
            unanswered: Arc::new(Semaphore::new(REQUESTS)),
            second: Mutex::new((Instant::now(), 0)),
        }
    }

    fn admit(&self, id: &str) -> Result<OwnedSemaphorePermit, RequestError> {
        if id.len() > ID_BYTES {
            return Err(RequestError::Flood(format!(
                "it sent an id of more than {ID_BYTES} bytes"
            )));
        }
        let (began, count) = &mut *self.second.lock();
        if began.elapsed() >= Duration::from_secs(1) {
            *began = Instant::now();
            *count = 0;
        }
        *count += 1;
        match self.unanswered.clone().try_acquire_owned() {
            Ok(permit) if *count <= REQUESTS => Ok(permit),
            _ => Err(RequestError::Flood(format!("it sent more than {REQUESTS} requests at once"))),
        }
    }
}

impl Session {
    /// Receives what the server sends outside of any request, for as long as it offers that.
    pub(in crate::broker) async fn listen(self: &Arc<Self>) -> Infallible {
        let mut last_id = None;
        loop {
            let outcome = match self.lifecycle {
                Lifecycle::Handshake => self.listen_to_stream(&mut last_id).await,
                Lifecycle::Stateless if self.capabilities().announces_changes => {
                    self.subscribe().await
                }
                Lifecycle::Stateless => break,
            };
            match outcome {
                Ok(()) | Err(RequestError::Broken(_)) => sleep(PAUSE_AFTER_END).await,
                Err(RequestError::Refused(refusal)) if !refusal.is_temporary() => break,
                Err(flood @ RequestError::Flood(_)) => {
                    self.retire((&flood).into());
                    break;
                }
                Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
        std::future::pending().await
    }

    async fn listen_to_stream(
        self: &Arc<Self>,
        last_id: &mut Option<String>,
    ) -> Result<(), RequestError> {
        let answer = self.get_events(last_id.as_deref()).await?;
        let mut events = EventStream::new(answer, self.limit.clone());
        let outcome = self.receive_all(&mut events).await;
        *last_id = events.last_id.or(last_id.take());
        outcome
    }

    async fn subscribe(self: &Arc<Self>) -> Result<(), RequestError> {
        let wanted = json!({ "toolsListChanged": true });
        self.request(&Message::new("subscriptions/listen").with("notifications", &wanted))
            .await
            .map(drop)
    }

    /// Opens the server's own stream, or resumes any of its streams after an event.
    pub(super) async fn get_events(&self, after: Option<&str>) -> Result<Answer, RequestError> {
        let mut headers = HeaderMap::new();
        if let Some(Ok(id)) = after.map(HeaderValue::try_from) {
            headers.insert(LAST_EVENT_ID, id);
        }
        let (head, answer) = self.send(Method::GET, headers, Bytes::new()).await?.into_parts();
        if !head.status.is_success() || !is_event_stream(&head.headers) {
            return Err(RequestError::Refused(Refusal::of_response(&head, "")));
        }
        Ok(answer)
    }

    pub(super) async fn receive_all(
        self: &Arc<Self>,
        events: &mut EventStream,
    ) -> Result<(), RequestError> {
        while let Some(event) = events.next().await? {
            for message in json::messages(&event.data) {
                self.receive(&Envelope::read(message))?;
            }
        }
        Ok(())
    }

    /// Takes a notification, or answers a request. Only `ping` is served.
    pub(super) fn receive(self: &Arc<Self>, message: &Envelope<'_>) -> Result<(), RequestError> {
        if message.is("notifications/tools/list_changed") {
            self.tools_changed.notify_one();
        }
        let (Some(id), Some(_)) = (message.id, message.method) else { return Ok(()) };
        let permit = self.requests_of_server.admit(id)?;
        let outcome = if message.is("ping") {
            r#""result":{}"#
        } else {
            r#""error":{"code":-32601,"message":"Method not found"}"#
        };
        let body = format!(r#"{{"jsonrpc":"2.0","id":{id},{outcome}}}"#);
        let session = self.clone();
        self.in_background(async move {
            if let Ok(response) = session.send(Method::POST, HeaderMap::new(), body.into()).await {
                let _ = read_body(response.into_body(), session.limit.bytes).await;
            }
            drop(permit);
        });
        Ok(())
    }
}
