//! What a Skill or a command has its program run, without the model asking for it.

use serde_json::Value;

use super::command::shell_commands;
use crate::format::Frontmatter;

/// The code in the text of a Skill or a command.
#[derive(Clone, Debug, Default)]
pub(crate) struct PromptCode {
    /// The `hooks` of its frontmatter.
    pub hooks: Option<Value>,
    pub shell_commands: Vec<String>,
}

impl PromptCode {
    pub(crate) fn of(text: &str) -> Self {
        let hooks = || Frontmatter::parse(text.as_bytes()).ok()?.get("hooks").cloned();
        // Few Skills have any, and a search costs less than a parse. A key may be spelled with
        // escapes.
        let head = text.split("\n---\n").next().unwrap_or(text);
        let may_have_hooks =
            text.contains("hooks") || head.contains('\\') || !text.starts_with("---");
        Self { hooks: may_have_hooks.then(hooks).flatten(), shell_commands: shell_commands(text) }
    }
}
