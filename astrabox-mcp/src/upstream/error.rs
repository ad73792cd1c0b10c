//! Why a server gave no answer that may be passed on.

use std::error::Error;
use std::fmt::Display;

use astrabox_egress::HttpError;
use astrabox_egress::inject::InjectError;
use http::StatusCode;

use crate::oauth::OAuthError;

/// It holds no credential.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("the server needs a sign-in")]
    NeedsSignIn,
    #[error("the server needs more permissions")]
    ScopeNeeded(Vec<String>),
    /// A credential that no sign-in would replace.
    #[error("the server rejected its credential")]
    CredentialRejected,
    /// A secret is gone, or the vault, the token store or a refresh has failed.
    #[error("{0}")]
    CredentialUnavailable(String),
    /// A secret's rule doesn't cover this request.
    #[error("{0}")]
    NotAllowed(String),
    #[error("{0}")]
    Unreachable(String),
}

impl UpstreamError {
    pub(crate) fn unreachable(why: impl Display) -> Self {
        Self::Unreachable(why.to_string())
    }

    pub(crate) fn not_mcp(status: StatusCode) -> Self {
        Self::Unreachable(format!("the server answers {status}, and not as an MCP server"))
    }
}

impl From<HttpError> for UpstreamError {
    fn from(error: HttpError) -> Self {
        Self::unreachable(error)
    }
}

impl From<InjectError> for UpstreamError {
    fn from(error: InjectError) -> Self {
        // Only the log may have the cause, which can name the vault's file and quote from it.
        if let InjectError::Vault(name, failure) = &error {
            let cause = failure.source().and_then(Error::source).map(ToString::to_string);
            tracing::warn!(secret = name.as_str(), %failure, cause, "the vault failed");
        }
        Self::CredentialUnavailable(error.to_string())
    }
}

impl From<OAuthError> for UpstreamError {
    fn from(error: OAuthError) -> Self {
        match error {
            OAuthError::NeedsSignIn => Self::NeedsSignIn,
            other => Self::CredentialUnavailable(other.to_string()),
        }
    }
}
