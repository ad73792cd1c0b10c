//! Instructions, subagents, commands and hooks as Claude Code's files.

use serde_json::json;

use crate::agent::{Command, Hook, Piece, Subagent};
use crate::files::{File, FileTree};
use crate::format::with_frontmatter;
use crate::program::builtin::put;
use crate::program::{Draft, markdown};

/// The plugin that holds an Agent's own hooks. In the Skills' directory it loads whatever becomes
/// of `settings.json`, which one wrong value makes Claude Code drop. No Skill's name has a `_`.
pub(super) const HOOKS_PLUGIN: &str = "astrabox_hooks";

/// A first line of `---` would start frontmatter, which can hold a rule back.
pub(super) fn rule_file(text: &str) -> File {
    let gap = if text.starts_with("---") { "\n" } else { "" };
    File::new(format!("{gap}{}", markdown::protect(text)))
}

pub(super) fn subagent_file(subagent: &Subagent, draft: &mut Draft<'_>) -> File {
    const ALIASES: [&str; 5] = ["inherit", "sonnet", "opus", "haiku", "fable"];
    let Subagent { name, description, instructions, tools, model } = subagent;
    let model = match model.as_deref() {
        Some(model) if ALIASES.contains(&model) || model.starts_with("claude") => Some(model),
        _ => draft.subagent_model(subagent),
    };
    // Each of Claude Code's own tools has a capital.
    let is_foreign =
        |tool: &&str| tool.starts_with(char::is_lowercase) && !tool.starts_with("mcp__");
    let foreign = Vec::from_iter(tools.iter().flatten().map(String::as_str).filter(is_foreign));
    if !foreign.is_empty() {
        draft.differs(&format!("gives the subagent no {}", foreign.join(", ")));
    }
    let fields = [
        ("name", json!(name)),
        ("description", json!(description)),
        ("tools", json!(tools)),
        ("model", json!(model)),
    ];
    File::new(with_frontmatter(&fields, instructions))
}

pub(super) fn command_file(command: &Command) -> File {
    let fields = [
        ("description", json!(command.description)),
        ("argument-hint", json!(command.argument_hint)),
        ("disable-model-invocation", json!(command.is_for_users_only.then_some(true))),
    ];
    let prompt: String = command.pieces().iter().map(Piece::spell).collect();
    File::new(with_frontmatter(&fields, &prompt))
}

pub(super) fn hooks_file<'a>(hooks: impl IntoIterator<Item = &'a Hook>) -> File {
    File::json(&json!({ "hooks": Hook::to_settings(hooks) }))
}

pub(super) fn hooks_plugin(hooks: &[&Hook]) -> FileTree {
    let mut files = FileTree::default();
    put(&mut files, ".claude-plugin/plugin.json", File::json(&json!({ "name": HOOKS_PLUGIN })));
    put(&mut files, "hooks/hooks.json", hooks_file(hooks.iter().copied()));
    files
}
