//! What each request of the stateless revision carries: who asks, and headers that repeat parts of
//! the body for load balancers.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::ProtocolVersion;
use serde_json::{Value, json};

use super::Message;
use super::handshake::client_info;
use crate::broker::Json;
use crate::upstream::json;

pub(super) static VERSION: ProtocolVersion = ProtocolVersion::V_2026_07_28;
/// In a tool's schema, it names the header that repeats an argument.
const ANNOTATION: &str = "x-mcp-header";

/// The `_meta` of every request.
pub(super) static META: LazyLock<Json> = LazyLock::new(|| {
    Json::from(json!({
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientInfo": client_info(),
        "io.modelcontextprotocol/clientCapabilities": {
            "extensions": { "io.modelcontextprotocol/tasks": {} },
        },
    }))
});

/// An argument that a header repeats.
pub(super) struct MirroredArgument {
    path: Vec<String>,
    header: HeaderName,
}

pub(super) fn add_routing_headers(message: &Message, headers: &mut HeaderMap) {
    headers.insert("mcp-method", HeaderValue::from_static(message.method));
    let subject = message.params.get("name").or(message.params.get("taskId"));
    if let Some(value) = subject.and_then(|subject| header_value(subject.as_str())) {
        headers.insert("mcp-name", value);
    }
}

/// The arguments that a tool's schema wants repeated. The specification has a tool left out whose
/// annotations break its rules.
pub(super) fn mirrored_arguments(schema: &Value) -> Result<Vec<MirroredArgument>, String> {
    let mut found = Vec::new();
    collect_from_properties(schema, &mut Vec::new(), &mut found)?;
    if count_annotations(schema) > found.len() {
        return Err(format!("has an `{ANNOTATION}` that is not on a plain property"));
    }
    Ok(found)
}

fn collect_from_properties(
    schema: &Value,
    path: &mut Vec<String>,
    found: &mut Vec<MirroredArgument>,
) -> Result<(), String> {
    /// Each is a header of every call, and servers take about a hundred.
    const MOST: usize = 64;

    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        path.push(name.clone());
        if let Some(suffix) = property[ANNOTATION].as_str() {
            let is_scalar =
                matches!(property["type"].as_str(), Some("string" | "integer" | "boolean"));
            let header = HeaderName::try_from(format!("mcp-param-{suffix}")).ok();
            let is_new = |header: &HeaderName| found.iter().all(|other| other.header != header);
            let Some(header) =
                header.filter(|header| is_scalar && !suffix.is_empty() && is_new(header))
            else {
                return Err(format!(
                    "has an `{ANNOTATION}` on `{name}` that the specification forbids"
                ));
            };
            if found.len() == MOST {
                return Err(format!("has more than {MOST} of `{ANNOTATION}`"));
            }
            found.push(MirroredArgument { path: path.clone(), header });
        }
        collect_from_properties(property, path, found)?;
        path.pop();
    }
    Ok(())
}

fn count_annotations(schema: &Value) -> usize {
    match schema {
        Value::Object(members) => {
            usize::from(schema[ANNOTATION].is_string())
                + members.values().map(count_annotations).sum::<usize>()
        }
        Value::Array(elements) => elements.iter().map(count_annotations).sum(),
        _ => 0,
    }
}

impl MirroredArgument {
    /// `None` if the call doesn't give the argument.
    pub(super) fn header_for(&self, arguments: &Json) -> Option<(HeaderName, HeaderValue)> {
        Some((self.header.clone(), header_value(json::at(arguments.as_str(), &self.path)?)?))
    }
}

/// A JSON scalar as a header's value. A text that can't stand there as it is goes in Base64.
fn header_value(scalar: &str) -> Option<HeaderValue> {
    let text = json::text(scalar).unwrap_or(scalar.into());
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    if is_plain {
        return HeaderValue::try_from(&*text).ok();
    }
    HeaderValue::try_from(format!("=?base64?{}?=", STANDARD.encode(&*text))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_a_header_would_change_is_encoded() {
        for (scalar, expected) in [
            (r#""us-west1""#, "us-west1"),
            ("42", "42"),
            (r#""a\nb""#, "=?base64?YQpi?="),
            (r#"" a""#, "=?base64?IGE=?="),
            (r#""=?base64?YQ==?=""#, "=?base64?PT9iYXNlNjQ/WVE9PT89?="),
        ] {
            assert_eq!(header_value(scalar).unwrap(), expected);
        }
    }

    #[test]
    fn an_annotation_that_breaks_a_rule_is_refused() {
        let annotated = |kind: &str, name: &str| json!({ "type": kind, ANNOTATION: name });
        for properties in [
            json!({ "a": annotated("number", "A") }),
            json!({ "a": annotated("string", "") }),
            json!({ "a": annotated("string", "A B") }),
            json!({ "a": annotated("string", "A"), "b": annotated("string", "a") }),
            json!({ "a": { "items": annotated("string", "A") } }),
        ] {
            assert!(
                mirrored_arguments(&json!({ "properties": properties })).is_err(),
                "{properties}"
            );
        }
    }
}
