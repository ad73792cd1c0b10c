//! Something that runs at an event, in Claude Code's shape and with its meaning.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Listed;
use crate::diagnostic::{Code, Diagnostic, Invalid};
use crate::document::reader::{At, Reader};
use crate::limits;
use crate::text::suggest;

/// The events that Claude Code has.
#[rustfmt::skip]
pub(crate) const EVENTS: &[&str] = &[
    "PreToolUse", "PostToolUse", "SessionStart", "UserPromptSubmit", "Stop", "SessionEnd",
    "SubagentStart", "SubagentStop", "PreCompact", "PostCompact", "Notification",
    "PermissionRequest", "PermissionDenied", "PostToolUseFailure", "PostToolBatch", "StopFailure",
    "UserPromptExpansion", "Setup", "TeammateIdle", "TaskCreated", "TaskCompleted", "Elicitation",
    "ElicitationResult", "ConfigChange", "WorktreeCreate", "WorktreeRemove", "InstructionsLoaded",
    "CwdChanged", "FileChanged",
];

/// The keys of a handler that an Agent may set, beside `type`.
const HANDLER_KEYS: [&str; 8] =
    ["command", "prompt", "timeout", "async", "statusMessage", "if", "model", "shell"];

/// One handler of one event, in Claude Code's shape and with its meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hook {
    event: &'static str,
    matcher: Option<String>,
    handler: Map<String, Value>,
}

impl Hook {
    /// Fails on what Claude Code would skip, or what would make it skip the other hooks too.
    pub fn new(
        event: &str,
        matcher: Option<&str>,
        handler: Map<String, Value>,
    ) -> Result<Self, Invalid> {
        let event = known_event(event)?;
        let matcher = matcher.filter(|matcher| !matches!(*matcher, "" | "*"));
        matcher.map_or(Ok(()), check_matcher)?;
        check_handler(&handler)?;
        Ok(Self { event, matcher: matcher.map(str::to_owned), handler })
    }

    /// The event's name, such as `PreToolUse`.
    pub fn event(&self) -> &'static str {
        self.event
    }

    /// The names, or the regular expression, that a tool's name must match. `None` matches all.
    pub fn matcher(&self) -> Option<&str> {
        self.matcher.as_deref()
    }

    /// The handler's entry: its `type`, and what that type needs.
    pub fn handler(&self) -> &Map<String, Value> {
        &self.handler
    }

    /// The shell command, for a handler of the type `command`.
    pub fn command(&self) -> Option<&str> {
        self.handler.get("command")?.as_str().filter(|_| self.handler["type"] == "command")
    }

    /// The seconds that the handler may take.
    pub fn timeout(&self) -> f64 {
        self.handler.get("timeout").and_then(Value::as_f64).unwrap_or(600.0)
    }

    /// Whether the program goes on without waiting for the handler.
    pub fn is_async(&self) -> bool {
        ["async", "asyncRewake"].iter().any(|key| self.handler.get(*key) == Some(&true.into()))
    }

    /// Whether it can keep a tool from running, which makes it a restriction.
    pub fn is_guard(&self) -> bool {
        self.event == "PreToolUse" && !self.is_async()
    }

    /// The same hook with another shell command.
    pub fn with_command(&self, command: String) -> Self {
        let mut hook = self.clone();
        hook.handler.insert("command".to_owned(), command.into());
        hook
    }

    /// Hooks as Claude Code's `hooks` key holds them.
    pub fn to_settings<'a>(hooks: impl IntoIterator<Item = &'a Self>) -> Value {
        let mut events: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for Self { event, matcher, handler } in hooks {
            let mut group = json!({ "hooks": [handler] });
            if let Some(matcher) = matcher {
                group["matcher"] = matcher.as_str().into();
            }
            events.entry(event).or_default().push(group);
        }
        json!(events)
    }
}

fn known_event(event: &str) -> Result<&'static str, Invalid> {
    EVENTS.iter().copied().find(|known| *known == event).ok_or_else(|| {
        Invalid::new(
            "this is not one of Claude Code's events",
            suggest(event, EVENTS.iter().copied()),
        )
    })
}

/// Finds the slips that people make in a regular expression. Such a matcher never matches.
fn check_matcher(matcher: &str) -> Result<(), Invalid> {
    let mut depth = 0_isize;
    let mut is_in_class = false;
    let mut previous = '|';
    let mut is_sound = true;
    let mut characters = matcher.chars();
    while let Some(c) = characters.next() {
        match c {
            '\\' => is_sound &= characters.next().is_some(),
            ']' => is_in_class = false,
            _ if is_in_class => {}
            '[' => is_in_class = true,
            '(' => depth += 1,
            ')' => depth -= 1,
            '*' | '+' => is_sound &= !matches!(previous, '|' | '(' | '*' | '+'),
            _ => {}
        }
        is_sound &= depth >= 0;
        previous = c;
    }
    if is_sound && depth == 0 && !is_in_class {
        return Ok(());
    }
    let help = "write names as `Edit|Write`, or a regular expression such as `mcp__.*__delete`";
    Err(Invalid::new("the matcher is no valid regular expression", help))
}

