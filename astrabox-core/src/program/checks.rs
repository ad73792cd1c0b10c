//! The checks that follow from a program's declaration.

use std::collections::HashMap;

use super::{Declaration, Field};
use crate::agent::{McpServer, PartKind, SkillName, TransportKind};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};

impl Declaration {
    /// An `ENGINE_CAPABILITY_UNAVAILABLE` whose message goes on from the program's name.
    pub(crate) fn refusal(&self, at: &Pointer, message: &str, help: &str) -> Diagnostic {
        let message = format!("{} {message}", self.title);
        Diagnostic::error(Code::EngineCapabilityUnavailable, at, message, help)
    }

    /// The refusal of a kind of part that the program doesn't take.
    pub(crate) fn lacks(&self, kind: PartKind, at: &Pointer) -> Diagnostic {
        self.refusal(at, &format!("takes no {}", kind.plural()), "remove it")
    }

    /// Refuses a transport that the program doesn't have.
    pub(crate) fn check_transport(&self, server: &McpServer) -> Result<(), Diagnostic> {
        let kind = server.transport.kind();
        if self.transports.contains(&kind) {
            return Ok(());
        }
        let message = format!("can't connect over `{kind}`");
        let help = "use the server's Streamable HTTP endpoint, with the type `http`, or put it behind the gateway";
        Err(self.refusal(&server.origin.field(&["type"]), &message, help))
    }

    /// The fields of a server that the program doesn't honour, each with its refusal.
    pub(crate) fn lacking_fields(&self, server: &McpServer) -> Vec<(Field, Diagnostic)> {
        let refusal = |field: Field| {
            let at = server.origin.field(&field.as_str().split('.').collect::<Vec<_>>());
            let help = match server.transport.kind() {
                TransportKind::Http | TransportKind::Sse if field != Field::AutoApprove => {
                    "remove it, or put the server behind the gateway, which enforces it"
                }
                _ => "remove it",
            };
            (field, self.refusal(&at, &format!("would ignore `{}`", field.as_str()), help))
        };
        Field::of(server).filter(|field| !self.fields.contains(field)).map(refusal).collect()
    }

    /// Refuses a Skill's name that the program skips.
    pub fn check_skill(&self, name: &SkillName, at: &Pointer) -> Result<(), Diagnostic> {
        if !self.skills.reserved.contains(&name.as_str()) {
            return Ok(());
        }
        let help = "give it another name, as in `{\"source\": \"...\", \"name\": \"other\"}`";
        Err(self.refusal(at, &format!("skips a Skill named `{name}`"), help))
    }

    pub(crate) fn check_server(&self, server: &McpServer) -> Diagnostics {
        let mut problems = Diagnostics::new();
        problems.keep(self.check_transport(server));
        problems.extend(self.lacking_fields(server).into_iter().map(|(_, refusal)| refusal));
        match self.check_name(server) {
            Ok(()) => problems.extend(self.check_room(server)),
            Err(problem) => problems.push(problem),
        }
        problems
    }

    fn check_name(&self, server: &McpServer) -> Result<(), Diagnostic> {
        let name = server.name.as_str();
        let is_reserved = |pattern: &&str| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == *pattern,
        };
        if !self.names.reserved.iter().any(is_reserved) {
            return Ok(());
        }
        let message = format!("keeps the name `{name}` for itself");
        Err(self.refusal(&server.origin.pointer, &message, "rename the server"))
    }

    /// Checks that the server's name leaves room for its tools' in the names that a model gets.
    fn check_room(&self, server: &McpServer) -> Option<Diagnostic> {
        /// The longest name of a tool that models take.
        const MODEL_LIMIT: usize = 64;
        /// With less room than this, hardly any tool could be used.
        const SHORT_TOOL: usize = 8;
        /// With this much room, nearly every tool can be.
        const USUAL_TOOL: usize = 24;

        let room =
            MODEL_LIMIT.saturating_sub(self.names.tool_name_overhead + server.name.as_str().len());
        let included = server.tools.only().unwrap_or_default();
        let longest_included = included.iter().map(|tool| tool.len()).max();
        if self.export_only || room >= longest_included.unwrap_or(USUAL_TOOL) {
            return None;
        }
        let outcome =
            if self.names.truncates_tool_names { "is cut short" } else { "can't be used" };
        let message = format!(
            "leaves {room} characters for a tool's name after this server's; a longer one {outcome}"
        );
        let at = &server.origin.pointer;
        let help = "give the server a shorter name";
        if !self.names.truncates_tool_names && room < longest_included.unwrap_or(SHORT_TOOL) {
            return Some(self.refusal(at, &message, help));
        }
        let message = format!("{} {message}", self.title);
        Some(Diagnostic::warning(Code::ToolNameOverflow, at, message, help))
    }

    /// Refuses servers whose names the program can't tell apart.
    pub(crate) fn check_distinct(&self, servers: &[&McpServer]) -> Diagnostics {
        let mut problems = Diagnostics::new();
        let mut seen = HashMap::new();
        for &server in servers {
            let name = &server.name;
            let folded = self.names.fold(name.as_str());
            let Some(earlier) = seen.insert(folded, server) else { continue };
            let other = &earlier.name;
            let other_at = &earlier.origin.pointer;
            let message = if name == other {
                format!("the name `{name}` is also given by {other_at}")
            } else {
                format!("{} can't tell `{name}` from `{other}` at {other_at}", self.title)
            };
            let at = &server.origin.pointer;
            let help = "rename or remove one of them";
            problems.push(Diagnostic::error(Code::AgentMcpNameConflict, at, message, help));
        }
        problems
    }
}
