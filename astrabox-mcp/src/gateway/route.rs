//! The way to one attached server, and how its last request went.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use astrabox_core::agent::{McpServer, Transport};
use astrabox_core::diagnostic::{Code, Diagnostic};
use astrabox_core::internal::Recorder;
use astrabox_egress::Policy;
use astrabox_egress::internal::Client;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::State;
use super::filter::Filter;
use super::sandbox::Shared;
use super::stop::Cancellations;
use crate::Credential;
use crate::upstream::{
    Answer, HttpServer, SentCredentials, SseServer, Upstream, UpstreamError, own_headers,
};

const PING: &str = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;
const PING_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Route {
    pub server: McpServer,
    pub upstream: Upstream,
    pub filter: Option<Arc<Filter>>,
    /// Room for one stream of notifications, which doesn't count as a call.
    pub notification_stream: Arc<Semaphore>,
    pub sent: SentCredentials,
    pub recorder: Recorder,
    pub cancellations: Cancellations,
    pub last_used: Mutex<Option<SystemTime>>,
    state: Mutex<State>,
}

impl Route {
    /// `previous` is the route that has had this server's name until now.
    pub(super) async fn new(
        server: &McpServer,
        sandbox: &Shared,
        policy: &Policy,
        previous: Option<&Self>,
    ) -> Result<Self, Diagnostic> {
        let Some(remote) = server.transport.remote() else {
            let message = "the gateway never starts a command, which would run outside the sandbox";
            let help = "give it to the program";
            let at = &server.origin.pointer;
            return Err(Diagnostic::error(Code::InvalidRequest, at, message, help));
        };
        // A host still knows what it was sent under its last definition. Another was never sent it.
        let at_same_origin =
            previous.filter(|previous| previous.server.remote_origin() == server.remote_origin());
        let sent = at_same_origin.map(|previous| previous.sent.clone()).unwrap_or_default();
        let client = Client::new(sandbox.gateway.dialer.clone(), policy.for_server(server));
        let vault = sandbox.gateway.vault.clone();
        let http = HttpServer::new(server, remote.clone(), client, vault, sent.clone()).await?;
        let upstream = if matches!(server.transport, Transport::Sse(_)) {
            let mut sse = SseServer::new(http, sandbox.quota.answers.clone());
            if let Some(Self { upstream: Upstream::Sse(old), server: same, .. }) = previous
                && same == server
            {
                sse.share_sessions_of(old);
            }
            Upstream::Sse(sse)
        } else {
            Upstream::Http(http)
        };
        Ok(Self {
            server: server.clone(),
            upstream,
            filter: Filter::new(&server.tools).map(Arc::new),
            notification_stream: Arc::new(Semaphore::new(1)),
            sent,
            recorder: Recorder::new(
                &sandbox.gateway.audit,
                server.origin.caller(),
                Some(&sandbox.id),
            ),
            cancellations: Cancellations::default(),
            last_used: Mutex::new(None),
            state: Mutex::new(State::Ready),
        })
    }

    pub(super) async fn use_credential(&self, credential: Credential) -> Result<(), Diagnostic> {
        let mut state = State::Ready;
        if let Credential::Connection(connection) = &credential
            && self.server.platform.oauth.is_some()
        {
            state = match connection.is_signed_in().await {
                Ok(true) => State::Ready,
                Ok(false) => State::NeedsSignIn,
                Err(error) => UpstreamError::from(error).into(),
            };
        }
        if let Some(remote) = self.upstream.remote() {
            remote.set_credential(credential, &self.server.origin.pointer)?;
        }
        *self.state.lock() = state;
        Ok(())
    }

    pub(super) fn state(&self) -> State {
        self.state.lock().clone()
    }

    /// The person whose connection it uses, unless they are known not to be signed in.
    pub(super) fn signed_in_as(&self) -> Option<String> {
        match self.upstream.remote()?.credential() {
            Credential::Connection(connection) if self.state() != State::NeedsSignIn => {
                Some(connection.person().to_owned())
            }
            _ => None,
        }
    }

    /// Closes the streams that the gateway keeps open to an SSE server.
    pub(super) fn end_sessions(&self) {
        if let Upstream::Sse(server) = &self.upstream {
            server.end_sessions();
        }
    }

    /// Records how a request of the sandbox's went. A refusal says nothing of the server's state.
    pub(super) fn record_call(&self, outcome: &Result<Response<Answer>, UpstreamError>) {
        match outcome {
            Ok(response) if response.status().is_client_error() => {}
            Ok(response) if response.status().is_server_error() && !is_json(response) => {
                self.record::<()>(&Err(UpstreamError::not_mcp(response.status())));
            }
            outcome => self.record(outcome),
        }
        *self.last_used.lock() = Some(SystemTime::now());
    }

    /// Pings the server, and records how that went.
    pub(super) async fn check(&self) {
        let silent = |_| Err(UpstreamError::unreachable("the server doesn't answer"));
        self.record(&tokio::time::timeout(PING_TIMEOUT, self.ping()).await.unwrap_or_else(silent));
    }

    fn record<T>(&self, outcome: &Result<T, UpstreamError>) {
        *self.state.lock() = match outcome {
            Ok(_) => State::Ready,
            Err(error) => error.clone().into(),
        };
    }

    /// Any answer short of a server's error counts, since one with sessions refuses a ping that has
    /// none.
    async fn ping(&self) -> Result<(), UpstreamError> {
        if let Upstream::Sse(server) = &self.upstream {
            return server.probe().await;
        }
        let headers = own_headers(&Method::POST);
        let response = self.upstream.send(Method::POST, headers, PING.into()).await?;

        let status = response.status().as_u16();
        let is_from_mcp_server = match status {
            403 | 500.. => false,
            404 | 405 => is_json(&response),
            _ => true,
        };
        if !is_from_mcp_server {
            return Err(UpstreamError::unreachable(format!("the server answers {status}")));
        }
        Ok(())
    }
}

fn is_json(response: &Response<Answer>) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    content_type.is_some_and(|kind| kind.starts_with(b"application/json"))
}
