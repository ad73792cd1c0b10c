//! What the gateway says of a server.

use std::time::SystemTime;

use serde::Serialize;

use crate::upstream::UpstreamError;

/// A server as a panel shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The server's name.
    pub name: String,
    /// The server's state, as of its last request or check.
    #[serde(flatten)]
    pub state: State,
    /// The person whose connection the server uses.
    pub signed_in_as: Option<String>,
    /// When the sandbox last called the server.
    pub last_used: Option<SystemTime>,
}

/// Whether calls to a server work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "state", content = "detail")]
#[non_exhaustive]
pub enum State {
    /// Calls work, as far as is known.
    Ready,
    /// The server is switched off.
    Disabled,
    /// The sandbox is paused.
    Paused,
    /// The server was cleared, and its credential is gone from the gateway.
    Cleared,
    /// The server wants a sign-in.
    NeedsSignIn,
    /// The server rejected a token or a secret that it is configured with.
    CredentialRejected,
    /// The credential can't be had or sent, for this reason: its secret is deleted, say, or the
    /// token store fails.
    CredentialUnavailable(String),
    /// The server wants these scopes too.
    ScopeNeeded(Vec<String>),
    /// The server can't be reached, for this reason.
    Unreachable(String),
}

impl From<UpstreamError> for State {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::NeedsSignIn => Self::NeedsSignIn,
            UpstreamError::ScopeNeeded(scopes) => Self::ScopeNeeded(scopes),
            UpstreamError::CredentialRejected => Self::CredentialRejected,
            UpstreamError::CredentialUnavailable(why) | UpstreamError::NotAllowed(why) => {
                Self::CredentialUnavailable(why)
            }
            UpstreamError::Unreachable(why) => Self::Unreachable(why),
        }
    }
}
