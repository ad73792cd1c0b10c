//! What works headless when the embedder approves nothing.

use astrabox::agent::PartKind;
use serde_json::json;

use super::WholeAgent;
use crate::launch::Launch;
use crate::model::Transcript;
use crate::sandbox::Form;

const UNAPPROVED: Launch<'_> = Launch { approves_all: false, ..Launch::USUAL };

/// The other programs run every MCP tool unasked.
const ASKING: [&str; 4] = ["claude-code", "codex", "copilot-cli", "gemini-cli"];

impl WholeAgent {
    /// Whether an inspector's tool runs, when the program has these further arguments.
    fn can_call(&self, server: &'static str, tool: &'static str, arguments: &[&str]) -> bool {
        let mut command = self.sandbox.prompt_command(UNAPPROVED);
        command.args(arguments);
        let is_offered = self.sandbox.run_command(&mut command, Vec::new()).offers(server, tool);
        let has_run = |seen: Transcript| {
            seen.results[0].contains("seen:") || seen.results[0].contains("slept well")
        };
        is_offered
            && has_run(self.sandbox.run_command(&mut command, vec![(server, tool, json!({}))]))
    }
}

async fn auto_approve_grants_what_it_names_and_no_more(program: &'static str) {
    let whole = WholeAgent::prepare(program).await;
    assert!(whole.can_call("tools", "nap", &[]));
    assert!(whole.can_call("open", "inspect", &[]));
    assert_eq!(whole.can_call("tools", "inspect", &[]), !ASKING.contains(&program));
    assert_eq!(whole.can_call("box", "inspect", &[]), !ASKING.contains(&program));
}

#[tokio::test]
async fn auto_approve_never_beats_a_denial() {
    for (program, denial) in [
        ("claude-code", &["--disallowedTools", "mcp__open__inspect"][..]),
        ("codex", &["-c", "mcp_servers.open.disabled_tools=['inspect']"]),
        ("copilot-cli", &["--deny-tool", "open(inspect)"]),
        ("copilot-cli", &["--deny-tool=open"]),
        ("gemini-cli", &[]),
    ] {
        let whole = WholeAgent::prepare(program).await;
        testkit::write(
            whole.sandbox.home.join(".gemini/policies/mine.toml"),
            "[[rule]]\nmcpName = 'open'\ntoolName = 'inspect'\ndecision = 'deny'\npriority = 0\n",
        );
        assert!(!whole.can_call("open", "inspect", denial), "{program}");
    }
}

async fn a_skill_and_its_other_files_can_be_used(program: &'static str, form: Form) {
    let whole = WholeAgent::in_form(program, form).await;
    let sandbox = &whole.sandbox;
    let of_plugin = whole.plugin_part(PartKind::Skill);
    let reference = whole.installed("zebra-skill/more/reference.md");
    let notes = whole.installed("/notes.md");
    let calls = vec![
        sandbox.load_skill("zebra-skill", &whole.installed("/zebra-skill/SKILL.md")),
        sandbox.read_file(&reference),
        sandbox.load_skill(&of_plugin, &whole.installed("/zebra-kit-skill/SKILL.md")),
        sandbox.read_file(&notes),
    ];
    let seen = sandbox.run_as(UNAPPROVED, calls);
    let notes_in_home = notes.strip_prefix(sandbox.home.to_str().unwrap()).unwrap();
    for text in ["zebra-body", "zebra-reference", notes_in_home, "zebra-kit-notes"] {
        assert!(seen.ever_mentions(text), "{text}: {:#?}", seen.results);
    }
}

crate::on_each_program! {
    auto_approve_grants_what_it_names_and_no_more;
    both ways:
    a_skill_and_its_other_files_can_be_used,
}
