//! Showing servers.

use astrabox::mcp::scopes::{Scope, ScopedServer};
use astrabox::{Code, Diagnostic, Pointer, Transport};
use serde_json::json;

use crate::output::Output;

pub(super) fn waiting(each: &ScopedServer) -> Option<Diagnostic> {
    let (name, gate) = (&each.server.name, each.gate.filter(|_| !each.server.platform.disabled)?);
    let message =
        format!("the project's server `{name}` doesn't start until it is approved: {gate}");
    Some(Diagnostic::warning(
        Code::ServerNotApproved,
        &Pointer::ROOT,
        message,
        format!("read it in {}, then run `astrabox mcp approve {name}`", each.file.display()),
    ))
}

/// What it runs or where it connects, without the values that may be credentials.
pub(super) fn summary(each: &ScopedServer) -> String {
    match &each.server.transport {
        Transport::Stdio(stdio) => {
            let variables = stdio.env.keys().map(|name| format!("{name}=..."));
            let mut follows_flag = false;
            let words = [&stdio.command].into_iter().chain(&stdio.args).map(|word| {
                let text = word.to_string();
                let (name, value) = text.split_at(text.find(['=', ':']).unwrap_or(text.len()));
                let named = ["key", "token", "secret", "pass", "auth"]
                    .iter()
                    .any(|part| name.to_ascii_lowercase().contains(part));
                let hidden = std::mem::replace(
                    &mut follows_flag,
                    named && value.is_empty() && name.starts_with('-'),
                );
                match (hidden || word.has_typed_credential(), named && !value.is_empty()) {
                    (true, _) => "...".to_owned(),
                    (_, true) => format!("{name}=..."),
                    _ => text,
                }
            });
            variables.chain(words).collect::<Vec<_>>().join(" ")
        }
        // Some services put the key in the path.
        Transport::Http(remote) | Transport::Sse(remote) => remote.url.origin().to_string(),
    }
}

pub(super) fn list<'a>(servers: impl Iterator<Item = &'a ScopedServer>, output: &mut Output) {
    let mut rows = Vec::new();
    for each in servers {
        let state = match (each.gate, each.shadowed, each.server.platform.disabled) {
            (Some(_), ..) => "pending approval",
            (_, true, _) => "shadowed",
            (.., true) => "disabled",
            _ => "enabled",
        };
        let (name, scope) =
            (&each.server.name, if each.scope == Scope::User { "user" } else { "project" });
        output.line(format!("{name:<20} {scope:<8} {state:<17} {}", summary(each)));
        rows.push(json!({ "name": name, "scope": scope, "state": state.replace(' ', "_"), "gate": each.gate, "type": each.server.transport.kind(), "file": each.file }));
    }
    if rows.is_empty() {
        output.line("There are no servers. Add one with `astrabox mcp add`.");
    }
    output.field("servers", rows);
}
