//! Calling one of a server's tools.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::list::{ListedTool, Listing};
use super::{State, Supervisor, milliseconds_or};
use crate::broker::session::{FailedCall, RequestError, Session};
use crate::broker::tool::shorten;
use crate::broker::{CallError, Health, Json};

/// For a server without `timeoutMs`.
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(60);

impl Supervisor {
    /// The server's own name for the tool that a model knows by this name.
    pub(in crate::broker) async fn tool_named(
        &self,
        name: &str,
    ) -> Result<Option<String>, CallError> {
        let naming = self.settings.naming;
        let server = self.config.server.name.as_str();
        if !naming.fits(server, name) {
            return Ok(None);
        }
        let (_, listing) = self.connected().await?;
        let usable =
            listing.tools.iter().find(|(_, listed)| listed.tool.name == name).map(|(tool, _)| tool);
        let unusable = || listing.unusable.keys().find(|tool| naming.name(server, tool) == name);
        match (usable.or_else(unusable), &listing.cut_short) {
            (None, Some(why)) => Err(CallError::Unavailable(format!(
                "`{name}` is not in the part of the list that came: {why}"
            ))),
            (found, _) => Ok(found.cloned()),
        }
    }

    pub(in crate::broker) async fn call(
        &self,
        tool: &str,
        arguments: Json,
    ) -> Result<Json, CallError> {
        let arguments = match arguments.as_str() {
            "null" => json!({}).into(),
            object if object.starts_with('{') => arguments,
            _ => return Err(CallError::Refused("a tool's arguments are an object".to_owned())),
        };
        let time = milliseconds_or(self.config.server.timeout_ms, DEFAULT_CALL_TIMEOUT);
        let mut is_second_session = false;
        let result = loop {
            let (session, listing) = self.connected().await?;
            let rules = &self.find(&listing, tool)?.rules;
            let outcome = timeout(time, session.call_tool(tool, &arguments, rules)).await;
            let FailedCall { error, has_begun } = match outcome.map_err(|_| CallError::TimedOut)? {
                Ok(result) => break result,
                Err(failed) => failed,
            };
            let was_forgotten = session.examine(&error).await;
            if !was_forgotten || has_begun || is_second_session {
                return Err(self.call_error(&error));
            }
            is_second_session = true;
        };
        match self.config.options.max_output_chars {
            Some(limit) => shorten(result, limit),
            None => Ok(result),
        }
    }

    fn find<'a>(&self, listing: &'a Listing, tool: &str) -> Result<&'a ListedTool, CallError> {
        let server = &self.config.server;
        let name = || self.settings.naming.name(server.name.as_str(), tool);
        if server.tools.allows(tool) {
            if let Some(listed) = listing.tools.get(tool) {
                return Ok(listed);
            }
            if let Some(reason) = listing.unusable.get(tool) {
                return Err(CallError::Unavailable(format!("`{}` is left out: {reason}", name())));
            }
        }
        Err(CallError::UnknownTool(name()))
    }

    /// The session and the tools, after connecting again if the server had failed.
    async fn connected(&self) -> Result<(Arc<Session>, Arc<Listing>), CallError> {
        // A session that has just been retired is still in the state for a moment.
        self.wait_until(|state| state.session.as_ref().is_none_or(|session| !session.is_retired()))
            .await;
        self.state.send_if_modified(|state| {
            let has_failed =
                !matches!(state.health, Health::Connecting | Health::Connected | Health::Disabled);
            if has_failed {
                state.health = Health::Connecting;
            }
            has_failed
        });
        self.settled().await;
        let State { health, session, listing, .. } = self.state.borrow().clone();
        match session {
            Some(session) => Ok((session, listing)),
            None => Err(self.unavailable(health)),
        }
    }

    fn call_error(&self, error: &RequestError) -> CallError {
        let why = || self.quote(&error.to_string());
        match error {
            RequestError::Refused(refusal) if refusal.is_of_protocol() => CallError::Refused(why()),
            RequestError::Refused(_) => CallError::Unavailable(why()),
            RequestError::Unusable(_) => CallError::UnusableResult(why()),
            RequestError::Broken(_) | RequestError::Flood(_) | RequestError::Upstream(_) => {
                self.unavailable(error.into())
            }
        }
    }

    fn unavailable(&self, health: Health) -> CallError {
        let why = match health {
            Health::NeedsSignIn => return CallError::NeedsSignIn,
            Health::CredentialRejected => return CallError::CredentialRejected,
            Health::Failed(why) => self.quote(&why),
            Health::Disabled => "it is disabled".to_owned(),
            Health::Connecting | Health::Connected => "it is starting again".to_owned(),
        };
        let name = &self.config.server.name;
        CallError::Unavailable(format!("the server `{name}` is not available: {why}"))
    }
}
