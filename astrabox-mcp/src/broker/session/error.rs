//! Why a request has no result, and what that says of the session.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::RETRY_AFTER;
use http::response::Parts;
use rmcp::model::ErrorCode;
use tokio::time::timeout;

use super::{Message, Session};
use crate::broker::Health;
use crate::upstream::UpstreamError;
use crate::upstream::json::{self, Envelope};

/// The errors that only a server of the stateless revision gives.
const STATELESS_ERRORS: [ErrorCode; 3] = [
    ErrorCode::HEADER_MISMATCH,
    ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
    ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
];
/// How long a server whose request has failed gets to show that it is still there.
const PING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(in crate::broker) enum RequestError {
    #[error("{0}")]
    Refused(Refusal),
    /// Something came that is not what was asked for, or can't be read.
    #[error("{0}")]
    Unusable(String),
    /// The answer ended early. The server may have done the work.
    #[error("{0}")]
    Broken(String),
    /// The server has sent more requests of its own than a server may.
    #[error("{0}")]
    Flood(String),
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
}

/// An error of JSON-RPC, of HTTP, or of both.
#[derive(Debug)]
pub(in crate::broker) struct Refusal {
    status: StatusCode,
    code: Option<ErrorCode>,
    message: Option<String>,
    retry_after_seconds: Option<u32>,
    /// Whether it is an error with the request's id, which shows that the request was read.
    has_id: bool,
}

#[derive(PartialEq, Eq)]
enum Ping {
    Answered,
    /// It was refused as a request in an unknown session is.
    Forgotten,
    Unanswered,
}

impl Refusal {
    /// A JSON-RPC `error` that came as the answer to a request.
    pub(super) fn of_error(error: &str) -> Self {
        let message = json::member(error, "message").unwrap_or(error);
        Self {
            status: StatusCode::OK,
            code: json::member(error, "code").and_then(|code| code.parse().ok()).map(ErrorCode),
            message: Some(json::text(message).unwrap_or(message.into()).into_owned()),
            retry_after_seconds: None,
            has_id: true,
        }
    }

    /// A response that has no result, whatever its body is.
    pub(super) fn of_response(head: &Parts, body: &str) -> Self {
        let envelope = json::messages(body).next().map(Envelope::read).unwrap_or_default();
        let error = envelope.error.map(Self::of_error);
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Self {
            status: head.status,
            code: error.as_ref().and_then(|error| error.code),
            has_id: error.is_some() && envelope.id.is_some(),
            // What stands before a server, such as a firewall, has a `message` of its own.
            message: error
                .and_then(|error| error.message)
                .or_else(|| Some(json::text(json::member(body, "message")?)?.into_owned())),
            retry_after_seconds: retry_after.and_then(|seconds| seconds.parse().ok()),
        }
    }

    /// Whether an MCP server has read the request, and declined it.
    pub(in crate::broker) fn is_of_protocol(&self) -> bool {
        self.code.is_some() && !self.is_temporary()
    }

    /// Whether the server is overloaded or failing, so that the same request may work later.
    pub(in crate::broker) fn is_temporary(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || (self.status.is_server_error() && !self.has_id)
    }

    /// Whether the specification sends a client that gets this for `initialize` on to SSE.
    pub(in crate::broker) fn suggests_sse(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 404 | 405)
            && self.code.is_none_or(|code| !STATELESS_ERRORS.contains(&code))
    }

    /// Whether servers say this of a session that they don't know. The specification asks for a
    /// 404; many send a 400, and some a 200 with an error that has no id.
    fn suggests_lost_session(&self) -> bool {
        let is_anonymous_error = self.status.is_success() && self.code.is_some() && !self.has_id;
        (matches!(self.status.as_u16(), 400 | 404) || is_anonymous_error)
            && self.code != Some(ErrorCode::METHOD_NOT_FOUND)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.status;
        match &self.message {
            Some(message) if status.is_success() => f.write_str(message)?,
            Some(message) => write!(f, "the server answers {status}: {message}")?,
            None if self.is_temporary() => write!(f, "the server answers {status}")?,
            None => write!(f, "{}", UpstreamError::not_mcp(status))?,
        }
        match self.retry_after_seconds {
            Some(seconds) => write!(f, "; it asks to wait {seconds} s"),
            None => Ok(()),
        }
    }
}

impl From<io::Error> for RequestError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::FileTooLarge => Self::Unusable(error.to_string()),
            _ => Self::Broken(error.to_string()),
        }
    }
}

impl From<&RequestError> for Health {
    fn from(error: &RequestError) -> Self {
        match error {
            RequestError::Upstream(UpstreamError::NeedsSignIn | UpstreamError::ScopeNeeded(_)) => {
                Self::NeedsSignIn
            }
            RequestError::Upstream(UpstreamError::CredentialRejected) => Self::CredentialRejected,
            other => Self::failed(other),
        }
    }
}

impl Session {
    /// Retires the session if a request's failure is the session's too. Where that can't be told
    /// from the failure, a ping decides.
    ///
    /// Returns whether the server has forgotten the session. Then it did nothing for the request,
    /// and a new session is on its way.
    pub(in crate::broker) async fn examine(self: &Arc<Self>, error: &RequestError) -> bool {
        match error {
            RequestError::Refused(refusal) => {
                let is_forgotten =
                    self.may_be_forgotten(refusal) && self.ping().await == Ping::Forgotten;
                if is_forgotten {
                    self.retire(Health::Connecting);
                }
                return is_forgotten;
            }
            RequestError::Unusable(_) | RequestError::Upstream(UpstreamError::ScopeNeeded(_)) => {}
            RequestError::Broken(_) | RequestError::Upstream(UpstreamError::Unreachable(_)) => {
                if self.ping().await != Ping::Answered {
                    self.retire(error.into());
                }
            }
            RequestError::Flood(_) | RequestError::Upstream(_) => self.retire(error.into()),
        }
        false
    }

    fn may_be_forgotten(&self, refusal: &Refusal) -> bool {
        self.id.get().is_some() && refusal.suggests_lost_session()
    }

    async fn ping(self: &Arc<Self>) -> Ping {
        match timeout(PING_TIME, self.request(&Message::new("ping"))).await {
            Ok(Err(RequestError::Refused(refusal))) if self.may_be_forgotten(&refusal) => {
                Ping::Forgotten
            }
            Ok(Ok(_) | Err(RequestError::Refused(_))) => Ping::Answered,
            _ => Ping::Unanswered,
        }
    }
}
