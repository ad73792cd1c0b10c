//! An MCP client for many servers at once, with a budget of tools for each request.
//!
//! Servers connect side by side. One that is slow or has crashed holds up no other, and connects
//! again at its next call. Only configured servers and the tools that their filters allow can be
//! reached, so a [`Request`] may come from an untrusted guest.
//!
//! ```no_run
//! use astrabox_mcp::broker::{Broker, BrokerServer, Settings};
//! # async fn run(servers: Vec<BrokerServer>) -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::start(servers, Settings::default().variables(std::env::vars()));
//! broker.settled().await;
//!
//! let offered = broker.select("close the ticket about the login page"); // for the model
//! let result = broker.call_named("tickets__close", serde_json::json!({ "id": 7 })).await?;
//! # Ok(()) }
//! ```

mod budget;
mod child;
mod json;
mod messages;
mod rank;
mod session;
mod settings;
mod status;
mod supervisor;
mod tool;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use astrabox_core::agent::McpServer;
use astrabox_egress::Policy;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Credential;
use crate::scopes::BrokerOptions;
pub use json::Json;
pub use messages::{Request, Response};
pub use rank::Ranking;
pub use settings::Settings;
pub use status::{CallError, Health, LeftOut, ServerStatus};
use supervisor::Supervisor;
pub use tool::{Naming, Tool};

/// A client of many servers. Cheap to clone. Its children end when the last clone is dropped, and
/// also if the process is killed.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    supervisors: BTreeMap<String, Arc<Supervisor>>,
    budget: usize,
    /// The ranking of all tools, and the sum of the servers' revisions that it is for.
    ranking: Mutex<Option<(u64, Arc<Ranking>)>>,
    /// Calls that came as messages, by their ids.
    calls: Mutex<HashMap<u64, CancellationToken>>,
    _stop: DropGuard,
}

/// A server for the broker.
#[derive(Clone, Debug)]
pub struct BrokerServer {
    /// The server's definition.
    pub server: McpServer,
    /// The rest of the server's entry.
    pub options: BrokerOptions,
    /// What may be dialled for the server.
    pub policy: Policy,
    /// What is added to the server's requests, if it is remote.
    pub credential: Credential,
}

impl Broker {
    /// Starts to connect to the servers, and returns at once. Call it within a tokio runtime.
    pub fn start(servers: impl IntoIterator<Item = BrokerServer>, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let stop = CancellationToken::new();
        // Of two servers with one name, only the last is started.
        let by_name: BTreeMap<String, BrokerServer> =
            servers.into_iter().map(|config| (config.server.name.to_string(), config)).collect();
        let mut supervisors = BTreeMap::new();
        for (name, config) in by_name {
            supervisors.insert(name, Supervisor::start(config, settings.clone(), stop.clone()));
        }
        Self(Arc::new(Shared {
            supervisors,
            budget: settings.budget,
            ranking: Mutex::default(),
            calls: Mutex::default(),
            _stop: stop.drop_guard(),
        }))
    }

    /// Waits until each server has connected or failed, which its `connectTimeoutMs` bounds.
    pub async fn settled(&self) {
        join_all(self.0.supervisors.values().map(|supervisor| supervisor.settled())).await;
    }

    /// Each server's health and tools.
    pub fn status(&self) -> Vec<ServerStatus> {
        self.0.supervisors.values().map(|supervisor| supervisor.status()).collect()
    }

    /// Every tool that may be called, as the servers last listed them.
    pub fn tools(&self) -> Vec<Tool> {
        self.ranking().tools().to_vec()
    }

    /// Calls a tool by its server's name and its own, and returns MCP's `CallToolResult`.
    /// Dropping the future cancels the call.
    ///
    /// A [`Value`] holds no more of a number than 64 bits do. To pass a model's text on as it is,
    /// use [`call_json`](Self::call_json).
    pub async fn call(
        &self,
        server: &str,
        tool: &str,
        arguments: Value,
    ) -> Result<Value, CallError> {
        self.call_json(server, tool, arguments.into()).await?.to_value()
    }

    /// As [`call`](Self::call), with every number as it was written.
    pub async fn call_json(
        &self,
        server: &str,
        tool: &str,
        arguments: Json,
    ) -> Result<Json, CallError> {
        match self.0.supervisors.get(server) {
            Some(supervisor) => supervisor.call(tool, arguments).await,
            None => Err(CallError::UnknownTool(format!("{server}__{tool}"))),
        }
    }

    /// The index of all tools. It is built again when any server has listed its tools anew.
    fn ranking(&self) -> Arc<Ranking> {
        let supervisors = self.0.supervisors.values();
        let revision = supervisors.clone().map(|supervisor| supervisor.revision()).sum();
        let mut cached = self.0.ranking.lock();
        if let Some((built_at, ranking)) = &*cached
            && *built_at == revision
        {
            return ranking.clone();
        }
        let tools = supervisors.flat_map(|supervisor| supervisor.tools()).collect();
        let ranking = Arc::new(Ranking::new(tools));
        *cached = Some((revision, ranking.clone()));
        ranking
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker")
            .field("servers", &self.0.supervisors.keys())
            .finish_non_exhaustive()
    }
}
