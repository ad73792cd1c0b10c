//! A server of revision 2024-11-05: a session is one stream of events, whose first says where to
//! post. It is served as Streamable HTTP, with a session id of our own for each such stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use astrabox_egress::internal::read_body;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::channel::Channel;
use super::events::EventStream;
use super::json::{self, Envelope};
use super::{
    Answer, HttpServer, LAST_EVENT_ID, MessageLimit, SESSION_ID, UpstreamError, is_event_stream,
    own_headers,
};

/// Sessions with one server. Programs seldom end theirs, so a further one takes the place of the
/// longest unused, first among those to which no stream is open.
const SESSIONS: usize = 16;
/// Bytes in the link to post to, and in the server's answer to a post.
const SMALL_TEXT: usize = 16 << 10;

pub(crate) struct SseServer {
    pub http: HttpServer,
    limit: MessageLimit,
    sessions: Arc<Mutex<HashMap<HeaderValue, Arc<Session>>>>,
}

/// Dropping it closes the server's stream.
struct Session {
    /// Where to post, as a link from the server's URL.
    endpoint: String,
    channel: Arc<Channel>,
    reader: AbortHandle,
    last_used: Mutex<Instant>,
}

impl SseServer {
    pub(crate) fn new(http: HttpServer, limit: MessageLimit) -> Self {
        Self { http, limit, sessions: Arc::default() }
    }

    pub(super) async fn send(
        &self,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Answer>, UpstreamError> {
        headers.remove(LAST_EVENT_ID);
        let Some(id) = headers.remove(SESSION_ID) else {
            return self.initialize(headers, body).await;
        };
        let Some(session) = self.session(&id) else {
            return Ok(Answer::refusal(StatusCode::NOT_FOUND, "the session has ended"));
        };
        *session.last_used.lock() = Instant::now();
        match method {
            Method::GET => Ok(session.channel.listen()),
            Method::DELETE => {
                self.sessions.lock().remove(&id);
                Ok(Answer::empty(StatusCode::OK))
            }
            _ => self.post(&session, headers, body).await,
        }
    }

    #[cfg(feature = "broker")]
    pub(super) fn channel(&self, id: &HeaderValue) -> Option<Arc<Channel>> {
        Some(self.session(id)?.channel.clone())
    }

    fn session(&self, id: &HeaderValue) -> Option<Arc<Session>> {
        self.sessions.lock().get(id).filter(|session| !session.channel.has_ended()).cloned()
    }

    /// Answers a request that has no session. A client of the stateless revision takes the refusal
    /// as its cue to send `initialize`.
    async fn initialize(
        &self,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Answer>, UpstreamError> {
        if !json::messages(&String::from_utf8_lossy(&body))
            .any(|it| Envelope::read(it).is("initialize"))
        {
            let why = "the server needs a session, which `initialize` opens";
            return Ok(Answer::refusal(StatusCode::BAD_REQUEST, why));
        }
        let session = self.open().await?;
        let mut response = self.post(&session, headers, body).await?;
        if response.status().is_success() {
            let id = new_session_id()?;
            response.headers_mut().insert(SESSION_ID, id.clone());
            self.keep(id, session);
        }
        Ok(response)
    }

    async fn open(&self) -> Result<Session, UpstreamError> {
        let response =
            self.http.send(Method::GET, None, own_headers(&Method::GET), Bytes::new()).await?;
        let status = response.status();
        if !status.is_success() || !is_event_stream(response.headers()) {
            return Err(UpstreamError::not_mcp(status));
        }
        let mut events = EventStream::new(response.into_body(), self.limit.clone());
        let endpoint = loop {
            match events.next().await.map_err(UpstreamError::unreachable)? {
                Some(event) if event.name != "endpoint" => {}
                Some(event) if event.data.len() <= SMALL_TEXT => {
                    break event.data.trim().to_owned();
                }
                _ => return Err(UpstreamError::not_mcp(status)),
            }
        };
        let channel = Arc::new(Channel::new(self.limit.budget.clone()));
        let reader = tokio::spawn(read_messages(events, channel.clone())).abort_handle();
        Ok(Session { endpoint, channel, reader, last_used: Mutex::new(Instant::now()) })
    }

    async fn post(
        &self,
        session: &Session,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Answer>, UpstreamError> {
        let answers = session.channel.expect_answers(&body);
        if !answers.status().is_success() {
            return Ok(answers);
        }
        let posted = self.http.send(Method::POST, Some(&session.endpoint), headers, body).await?;
        if !posted.status().is_success() {
            return Ok(posted);
        }
        // It only says "Accepted", but the connection can't be used again until that is read.
        let _ = read_body(posted.into_body(), SMALL_TEXT).await;
        Ok(answers)
    }

    fn keep(&self, id: HeaderValue, session: Session) {
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, session| !session.channel.has_ended());
        if sessions.len() >= SESSIONS
            && let Some((unused, _)) = sessions
                .iter()
                .min_by_key(|(_, it)| (it.channel.is_being_read(), *it.last_used.lock()))
        {
            let unused = unused.clone();
            sessions.remove(&unused);
        }
        sessions.insert(id, Arc::new(session));
    }
}

#[cfg(feature = "gateway")]
impl SseServer {
    /// Goes on with the sessions of another, which has the same definition.
    pub(crate) fn share_sessions_of(&mut self, other: &Self) {
        self.sessions = other.sessions.clone();
    }

    pub(crate) fn end_sessions(&self) {
        self.sessions.lock().clear();
    }

    /// Opens a session, and closes it again.
    pub(crate) async fn probe(&self) -> Result<(), UpstreamError> {
        self.open().await.map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.reader.abort();
        self.channel.end("the session was ended");
    }
}

async fn read_messages(mut events: EventStream, channel: Arc<Channel>) {
    loop {
        match events.next().await {
            Ok(Some(event)) => channel.deliver(&event.data).await,
            Ok(None) => return channel.end("it closed the connection"),
            Err(error) => return channel.end(error),
        }
    }
}

fn new_session_id() -> Result<HeaderValue, UpstreamError> {
    let mut bytes = [0; 18];
    getrandom::fill(&mut bytes).map_err(UpstreamError::unreachable)?;
    URL_SAFE_NO_PAD.encode(bytes).try_into().map_err(UpstreamError::unreachable)
}
