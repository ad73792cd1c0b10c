//! Sorts the one stream of an SSE or stdio server into the streams of Streamable HTTP.
//!
//! An answer goes to the stream of its request. The server's own requests and notifications go to
//! the oldest request that waits, which keeps a call's progress ahead of its result; or else to
//! whoever listens.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio_util::sync::CancellationToken;

use super::buffer::{FREE_BYTES, OverBudget};
use super::json::{self, Envelope};
use super::{Answer, Budget};

/// Messages that wait in one stream, or for somebody to listen.
const QUEUE: usize = 8;
/// How long a full stream may hold up the others. After that it misses all but its answers.
const STALL_TIME: Duration = Duration::from_millis(100);
/// Bytes in the id of a request.
const ID_BYTES: usize = 1024;

pub(super) struct Channel {
    streams: Mutex<Streams>,
    budget: Budget,
    ended: CancellationToken,
    why_ended: Arc<OnceLock<String>>,
}

#[derive(Default)]
struct Streams {
    /// The requests that wait for their answers, oldest first, each by its id.
    waiting: Vec<(String, mpsc::Sender<Delivery>)>,
    listener: Option<mpsc::Sender<Delivery>>,
    /// The last few small messages that came while nobody listened. Servers ask for a client's
    /// roots before it has had time to.
    unheard: VecDeque<Delivery>,
    /// The stream that has last been found not to be read.
    stalled: Option<mpsc::WeakSender<Delivery>>,
    /// Whether a notification has gone out since the last answer. Some servers refuse those.
    has_notified: bool,
}

struct Delivery {
    event: Result<Bytes, OverBudget>,
    is_answer: bool,
}

/// The messages for one stream.
pub(crate) struct Messages {
    receiver: mpsc::Receiver<Delivery>,
    unanswered: usize,
    why_ended: Arc<OnceLock<String>>,
}

impl Channel {
    pub(super) fn new(budget: Budget) -> Self {
        let ended = CancellationToken::new();
        Self { streams: Mutex::default(), budget, ended, why_ended: Arc::default() }
    }

    /// The response to a POST of this body, to be made before the body is sent. It is a success
    /// only if the body may be sent.
    pub(super) fn expect_answers(&self, body: &[u8]) -> Response<Answer> {
        let text = String::from_utf8_lossy(body);
        let requests = json::messages(&text).map(Envelope::read).filter(|it| it.method.is_some());
        let Some(ids) = requests.filter_map(|it| it.id).map(id_key).collect::<Option<Vec<_>>>()
        else {
            return Answer::refusal(StatusCode::BAD_REQUEST, "a request's id is too long");
        };
        let mut streams = self.streams.lock();
        if ids.is_empty() {
            streams.has_notified = true;
            return Answer::empty(StatusCode::ACCEPTED);
        }
        streams.waiting.retain(|(_, stream)| !stream.is_closed());
        if streams.waiting.iter().any(|(id, _)| ids.contains(id)) {
            return Answer::refusal(StatusCode::BAD_REQUEST, "a request's id is in use");
        }
        let (sender, messages) = self.new_stream(ids.len());
        if !self.has_ended() {
            streams.waiting.extend(ids.into_iter().map(|id| (id, sender.clone())));
        }
        Answer::stream(messages)
    }

    /// The response to a GET. It takes the place of the one before.
    pub(super) fn listen(&self) -> Response<Answer> {
        let mut streams = self.streams.lock();
        let (sender, messages) = self.new_stream(0);
        for delivery in streams.unheard.drain(..) {
            // The new stream has room for them all.
            let _ = sender.try_send(delivery);
        }
        streams.listener = (!self.has_ended()).then_some(sender);
        Answer::stream(messages)
    }

    /// Passes on a line of the server's. A line that is no
    /// JSON-RPC, such as a log's or a keep-alive, is dropped.
    pub(super) async fn deliver(&self, line: &str) {
        for message in json::messages(line) {
            let envelope = Envelope::read(message);
            let is_answer = envelope.method.is_none();
            let delivery = Delivery { event: self.as_event(message), is_answer };
            let stream = {
                let mut streams = self.streams.lock();
                if is_answer { streams.take_waiting(&envelope) } else { streams.any_open() }
            };
            match stream {
                Some(stream) => self.send_to(stream, delivery).await,
                None if !is_answer && message.len() <= FREE_BYTES => self.keep_unheard(delivery),
                None => {}
            }
        }
    }

