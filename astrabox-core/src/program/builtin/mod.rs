//! The built-in programs, one module each. What each assumes is tested against the real program by
//! the conformance suite.

mod claude_code;
mod codex;
mod copilot_cli;
mod deepseek_harness;
mod gemini_cli;
mod hermes;
mod opencode;
mod package_source;
mod pi;
mod shell;

use crate::program::Registry;

impl Default for Registry {
    fn default() -> Self {
        Self::empty()
            .with(claude_code::ClaudeCode)
            .with(codex::Codex)
            .with(copilot_cli::CopilotCli)
            .with(deepseek_harness::DeepSeekHarness)
            .with(gemini_cli::GeminiCli)
            .with(hermes::Hermes)
            .with(opencode::OpenCode::One)
            .with(opencode::OpenCode::Two)
            .with(pi::Pi)
            .with(shell::Shell)
    }
}

/// Sets a key of a server's entry, if there is a value for it.
fn put(entry: &mut serde_json::Value, key: &str, value: Option<impl Into<serde_json::Value>>) {
    if let Some(value) = value {
        entry[key] = value.into();
    }
}

/// A server's excluded tools, unless an include list already leaves them out.
fn excluded(tools: &crate::agent::ToolFilter) -> Option<Vec<&str>> {
    (tools.include.is_none() && !tools.exclude.is_empty())
        .then(|| tools.exclude.iter().map(String::as_str).collect())
}

/// A name as it appears in a tool's, where all but letters, digits, `-` and `_` become `_`.
fn model_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
