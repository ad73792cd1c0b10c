//! JSON Schemas of the documents' normal forms, for editors and forms.

use schemars::schema_for;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::net::RuntimeProfile;
use crate::program::{Declaration, Field, Registry};

impl Registry {
    /// The schema of an Agent, narrowed for each program to what it declares.
    pub fn agent_schema(&self) -> Value {
        let mut schema = with_schema_key(schema_for!(Agent).to_value());
        schema["properties"]["program"]["enum"] = self.declarations().map(|each| each.id).collect();
        schema["properties"]["format"] = json!({ "const": crate::agent::FORMAT });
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

fn narrowed(program: &Declaration) -> Value {
    let mut server = json!({ "properties": { "type": { "enum": program.transports } } });
    for field in Field::ALL.iter().filter(|field| !program.fields.contains(field)) {
        // The gateway enforces filters and timeouts for a remote server on every program.
        let local = &mut server["dependentSchemas"]["command"];
        *field.as_str().split('.').fold(local, |schema, key| &mut schema["properties"][key]) =
            false.into();
    }
    let one_of =
        |values: Value| if values == json!([]) { json!(false) } else { json!({ "enum": values }) };
    json!({
        "if": { "properties": { "program": { "const": program.id } }, "required": ["program"] },
        "then": { "properties": {
            "mcp_servers": { "additionalProperties": server },
            "packages": { "items": { "properties": { "kind": one_of(json!(program.package_kinds)) } } },
            "engine_options": { "propertyNames": one_of(json!(program.engine_options)) },
        } },
    })
}
