//! The budget: a few tools for each request, and two more that reach the rest.

use serde_json::{Value, json};

use super::{Broker, CallError, Json, Tool};
use crate::upstream::json::{member, text};

const SEARCH: &str = "mcp_search_tools";
const CALL: &str = "mcp_call";
/// How many tools a search gives if it doesn't say, and at most.
const USUAL_RESULTS: usize = 10;
const MOST_RESULTS: usize = 50;

impl Broker {
    /// The tools for a request: the pinned ones, the best others for its text within the budget,
    /// and `mcp_search_tools` and `mcp_call` for the rest.
    pub fn select(&self, request: &str) -> Vec<Tool> {
        let ranking = self.ranking();
        let pinned = ranking.tools().iter().filter(|tool| tool.pinned);
        let best = ranking.best(request, self.0.budget, |tool| !tool.pinned);
        let mut tools: Vec<Tool> =
            pinned.chain(best.into_iter().map(|(tool, _)| tool)).cloned().collect();
        tools.extend([search_tool(), call_tool()]);
        tools
    }

    /// Calls a tool by the name that the model has for it, `mcp_search_tools` and `mcp_call`
    /// included.
    pub async fn call_named(&self, name: &str, arguments: Value) -> Result<Value, CallError> {
        self.call_named_json(name, arguments.into()).await?.to_value()
    }

    /// As [`call_named`](Self::call_named), with every number as it was written.
    pub async fn call_named_json(&self, name: &str, arguments: Json) -> Result<Json, CallError> {
        let argument = |key| member(arguments.as_str(), key);
        let required_text = |key| {
            argument(key)
                .and_then(text)
                .ok_or_else(|| CallError::Refused(format!("`{name}` needs `{key}`, as text")))
        };
        match name {
            SEARCH => {
                let limit =
                    argument("limit").and_then(|limit| limit.parse().ok()).unwrap_or(USUAL_RESULTS);
                Ok(self.search(&required_text("query")?, limit.clamp(1, MOST_RESULTS)).into())
            }
            CALL => {
                let inner = argument("arguments").and_then(|inner| inner.parse().ok());
                self.call_listed(&required_text("name")?, inner.unwrap_or_default()).await
            }
            _ => self.call_listed(name, arguments).await,
        }
    }

    fn search(&self, query: &str, limit: usize) -> Value {
        let ranking = self.ranking();
        let mut found = Vec::new();
        for (Tool { name, description, input_schema, .. }, score) in
            ranking.best(query, limit, |_| true)
        {
            if score > 0.0 {
                found.push(json!({
                    "name": name,
                    "description": description,
                    "inputSchema": input_schema,
                }));
            }
        }
        json!({ "content": [{ "type": "text", "text": Value::Array(found).to_string() }] })
    }

    /// Only the servers whose tool it could be are waited for, or connected again.
    async fn call_listed(&self, name: &str, arguments: Json) -> Result<Json, CallError> {
        let mut failure = CallError::UnknownTool(name.to_owned());
        for supervisor in self.0.supervisors.values() {
            match supervisor.tool_named(name).await {
                Ok(Some(tool)) => return supervisor.call(&tool, arguments).await,
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

fn search_tool() -> Tool {
    let description =
        "Finds tools that aren't listed here, by what they do. Returns their names and schemas.";
    let properties = json!({
        "query": { "type": "string" },
        "limit": { "type": "integer", "minimum": 1, "maximum": MOST_RESULTS },
    });
    own_tool(SEARCH, description, properties, "query")
}

fn call_tool() -> Tool {
    let properties = json!({ "name": { "type": "string" }, "arguments": { "type": "object" } });
    own_tool(CALL, "Calls a tool that mcp_search_tools found, by its name.", properties, "name")
}

fn own_tool(name: &str, description: &str, properties: Value, required: &str) -> Tool {
    Tool {
        name: name.to_owned(),
        tool: name.to_owned(),
        description: description.to_owned(),
        input_schema: json!({ "type": "object", "properties": properties, "required": [required] }),
        pinned: true,
        ..Tool::default()
    }
}
