//! A subagent's Markdown file, in any program's format.

use std::collections::BTreeSet;

use astrabox_core::agent::{PartName, PluginFormat, Subagent};
use astrabox_core::internal::claude_tool_name;
use serde_json::Value;

use super::Markdown;
use crate::failure::Failure;

/// The keys that are read, and `color`, which changes nothing that a subagent does.
pub(crate) const KEYS: &[&str] =
    &["name", "description", "tools", "disallowedTools", "readonly", "model", "color"];

const READING_TOOLS: [&str; 6] = ["Read", "Grep", "Glob", "WebFetch", "WebSearch", "Skill"];
const CHANGING_TOOLS: [&str; 3] = ["Bash", "Write", "Edit"];
/// Before a `/`, any other word names an MCP server.
const COPILOT_TOOL_SETS: [&str; 7] =
    ["agent", "edit", "execute", "read", "search", "vscode", "web"];

/// `file_name` is the name that the subagent has by its place.
pub(crate) fn read(
    file: &Markdown<'_>,
    file_name: &str,
    format: PluginFormat,
) -> Result<Subagent, Failure> {
    // Its limits would be lost with the rest.
    if file.front.is_none() && file.body.trim_start().starts_with("---") {
        let help = "put `name`, `description` and `tools` between two lines of `---`";
        return Err(Failure::content("its frontmatter can't be read", help));
    }
    let name = file.text("name").and_then(|name| PartName::nearest(&name));
    let name = name.or_else(|| PartName::nearest(file_name));
    let name = name.ok_or_else(|| Failure::content("it has no usable name", "give it a `name`"))?;
    let description = file.text("description").unwrap_or_else(|| format!("The subagent {name}."));
    // Several programs skip a subagent whose prompt is empty.
    let instructions = if file.body.trim().is_empty() { &description } else { file.body };
    let mut subagent = Subagent::new(&name, description.clone(), instructions.to_owned());
    subagent.tools = tools(file, format);
    subagent.model = file.text("model");
    Ok(subagent)
}

/// A subagent's own hooks are not carried over, so one that they guard must not be installed.
pub(super) fn refuse_guards(file: &Markdown<'_>) -> Result<(), Failure> {
    let hooks = file.front.as_ref().and_then(|front| front.get("hooks"));
    if hooks.is_some_and(|hooks| hooks.to_string().contains("PreToolUse")) {
        let help = "move the hook into the Agent's `hooks`";
        return Err(Failure::content("its own `PreToolUse` hook wouldn't take effect", help));
    }
    Ok(())
}

/// Every way to limit a subagent, as one list of what is left. It may be narrower than the
/// original, and is never wider.
fn tools(file: &Markdown<'_>, format: PluginFormat) -> Option<Vec<String>> {
    let listed = |key| listed_tools(file, key, format);
    let mut denied = listed("disallowedTools").unwrap_or_default();
    if file.is_true("readonly") {
        denied.extend(CHANGING_TOOLS.map(str::to_owned));
    }
    let usual =
        || Vec::from_iter(READING_TOOLS.into_iter().chain(CHANGING_TOOLS).map(str::to_owned));
    let mut tools = match listed("tools").filter(|tools| !tools.iter().any(|tool| tool == "*")) {
        Some(tools) => tools,
        None if denied.is_empty() => return None,
        None => usual(),
    };
    let denied: BTreeSet<&str> = denied.iter().map(|tool| stem(tool)).collect();
    tools.retain(|tool| !overlaps(stem(tool), &denied));
    Some(tools)
}

/// A tool's name without a pattern, so that denying `Bash(rm:*)` takes all of `Bash`.
fn stem(tool: &str) -> &str {
    let name = tool.split(['(', '*']).next().unwrap_or_default();
    &name[..name.floor_char_boundary(256)]
}

/// Denying `mcp__a__one` takes all of `mcp__a`, and the other way round.
fn overlaps(tool: &str, denied: &BTreeSet<&str>) -> bool {
    if !tool.starts_with("mcp__") {
        return denied.contains(tool);
    }
    let has_narrower = denied.range(tool..).next().is_some_and(|next| next.starts_with(tool));
    has_narrower || tool.char_indices().any(|(end, _)| denied.contains(&tool[..end]))
}

