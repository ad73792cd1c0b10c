//! The broker's connection to one server. A task of its own makes it, watches it, and makes it again.

mod open;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, ProtocolVersion, ServerResult,
    SubscriptionFilter,
};
use rmcp::service::{NotificationContext, Peer, PeerRequestOptions, RunningService};
use rmcp::{ClientHandler, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::child::Child;
use super::flood::Flood;
use super::flood::ValueCount;
use super::http::Http;
use super::{BrokerServer, CallError, Health, ServerStatus, Settings, Tool};
use crate::upstream::{SentCredentials, UpstreamError};

/// Tools of one server, and pages of its list.
const TOOLS: usize = 10_000;
/// Bytes of JSON in all the pages of one server's list.
const LIST_BYTES: usize = 16 << 20;
/// Values in those pages.
const LIST_VALUES: usize = 1_000_000;

pub(super) struct Link {
    config: BrokerServer,
    settings: Arc<Settings>,
    state: watch::Sender<State>,
    sent: SentCredentials,
}

#[derive(Clone)]
struct State {
    health: Health,
    session: Option<Session>,
    /// Every tool that it last listed, allowed or not.
    tools: Arc<Vec<Tool>>,
    revision: u64,
}

#[derive(Clone)]
struct Session {
    peer: Peer<RoleClient>,
    http: Option<Http>,
    flood: Flood,
    /// Cancelled when it ends, and to end it.
    ended: CancellationToken,
}

/// Hears that the server's tools have changed.
#[derive(Clone, Default)]
struct Listener(Arc<Notify>);

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}

type Running = (RunningService<RoleClient, Listener>, Option<Child>, Option<Http>);

impl From<UpstreamError> for Health {
    fn from(error: UpstreamError) -> Self {
        if let UpstreamError::Unreachable(why) = error {
            Self::Failed(why)
        } else {
            Self::NeedsSignIn
        }
    }
}

impl Link {
    pub(super) fn start(
        config: BrokerServer,
        settings: Arc<Settings>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let health =
            if config.server.platform.disabled { Health::Disabled } else { Health::Connecting };
        let state =
            watch::Sender::new(State { health, session: None, tools: Arc::default(), revision: 0 });
        let link = Arc::new(Self { config, settings, state, sent: SentCredentials::default() });
        tokio::spawn(stop.run_until_cancelled_owned(link.clone().run()));
        link
    }

    /// Connects whenever the health is set to `Connecting`.
    async fn run(self: Arc<Self>) {
        while self
            .state
            .subscribe()
            .wait_for(|state| state.health == Health::Connecting)
            .await
            .is_ok()
        {
            let flood = Flood::default();
            let Err(health) = self.serve(&flood).await;
            let health = match (flood.reason(), health) {
                (Some(reason), _) => Health::Failed(reason.to_owned()),
                (None, Health::Failed(why)) => Health::Failed(self.quote(&why)),
                (None, other) => other,
            };
            self.state.send_modify(|state| (state.health, state.session) = (health, None));
        }
    }

    /// Something that the server said, or that repeats it, as it may be shown.
    fn quote(&self, message: &str) -> String {
        self.sent.scrubber().quote(message)
    }