    /// If nobody reads the stream any more, nobody wants the message.
    async fn send_to(&self, stream: mpsc::Sender<Delivery>, delivery: Delivery) {
        let Err(TrySendError::Full(delivery)) = stream.try_send(delivery) else { return };
        if delivery.is_answer {
            tokio::spawn(async move { stream.send(delivery).await.is_ok() });
            return;
        }
        let stalled = self.streams.lock().stalled.as_ref().and_then(mpsc::WeakSender::upgrade);
        if stalled.is_none_or(|stalled| !stalled.same_channel(&stream))
            && stream.send_timeout(delivery, STALL_TIME).await.is_err()
        {
            self.streams.lock().stalled = Some(stream.downgrade());
        }
    }

    /// Ends every stream. One that waits for an answer fails, with this reason.
    pub(super) fn end(&self, why: impl ToString) {
        self.why_ended.get_or_init(|| why.to_string());
        self.ended.cancel();
        *self.streams.lock() = Streams::default();
    }

    pub(super) fn is_being_read(&self) -> bool {
        self.streams.lock().any_open().is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Waits for the end, and says why it came.
    #[cfg(feature = "broker")]
    pub(super) async fn closed(&self) -> String {
        self.ended.cancelled().await;
        self.why_ended.get().cloned().unwrap_or_default()
    }

    fn new_stream(&self, unanswered: usize) -> (mpsc::Sender<Delivery>, Messages) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        (sender, Messages { receiver, unanswered, why_ended: self.why_ended.clone() })
    }

    fn as_event(&self, message: &str) -> Result<Bytes, OverBudget> {
        let mut event = self.budget.buffer();
        event.push(b"event: message\ndata: ")?;
        // A line may hold a CR, which would end the event's.
        for piece in message.split('\r') {
            event.push(piece.as_bytes())?;
        }
        event.push(b"\n\n")?;
        Ok(event.freeze())
    }

    fn keep_unheard(&self, delivery: Delivery) {
        let unheard = &mut self.streams.lock().unheard;
        if unheard.len() == QUEUE {
            unheard.pop_front();
        }
        unheard.push_back(delivery);
    }
}

impl Streams {
    /// The stream of the request that this answers. An error without an id can only be told to
    /// belong to a request that waits alone.
    fn take_waiting(&mut self, answer: &Envelope<'_>) -> Option<mpsc::Sender<Delivery>> {
        let is_error = answer.error.is_some_and(|error| json::member(error, "code").is_some());
        let index = match answer.id {
            Some(id) => {
                let id = id_key(id)?;
                self.waiting.iter().position(|(own, _)| *own == id)?
            }
            None if is_error && !self.has_notified && self.waiting.len() == 1 => 0,
            None => return None,
        };
        self.has_notified = false;
        Some(self.waiting.remove(index).1)
    }

    fn any_open(&self) -> Option<mpsc::Sender<Delivery>> {
        let mut all = self.waiting.iter().map(|(_, stream)| stream).chain(&self.listener);
        all.find(|stream| !stream.is_closed()).cloned()
    }
}

/// An id in one spelling, since a server may write it back with other escapes.
fn id_key(id: &str) -> Option<String> {
    if id.len() > ID_BYTES {
        return None;
    }
    Some(serde_json::from_str::<Value>(id).map_or_else(|_| id.to_owned(), |id| id.to_string()))
}

impl Messages {
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let next = match ready!(self.receiver.poll_recv(cx)) {
            Some(Delivery { event, is_answer }) => {
                self.unanswered = self.unanswered.saturating_sub(is_answer.into());
                Some(event.map_err(io::Error::from))
            }
            None if std::mem::take(&mut self.unanswered) > 0 => {
                Some(Err(io::Error::other(self.why_ended.get().cloned().unwrap_or_default())))
            }
            None => None,
        };
        Poll::Ready(next)
    }
}
