//! The first request of a session, which settles the revision and what the server offers.

use std::sync::Arc;

use http::HeaderValue;
use rmcp::model::{ClientCapabilities, Implementation, ProtocolVersion};

use super::{Message, RequestError, Session, stateless};
use crate::upstream::json;

pub(super) const INITIALIZE: &str = "initialize";

/// The two families of revisions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::broker) enum Lifecycle {
    /// Up to 2025-11-25: `initialize` opens a session.
    Handshake,
    /// From 2026-07-28: each request stands alone.
    Stateless,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Capabilities {
    pub has_tools: bool,
    pub announces_changes: bool,
    /// Whether a client may ask that a call be run as a task.
    pub takes_tasks: bool,
}

pub(super) fn client_info() -> Implementation {
    Implementation::new("astrabox", env!("CARGO_PKG_VERSION"))
}

impl Session {
    pub(in crate::broker) fn has_tools(&self) -> bool {
        self.capabilities().has_tools
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        self.capabilities.get().copied().unwrap_or_default()
    }

    pub(super) async fn shake_hands(self: &Arc<Self>) -> Result<(), RequestError> {
        let result = match self.lifecycle {
            Lifecycle::Handshake => self.initialize().await?,
            Lifecycle::Stateless => self.discover().await?,
        };
        let offered = |path: &[&str]| json::at(json::member(&result, "capabilities")?, path);
        self.capabilities.get_or_init(|| Capabilities {
            has_tools: offered(&["tools"]).is_some(),
            announces_changes: offered(&["tools", "listChanged"]) == Some("true"),
            takes_tasks: offered(&["tasks", "requests", "tools", "call"]).is_some(),
        });
        Ok(())
    }

    async fn initialize(self: &Arc<Self>) -> Result<String, RequestError> {
        let message = Message::new(INITIALIZE)
            .with("protocolVersion", &ProtocolVersion::LATEST_WITH_INITIALIZE)
            .with("capabilities", &ClientCapabilities::default())
            .with("clientInfo", &client_info());
        let result = self.request(&message).await?;
        // Tools work alike in all of these revisions, so whichever the server names will do.
        let version = json::member(&result, "protocolVersion").and_then(json::text);
        let version =
            version.and_then(|version| HeaderValue::try_from(&*version).ok()).ok_or_else(|| {
                RequestError::Unusable(
                    "its answer to `initialize` names no protocol version".to_owned(),
                )
            })?;
        self.version.get_or_init(|| version);
        self.notify(&Message::new("notifications/initialized")).await?;
        Ok(result)
    }

    async fn discover(self: &Arc<Self>) -> Result<String, RequestError> {
        self.version.get_or_init(|| HeaderValue::from_static(stateless::VERSION.as_str()));
        let result = self.request(&Message::new("server/discover")).await?;
        let versions = json::member(&result, "supportedVersions").unwrap_or_default();
        if !json::elements(versions)
            .filter_map(json::text)
            .any(|version| version == stateless::VERSION.as_str())
        {
            let why = format!("it doesn't speak the protocol's version {}", stateless::VERSION);
            return Err(RequestError::Unusable(why));
        }
        Ok(result)
    }
}