/// A list that is there but can't be read counts as empty.
fn listed_tools(file: &Markdown<'_>, key: &str, format: PluginFormat) -> Option<Vec<String>> {
    let names = match file.front.as_ref()?.get(key)? {
        Value::Null => return None,
        Value::String(text) => Subagent::split_tools(&text.replace(['[', ']', '"', '\''], "")),
        Value::Array(items) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        _ => Vec::new(),
    };
    Some(names.iter().flat_map(|name| as_claude_names(name, format)).collect())
}

/// A name that nothing here knows stays as it is, and no program is given that tool.
fn as_claude_names(name: &str, format: PluginFormat) -> Vec<String> {
    // The standard has no subagents. Those in such plugins are written for Copilot.
    let format = if format == PluginFormat::AgentPlugins { PluginFormat::Copilot } else { format };
    if format == PluginFormat::Copilot
        && let Some(tools) = copilot_tools(name)
    {
        return tools.iter().map(ToString::to_string).collect();
    }
    let server_and_tool = match format {
        PluginFormat::Copilot => {
            name.split_once('/').filter(|(set, _)| !COPILOT_TOOL_SETS.contains(set))
        }
        PluginFormat::Gemini => name.strip_prefix("mcp_").and_then(|rest| rest.split_once('_')),
        _ => None,
    };
    vec![match server_and_tool {
        Some((server, tool)) => format!("mcp__{server}__{tool}"),
        None => claude_tool_name(format, name).unwrap_or(name).to_owned(),
    }]
}

/// What a set of tools, or a tool of Copilot's in VS Code, is on Claude Code.
fn copilot_tools(name: &str) -> Option<&'static [&'static str]> {
    Some(match name {
        "read" | "read/readFile" | "codebase" => &["Read"],
        "search" | "search/codebase" => &["Grep", "Glob"],
        "search/textSearch" => &["Grep"],
        "search/fileSearch" | "search/listDirectory" => &["Glob"],
        "edit" | "editFiles" | "edit/editFiles" => &["Edit", "Write"],
        "execute" | "execute/runInTerminal" | "shell" | "runCommands" => &["Bash"],
        "web" | "fetch" | "web/fetch" => &["WebFetch"],
        "agent" | "agent/runSubagent" => &["Agent"],
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools_of(head: &str, format: PluginFormat) -> Option<String> {
        let text = format!("---\nname: a\n{head}\n---\nPrompt");
        Some(read(&Markdown::parse(&text), "a", format).ok()?.tools?.join(" "))
    }

    #[test]
    fn every_way_to_limit_tools_gives_one_list() {
        for (head, format, tools) in [
            ("tools: Read, Bash", PluginFormat::Claude, "Read Bash"),
            ("tools: Read #Bash, Write", PluginFormat::Claude, "Read"),
            ("tools: Read, Bash\nreadonly: Yes # always", PluginFormat::Claude, "Read"),
            ("tools: []", PluginFormat::Claude, ""),
            ("tools: {read: true}", PluginFormat::Claude, ""),
            (
                "tools: Read, Bash, mcp__a\ndisallowedTools: Bash(rm:*), mcp__a__b",
                PluginFormat::Claude,
                "Read",
            ),
            ("readonly: true", PluginFormat::Cursor, "Read Grep Glob WebFetch WebSearch Skill"),
            ("tools: [search, github/*]", PluginFormat::Copilot, "Grep Glob mcp__github__*"),
            (
                "tools: [read/readFile, execute/runInTerminal, read/problems, github/x]",
                PluginFormat::AgentPlugins,
                "Read Bash read/problems mcp__github__x",
            ),
            ("tools: [read_file, mcp_a_b_c]", PluginFormat::Gemini, "Read mcp__a__b_c"),
        ] {
            assert_eq!(tools_of(head, format).as_deref(), Some(tools), "{head}");
        }
        assert_eq!(tools_of("tools: ['*']", PluginFormat::Copilot), None);
    }
}
