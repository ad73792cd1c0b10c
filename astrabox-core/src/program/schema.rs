//! JSON Schemas of the documents' normal forms, for editors and forms.

use schemars::schema_for;
use serde::Serialize;
use serde_json::{Value, json};

use crate::agent::{Agent, DOCUMENT_FORMATS, PartKind, TransportKind};
use crate::net::RuntimeProfile;
use crate::program::{Declaration, Field, Registry};

impl Registry {
    /// The schema of an Agent, narrowed for each program to what it declares.
    pub fn agent_schema(&self) -> Value {
        let mut schema = with_schema_key(schema_for!(Agent).to_value());
        schema["properties"]["program"]["enum"] =
            self.declarations().map(|program| program.id).collect();
        schema["properties"]["format"] = json!({ "enum": Vec::from_iter(DOCUMENT_FORMATS) });
        schema["allOf"] = self.declarations().map(narrowed).collect();
        schema
    }
}

impl RuntimeProfile {
    /// The schema of a profile.
    pub fn schema() -> Value {
        with_schema_key(schema_for!(Self).to_value())
    }
}

fn with_schema_key(mut schema: Value) -> Value {
    schema["properties"]["$schema"] = json!({ "type": "string" });
    schema
}

/// The rules that hold only for an Agent of this program.
fn narrowed(program: &Declaration) -> Value {
    let mut transports = program.transports.to_vec();
    // The gateway serves an SSE server as Streamable HTTP.
    if transports.contains(&TransportKind::Http) && !transports.contains(&TransportKind::Sse) {
        transports.push(TransportKind::Sse);
    }
    let mut server = json!({ "properties": { "type": { "enum": transports } } });
    // A launcher gives any command its `cwd`.
    let is_lacking = |field: &&Field| **field != Field::Cwd && !program.fields.contains(field);
    for field in Field::ALL.iter().filter(is_lacking) {
        // The gateway enforces filters and timeouts for a remote server on every program.
        let mut schema = &mut server["dependentSchemas"]["command"];
        for key in field.as_str().split('.') {
            schema = &mut schema["properties"][key];
        }
        *schema = json!(false);
    }
    let mut properties = json!({
        "mcp_servers": { "additionalProperties": server },
        "engine_options": { "propertyNames": one_of(program.engine_options) },
    });
    for kind in [PartKind::Instructions, PartKind::Subagent, PartKind::Hook] {
        if !program.takes(kind) {
            properties[kind.plural()] = json!(false);
        }
    }
    let applies =
        json!({ "program": { "const": program.id }, "unsupported": { "const": "refuse" } });
    json!({
        "if": { "properties": applies, "required": ["program"] },
        "then": { "properties": properties },
    })
}

/// The schema that allows only these values. An `enum` may not be empty.
fn one_of(values: &[impl Serialize]) -> Value {
    if values.is_empty() { json!(false) } else { json!({ "enum": values }) }
}
