//! What the broker says of a server, and of a call that has no result.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Whether a server's tools can be called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "health", content = "detail")]
#[non_exhaustive]
pub enum Health {
    /// The server is starting.
    Connecting,
    /// The server's tools can be called.
    Connected,
    /// The server is switched off.
    Disabled,
    /// The server wants a sign-in, or more permissions.
    NeedsSignIn,
    /// The server rejected a token or a secret that it is configured with.
    CredentialRejected,
    /// The server didn't start, or has ended, for this reason.
    Failed(String),
}

/// A server as a picker shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerStatus {
    /// The server's name.
    pub name: String,
    /// Whether the server's tools can be called.
    #[serde(flatten)]
    pub health: Health,
    /// Each tool that the server last listed, and whether its filter allows it.
    pub tools: BTreeMap<String, bool>,
    /// What the server listed, or should have, and can't be offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

/// A tool, or a part of a server's list, that can't be used. The other tools work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// The tool's name at its server, if that is known.
    pub tool: Option<String>,
    /// Why it is left out.
    pub reason: String,
}

/// Why a call has no result. A tool's own failure is a result, with `isError`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case", tag = "kind", content = "message")]
#[non_exhaustive]
pub enum CallError {
    /// No such server or tool is configured and allowed.
    #[error("there is no tool `{0}`")]
    UnknownTool(String),
    /// The request is malformed, or the server refused it.
    #[error("{0}")]
    Refused(String),
    /// The server wants a sign-in, or more permissions.
    #[error("the server needs a sign-in")]
    NeedsSignIn,
    /// The server rejected a token or a secret that it is configured with.
    #[error("the server rejected its credential")]
    CredentialRejected,
    /// The server answered, with something that can't be passed on. It may have done the work.
    #[error("{0}")]
    UnusableResult(String),
    /// The server can't be reached, is overloaded, or ended during the call.
    #[error("{0}")]
    Unavailable(String),
    /// The server's `timeoutMs` has passed.
    #[error("the call timed out")]
    TimedOut,
    /// The caller cancelled the call.
    #[error("the call was cancelled")]
    Cancelled,
}

impl Health {
    pub(super) fn failed(why: impl ToString) -> Self {
        Self::Failed(why.to_string())
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tool {
            Some(tool) => write!(f, "the tool `{tool}` is left out: {}", self.reason),
            None => write!(f, "a part of the list of tools is left out: {}", self.reason),
        }
    }
}