fn check_handler(handler: &Map<String, Value>) -> Result<(), Invalid> {
    let needed = match handler.get("type").and_then(Value::as_str) {
        Some("command") => "command",
        Some("prompt" | "agent") => "prompt",
        _ => {
            let message = "a hook's `type` is `command`, `prompt` or `agent`";
            return Err(Invalid::new(message, "write `type: command`"));
        }
    };
    let text = handler.get(needed).and_then(Value::as_str).unwrap_or_default();
    if text.trim().is_empty() || text.contains('\0') {
        return Err(Invalid::new(format!("the hook has no `{needed}`"), "add it, as one text"));
    }
    for (key, value) in handler {
        let (fits, expected) = match key.as_str() {
            "timeout" => (
                value.as_f64().is_some_and(|seconds| seconds > 0.0),
                "a number of seconds, without quotes",
            ),
            "async" | "asyncRewake" | "once" => (value.is_boolean(), "true or false"),
            "statusMessage" | "if" | "model" | "shell" => (value.is_string(), "text"),
            _ => continue,
        };
        if !fits {
            let message = format!("the hook's `{key}` has the wrong type");
            return Err(Invalid::new(message, format!("write it as {expected}")));
        }
    }
    Ok(())
}

/// Reads an Agent's `hooks`, in the order of their events' names.
pub(super) fn read_all(reader: &mut Reader, map: Option<At<'_>>) -> Vec<Listed<Hook>> {
    let mut hooks = Vec::new();
    for (event, groups) in reader.entries_of(map.clone()) {
        if reader.check(&groups.pointer, known_event(event)).is_some() {
            let groups = reader.each(Some(groups), |reader, at| read_group(reader, event, at));
            hooks.extend(groups.into_iter().flatten());
        }
    }
    if let Some(at) = map.filter(|_| hooks.len() > limits::HOOKS) {
        let message = format!("there are more than {} hooks", limits::HOOKS);
        reader.report(Diagnostic::error(Code::LimitExceeded, &at.pointer, message, "remove some"));
        hooks.clear();
    }
    hooks.sort_by_key(|hook| hook.value.event);
    hooks
}

fn read_group(reader: &mut Reader, event: &str, at: &At<'_>) -> Option<Vec<Listed<Hook>>> {
    let mut fields = reader.fields(at)?;
    let matcher = fields.take("matcher").and_then(|at| {
        let matcher = reader.text(&at)?;
        let checked = if matcher == "*" { Ok(()) } else { check_matcher(matcher) };
        reader.check(&at.pointer, checked.map(|()| matcher))
    });
    let handlers = fields.require(reader, "hooks");
    fields.deny_unknown(reader);
    Some(reader.each(handlers, |reader, at| {
        let mut fields = reader.fields(at)?;
        let mut handler = Map::new();
        for key in ["type"].into_iter().chain(HANDLER_KEYS) {
            handler.extend(fields.take(key).map(|at| (key.to_owned(), at.to_value())));
        }
        fields.deny_unknown(reader);
        let value = reader.check(&at.pointer, Hook::new(event, matcher, handler))?;
        Some(Listed { value, pointer: at.pointer.clone() })
    }))
}

/// The JSON Schema of an Agent's `hooks`.
pub(super) fn schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let keys = Vec::from_iter(["type"].into_iter().chain(HANDLER_KEYS));
    let handler = json!({
        "type": "object",
        "required": ["type"],
        "propertyNames": { "enum": keys },
        "properties": { "type": { "enum": ["command", "prompt", "agent"] } },
    });
    let group = json!({
        "type": "object",
        "required": ["hooks"],
        "additionalProperties": false,
        "properties": {
            "matcher": { "type": "string" },
            "hooks": { "type": "array", "items": handler },
        },
    });
    schemars::json_schema!({
        "type": "object",
        "propertyNames": { "enum": EVENTS },
        "additionalProperties": { "type": "array", "items": group },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_that_could_never_match_is_refused() {
        for matcher in ["*Bash", "Edit|*", "Bash(", "a)(", "[a", "a\\", "mcp__**"] {
            assert!(check_matcher(matcher).is_err(), "{matcher}");
        }
        for matcher in ["Edit|Write", "mcp__.*", "^(?!Read).*$", "[(*]", "a\\(", "\\w+"] {
            assert!(check_matcher(matcher).is_ok(), "{matcher}");
        }
    }
}
