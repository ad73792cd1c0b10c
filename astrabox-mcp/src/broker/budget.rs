//! The budget: a few tools for each request, and two more that reach the rest.

use serde_json::{Value, json};

use super::{Broker, CallError, Tool};

const SEARCH: &str = "mcp_search_tools";
const CALL: &str = "mcp_call";

impl Broker {
    /// The tools for a request: the pinned ones, the best others for its text within the budget,
    /// and `mcp_search_tools` and `mcp_call` for the rest.
    pub fn select(&self, request: &str) -> Vec<Tool> {
        let ranking = self.ranking();
        let pinned = ranking.tools().iter().filter(|tool| tool.pinned);
        let best = ranking
            .best(request, self.0.budget, |tool| !tool.pinned)
            .into_iter()
            .map(|(tool, _)| tool);
        let own = |name: &str, description: &str, properties: Value, required: &str| Tool {
            name: name.to_owned(),
            tool: name.to_owned(),
            description: description.to_owned(),
            input_schema: json!({ "type": "object", "properties": properties, "required": [required] }),
            pinned: true,
            ..Tool::default()
        };
        let search = json!({ "query": { "type": "string" }, "limit": { "type": "integer", "minimum": 1, "maximum": 50 } });
        let call = json!({ "name": { "type": "string" }, "arguments": { "type": "object" } });
        let rest = [
            own(
                SEARCH,
                "Finds tools that aren't listed here, by what they do. Returns their names and schemas.",
                search,
                "query",
            ),
            own(CALL, "Calls a tool that mcp_search_tools found, by its name.", call, "name"),
        ];
        pinned.chain(best).cloned().chain(rest).collect()
    }

    /// Calls a tool by the name that the model has for it, `mcp_search_tools` and `mcp_call` included.
    pub async fn call_named(&self, name: &str, mut arguments: Value) -> Result<Value, CallError> {
        let text = |key: &str| {
            arguments[key]
                .as_str()
                .map(str::to_owned)
                .ok_or_else(|| CallError::Refused(format!("`{name}` needs `{key}`, as text")))
        };
        match name {
            SEARCH => Ok(self.search(
                &text("query")?,
                arguments["limit"].as_u64().unwrap_or(10).clamp(1, 50) as usize,
            )),
            CALL => self.call_listed(&text("name")?, arguments["arguments"].take()).await,
            _ => self.call_listed(name, arguments).await,
        }
    }

    fn search(&self, query: &str, limit: usize) -> Value {
        let ranking = self.ranking();
        let found =
            ranking.best(query, limit, |_| true).into_iter().filter(|(_, score)| *score > 0.0);
        let found: Value = found.map(|(tool, _)| json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.input_schema })).collect();
        json!({ "content": [{ "type": "text", "text": found.to_string() }] })
    }

    /// Only the servers whose tool it could be are waited for, or connected again.
    async fn call_listed(&self, name: &str, arguments: Value) -> Result<Value, CallError> {
        let mut failure = CallError::UnknownTool(name.to_owned());
        for link in self.0.links.values() {
            match link.tool_named(name).await {
                Ok(Some(tool)) => return link.call(&tool, arguments).await,
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