    async fn serve(&self, flood: &Flood) -> Result<std::convert::Infallible, Health> {
        let patience =
            Duration::from_millis(self.config.server.connect_timeout_ms.unwrap_or(30_000).into());
        let late = || Health::Failed(format!("it didn't answer within {patience:?}"));
        let listener = Listener::default();
        let connect = async {
            let (service, child, http) = self.connect(&listener, flood).await?;
            let ended = http.as_ref().map(|http| http.lost.clone()).unwrap_or_default();
            let session =
                Session { peer: service.peer().clone(), http, flood: flood.clone(), ended };
            self.list(&session).await?;
            Ok::<_, Health>((service, child, session))
        };
        let (service, mut child, session) =
            tokio::time::timeout(patience, connect).await.map_err(|_| late())??;
        let _end = session.ended.clone().drop_guard();
        self.state.send_modify(|state| {
            (state.health, state.session) = (Health::Connected, Some(session.clone()))
        });

        let follow = async {
            loop {
                listener.0.notified().await;
                tokio::time::timeout(patience, self.list(&session)).await.map_err(|_| late())??;
                // A server that announces changes without end gets ten lists a second.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let exit = async {
            match &mut child {
                Some(child) => child.process.wait().await.map_or_else(
                    |error| error.to_string(),
                    |status| format!("it ended with {status}"),
                ),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            why = exit => Err(Health::Failed(why)),
            _ = service.waiting() => Err(Health::Failed("it closed the connection".to_owned())),
            () = session.ended.cancelled() => Err(session.health("the connection broke")),
            never = subscribe(&session.peer, &listener) => never,
            failed = follow => failed,
        }
    }

    async fn list(&self, session: &Session) -> Result<(), Health> {
        let BrokerServer { server, options, .. } = &self.config;
        let (mut tools, mut cursor) = (std::collections::BTreeMap::new(), None);
        let mut bytes = 0;
        let mut count = ValueCount::default();
        let has_tools =
            session.peer.peer_info().is_none_or(|info| info.capabilities.tools.is_some());
        for page in (0..).take_while(|_| has_tools) {
            // Past rmcp's cache of lists, which a server's notice of a change may not have reached yet.
            let request = serde_json::from_value(
                json!({ "method": "tools/list", "params": cursor.map_or(json!({}), |cursor| json!({ "cursor": cursor })) }),
            );
            let listed = session
                .peer
                .send_request(ClientRequest::ListToolsRequest(
                    request.map_err(|error| Health::Failed(error.to_string()))?,
                ))
                .await;
            let ServerResult::ListToolsResult(listed) =
                listed.map_err(|error| session.health(&cause(&error)))?
            else {
                return Err(Health::Failed("its list of tools can't be read".to_owned()));
            };
            let json = serde_json::to_vec(&listed.tools).unwrap_or_default();
            bytes += json.len();
            count.add(&json);
            if bytes > LIST_BYTES || count.values > LIST_VALUES {
                return Err(Health::Failed(format!(
                    "its list of tools is larger than {} MiB or {LIST_VALUES} values",
                    LIST_BYTES >> 20
                )));
            }
            tools.extend(listed.tools.into_iter().map(|tool| (tool.name.to_string(), tool)));
            cursor = listed.next_cursor.filter(|cursor| !cursor.is_empty());
            if tools.len().max(page) > TOOLS {
                return Err(Health::Failed(format!("it lists more than {TOOLS} tools or pages")));
            } else if cursor.is_none() {
                break;
            }
        }
        let tools = tools.into_iter().map(|(name, tool)| Tool {
            name: self.settings.naming.name(server.name.as_str(), &name),
            server: server.name.to_string(),
            description: tool.description.unwrap_or_default().into_owned(),
            input_schema: Arc::unwrap_or_clone(tool.input_schema).into(),
            annotations: tool
                .annotations
                .filter(|_| options.trust_annotations)
                .map(|hints| json!(hints)),
            pinned: options.pin.contains(&name),
            tool: name,
        });
        let tools = Arc::new(tools.collect());
        self.state.send_modify(|state| (state.tools, state.revision) = (tools, state.revision + 1));
        Ok(())
    }

    pub(super) async fn settled(&self) {
        drop(self.state.subscribe().wait_for(|state| state.health != Health::Connecting).await);
    }

    pub(super) fn revision(&self) -> u64 {
        self.state.borrow().revision
    }

    pub(super) fn tools(&self) -> Vec<Tool> {
        self.state
            .borrow()
            .tools
            .iter()
            .filter(|each| self.config.server.tools.allows(&each.tool))
            .cloned()
            .collect()
    }

    pub(super) fn status(&self) -> ServerStatus {
        let (state, server) = (self.state.borrow(), &self.config.server);
        let tools = state
            .tools
            .iter()
            .map(|each| (each.tool.clone(), server.tools.allows(&each.tool)))
            .collect();
        ServerStatus { name: server.name.to_string(), health: state.health.clone(), tools }
    }

    /// The session and the tools, after connecting again if the server had failed.
    async fn ready(&self) -> Result<(Session, Arc<Vec<Tool>>), CallError> {
        let mut changes = self.state.subscribe();
        drop(
            changes
                .wait_for(|state| {
                    state.session.as_ref().is_none_or(|session| !session.ended.is_cancelled())
                })
                .await,
        );
        self.state.send_if_modified(|state| {
            let failed = matches!(state.health, Health::Failed(_) | Health::NeedsSignIn);
            state.health = if failed { Health::Connecting } else { state.health.clone() };
            failed
        });
        self.settled().await;
        let State { health, session, tools, .. } = self.state.borrow().clone();
        session.map(|session| (session, tools)).ok_or_else(|| self.unavailable(health))
    }

    fn unavailable(&self, health: Health) -> CallError {
        let why = match health {
            Health::NeedsSignIn => return CallError::NeedsSignIn,
            Health::Failed(why) => self.quote(&why),
            Health::Disabled => "it is disabled".to_owned(),
            Health::Connecting | Health::Connected => "it is starting again".to_owned(),
        };
        CallError::Unavailable(format!(
            "the server `{}` is not available: {why}",
            self.config.server.name
        ))
    }

    /// The server's own name for the tool that a model knows by this name.
    pub(super) async fn tool_named(&self, name: &str) -> Result<Option<String>, CallError> {
        if !self.settings.naming.fits(self.config.server.name.as_str(), name) {
            return Ok(None);
        }
        Ok(self
            .ready()
            .await?
            .1
            .iter()
            .find(|each| each.name == name)
            .map(|each| each.tool.clone()))
    }

    pub(super) async fn call(&self, tool: &str, arguments: Value) -> Result<Value, CallError> {
        let BrokerServer { server, options, .. } = &self.config;
        let (session, tools) = self.ready().await?;
        if !server.tools.allows(tool)
            || tools.binary_search_by(|each| each.tool.as_str().cmp(tool)).is_err()
        {
            return Err(CallError::UnknownTool(
                self.settings.naming.name(server.name.as_str(), tool),
            ));
        }
        let arguments = match arguments {
            Value::Null => serde_json::Map::new(),
            Value::Object(arguments) => arguments,
            _ => return Err(CallError::Refused("a tool's arguments are an object".to_owned())),
        };
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(
            CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments),
        ));
        let call = async {
            let handle = session
                .peer
                .send_cancellable_request(request, PeerRequestOptions::no_options())
                .await?;
            let mut pending = Pending(Some(handle));
            let answer = match &mut pending.0 {
                Some(handle) => {
                    (&mut handle.rx).await.unwrap_or(Err(ServiceError::TransportClosed))
                }
                None => Err(ServiceError::TransportClosed),
            };
            pending.0 = None;
            answer
        };
        let patience = Duration::from_millis(server.timeout_ms.unwrap_or(60_000).into());
        let answer = tokio::time::timeout(patience, session.ended.run_until_cancelled(call))
            .await
            .map_err(|_| CallError::TimedOut)?;
        match answer.unwrap_or(Err(ServiceError::TransportClosed)) {
            Ok(ServerResult::CallToolResult(result)) => {
                let mut result = json!(result);
                options
                    .max_output_chars
                    .into_iter()
                    .for_each(|limit| super::tool::shorten(&mut result, limit));
                Ok(result)
            }
            Ok(_) => Err(CallError::Refused(
                "the server wants input, or answered with something that is no result".to_owned(),
            )),
            Err(ServiceError::McpError(error)) => {
                Err(CallError::Refused(self.quote(&error.message)))
            }
            Err(error) => {
                session.ended.cancel();
                Err(self.unavailable(
                    session.health(&format!("it ended during the call ({})", cause(&error))),
                ))
            }
        }
    }
}

impl Session {
    fn health(&self, otherwise: &str) -> Health {
        if let Some(reason) = self.flood.reason() {
            return Health::Failed(reason.to_owned());
        }
        self.http
            .as_ref()
            .and_then(Http::failure)
            .map_or_else(|| Health::Failed(otherwise.to_owned()), Health::from)
    }
}

/// A request that the server is told to stop if nobody waits for it any more.
struct Pending(Option<rmcp::service::RequestHandle<RoleClient>>);

impl Drop for Pending {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(None));
        }
    }
}

/// On the stateless revision, changes are announced only to a client that asks.
async fn subscribe<T>(peer: &Peer<RoleClient>, listener: &Listener) -> T {
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    if peer.peer_info().is_some_and(|info| info.protocol_version >= ProtocolVersion::V_2026_07_28) {
        while let Ok(mut subscription) = peer.listen(filter.clone()).await {
            while let Ok(Some(_)) = subscription.next().await {
                listener.0.notify_one();
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }
    std::future::pending().await
}

/// The innermost cause, without rmcp's names of types around it.
fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
