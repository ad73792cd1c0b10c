//! The broker as messages, for an embedder to carry over vsock or any other channel.

use std::future::ready;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Broker, CallError, Json, Tool};

/// Calls that one broker has in flight as messages.
const IN_FLIGHT: usize = 1024;

/// What a guest may ask. It can name a configured server and a tool, and nothing else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", try_from = "RequestFields")]
#[non_exhaustive]
pub enum Request {
    /// Lists every tool, or with a query the budget for it.
    #[serde(rename = "mcp_list")]
    List {
        /// The text of the model's request.
        query: Option<String>,
    },
    /// Calls a tool.
    #[serde(rename = "mcp_call")]
    Call {
        /// Chosen by the guest, and unique among its calls in flight.
        id: u64,
        /// A [`Tool`]'s `server`.
        server: String,
        /// That tool's `tool`.
        tool: String,
        /// The tool's arguments, as an object.
        arguments: Json,
    },
    /// Cancels a call, which is then answered with [`CallError::Cancelled`].
    #[serde(rename = "mcp_cancel")]
    Cancel {
        /// The call's id.
        id: u64,
    },
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "ResponseFields")]
#[non_exhaustive]
pub enum Response {
    /// The answer to a list.
    Tools {
        /// The tools that the guest may call.
        tools: Vec<Tool>,
    },
    /// The answer to a call.
    Called {
        /// The call's id.
        id: u64,
        /// MCP's `CallToolResult`, or why there is none.
        outcome: Result<Json, CallError>,
    },
    /// The answer to a cancellation.
    Cancelled {
        /// The call's id.
        id: u64,
        /// Whether the call was still in flight.
        found: bool,
    },
}

/// A [`Request`] as it is read. Serde would read a tagged enum into a tree first, and so round its
/// numbers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a request")]
struct RequestFields {
    r#type: String,
    query: Option<String>,
    id: Option<u64>,
    server: Option<String>,
    tool: Option<String>,
    arguments: Option<Json>,
}

/// A [`Response`] as it is read.
#[derive(Deserialize)]
#[serde(expecting = "a response")]
struct ResponseFields {
    r#type: String,
    tools: Option<Vec<Tool>>,
    id: Option<u64>,
    outcome: Option<Result<Json, CallError>>,
    found: Option<bool>,
}

impl TryFrom<RequestFields> for Request {
    type Error = &'static str;

    fn try_from(fields: RequestFields) -> Result<Self, Self::Error> {
        let RequestFields { r#type, query, id, server, tool, arguments } = fields;
        match (r#type.as_str(), query, id, server, tool, arguments) {
            ("mcp_list", query, None, None, None, None) => Ok(Self::List { query }),
            ("mcp_call", None, Some(id), Some(server), Some(tool), arguments) => {
                Ok(Self::Call { id, server, tool, arguments: arguments.unwrap_or_default() })
            }
            ("mcp_cancel", None, Some(id), None, None, None) => Ok(Self::Cancel { id }),
            ("mcp_list", ..) => Err("`mcp_list` takes only `query`"),
            ("mcp_call", ..) => {
                Err("`mcp_call` needs `id`, `server` and `tool`, and takes `arguments`")
            }
            ("mcp_cancel", ..) => Err("`mcp_cancel` needs `id`, and takes nothing else"),
            _ => Err("`type` is `mcp_list`, `mcp_call` or `mcp_cancel`"),
        }
    }
}

impl TryFrom<ResponseFields> for Response {
    type Error = String;

    fn try_from(fields: ResponseFields) -> Result<Self, Self::Error> {
        let missing = |field: &str| format!("missing field `{field}`");
        let id = || fields.id.ok_or_else(|| missing("id"));
        match fields.r#type.as_str() {
            "tools" => Ok(Self::Tools { tools: fields.tools.ok_or_else(|| missing("tools"))? }),
            "called" => Ok(Self::Called {
                id: id()?,
                outcome: fields.outcome.ok_or_else(|| missing("outcome"))?,
            }),
            "cancelled" => Ok(Self::Cancelled {
                id: id()?,
                found: fields.found.ok_or_else(|| missing("found"))?,
            }),
            _ => Err("`type` is `tools`, `called` or `cancelled`".to_owned()),
        }
    }
}

/// A call's place among those in flight, which it leaves when this is dropped.
struct CallInFlight {
    broker: Broker,
    id: u64,
    cancelled: CancellationToken,
}

impl Broker {
    /// Answers a request. Call this in the order that requests arrive, and run the futures side by
    /// side: a call can be cancelled from the moment that this returns.
    pub fn handle(&self, request: Request) -> impl Future<Output = Response> + Send + use<> {
        match request {
            Request::List { query } => {
                let broker = self.clone();
                async move { broker.list(query.as_deref()) }.boxed()
            }
            Request::Call { id, server, tool, arguments } => {
                let call = self.begin_call(id);
                let outcome = async move { call?.run(&server, &tool, arguments).await };
                outcome.map(move |outcome| Response::Called { id, outcome }).boxed()
            }
            Request::Cancel { id } => ready(self.cancel(id)).boxed(),
        }
    }

    fn list(&self, query: Option<&str>) -> Response {
        let tools = match query {
            Some(query) => self.select(query),
            None => self.tools(),
        };
        Response::Tools { tools }
    }

    fn begin_call(&self, id: u64) -> Result<CallInFlight, CallError> {
        let mut calls = self.0.calls.lock();
        if calls.contains_key(&id) || calls.len() >= IN_FLIGHT {
            let why = "this id is in use, or too many calls are in flight";
            return Err(CallError::Refused(why.to_owned()));
        }
        let cancelled = CancellationToken::new();
        calls.insert(id, cancelled.clone());
        Ok(CallInFlight { broker: self.clone(), id, cancelled })
    }

    fn cancel(&self, id: u64) -> Response {
        let call = self.0.calls.lock().get(&id).cloned();
        if let Some(call) = &call {
            call.cancel();
        }
        Response::Cancelled { id, found: call.is_some() }
    }
}

impl CallInFlight {
    /// An empty `server` is that of `mcp_search_tools` and `mcp_call`.
    async fn run(self, server: &str, tool: &str, arguments: Json) -> Result<Json, CallError> {
        let call = async {
            match server {
                "" => self.broker.call_named_json(tool, arguments).await,
                _ => self.broker.call_json(server, tool, arguments).await,
            }
        };
        self.cancelled.run_until_cancelled(call).await.unwrap_or(Err(CallError::Cancelled))
    }
}

impl Drop for CallInFlight {
    fn drop(&mut self) {
        self.broker.0.calls.lock().remove(&self.id);
    }
}
