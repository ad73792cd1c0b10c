//! Brings a server into a form that its program can start.

use std::collections::BTreeMap;

use super::writer::Writer;
use crate::agent::{McpServer, OriginKind, Template, Transport};
use crate::diagnostic::Diagnostics;
use crate::program::{AgentProgram, Declaration, Draft, Field, KnownServer, McpNames, script};

/// A server as the Agent or its plugin has it, and as the program gets it.
pub(super) struct FittedServer {
    pub original: McpServer,
    pub written: McpServer,
}

impl FittedServer {
    /// `claude_name` is what Claude Code would call it in its tools' names.
    pub(super) fn known_as(&self, claude_name: &str) -> KnownServer {
        let McpServer { name, tools, .. } = &self.written;
        KnownServer {
            name: name.clone(),
            claude_name: McpNames::CLAUDE.fold(claude_name),
            tools: tools.clone(),
        }
    }
}

/// Fits one of the Agent's own servers. One that can't be fitted is `None`.
pub(super) fn fit_own(server: &McpServer, writer: &mut Writer<'_>) -> Option<FittedServer> {
    let unsupported = writer.resolved.unsupported;
    let mut server = server.clone();
    for (field, refusal) in writer.draft.program.lacking_fields(&server) {
        if field.remove_if_harmless(&mut server) {
            writer.draft.problems.extend(unsupported.settle(refusal));
        }
    }
    let fitted = fit(&server, writer);
    let draft = &mut writer.draft;
    match fitted {
        Ok((fitted, warnings)) => {
            draft.problems.extend(warnings);
            Some(fitted)
        }
        Err(refusals) => {
            let is_filter = |field: &Field| matches!(field, Field::Include | Field::Exclude);
            let lacks_filter =
                draft.program.lacking_fields(&server).iter().any(|(field, _)| is_filter(field));
            draft.problems.extend(if lacks_filter {
                refusals
            } else {
                unsupported.settle(refusals)
            });
            None
        }
    }
}

/// The first form of a server that the program takes, with its warnings. If there is none, the
/// refusals of the form that came nearest.
pub(super) fn fit(
    server: &McpServer,
    writer: &Writer<'_>,
) -> Result<(FittedServer, Diagnostics), Diagnostics> {
    let &Writer { program, ref draft, launchers, .. } = writer;
    let mut nearest: Option<Diagnostics> = None;
    let errors =
        |problems: &Diagnostics| problems.iter().filter(|problem| problem.is_error()).count();
    let renamed = launchers.lead_to_download(with_allowed_name(server, draft.program));
    for form in [as_it_is, with_known_values, through_launcher] {
        let Some(written) = form(program, &renamed, draft) else { continue };
        let mut problems = draft.program.check_server(&written);
        problems.extend(draft.rehearse(&server.origin.pointer, |draft| {
            if written.name != server.name {
                draft.differs(&format!("has the server `{}` as `{}`", server.name, written.name));
            }
            program.server(&written, draft);
        }));
        if !problems.has_errors() {
            return Ok((FittedServer { original: server.clone(), written }, problems));
        }
        if nearest.as_ref().is_none_or(|nearest| errors(&problems) < errors(nearest)) {
            nearest = Some(problems);
        }
    }
    Err(nearest.unwrap_or_default())
}

pub(super) fn with_allowed_name(server: &McpServer, program: &Declaration) -> McpServer {
    McpServer { name: program.names.nearest(&server.name), ..server.clone() }
}

/// `None` if the server needs a plugin's variables, and the program doesn't set them.
fn as_it_is(_: &dyn AgentProgram, server: &McpServer, draft: &Draft<'_>) -> Option<McpServer> {
    let values = server.transport.values();
    let mut variables = values.iter().flat_map(|(_, value)| value.variables());
    let needs_launcher = draft.plugin.is_some()
        && !draft.program.plugins.sets_variables
        && server.transport.remote().is_none()
        && variables.any(|variable| script::is_plugin_variable(&variable.name));
    (!needs_launcher).then(|| server.clone())
}

/// A remote server with the values that the Agent's `env` gives. A plugin's takes its defaults too.
fn with_known_values(
    _: &dyn AgentProgram,
    server: &McpServer,
    draft: &Draft<'_>,
) -> Option<McpServer> {
    server.transport.remote()?;
    let literal = |(name, value): (&String, &String)| (name.clone(), Template::literal(value));
    let env: BTreeMap<_, _> = draft.env().iter().map(literal).collect();
    let mut transport = server.transport.with_variables(&env)?;
    if server.origin.kind == OriginKind::Plugin {
        transport = transport.map_values(Template::with_defaults);
    }
    if let Transport::Http(remote) | Transport::Sse(remote) = &mut transport {
        let is_sendable =
            |value: &Template| value.unmarked().chars().all(|c| c.is_ascii_graphic() || c == ' ');
        remote.headers.retain(|_, value| !value.parts().is_empty());
        if !remote.headers.values().all(is_sendable)
            || remote.url.template().unmarked().contains(char::is_whitespace)
        {
            return None;
        }
    }
    Some(McpServer { transport, ..server.clone() })
}

fn through_launcher(
    program: &dyn AgentProgram,
    server: &McpServer,
    draft: &Draft<'_>,
) -> Option<McpServer> {
    script::launcher(server, draft.plugin.as_ref(), |name| program.servers_inherit(name))
}
