//! A hook means on each program what it means on Claude Code.

use serde_json::json;

use super::WholeAgent;
use crate::launch::Launch;
use crate::process::Process;
use crate::sandbox::Form;

async fn guards_block_what_they_match_and_no_more(program: &'static str, form: Form) {
    let WholeAgent { sandbox, .. } = WholeAgent::in_form(program, form).await;
    let path = |name: &str| sandbox.project.join(name).display().to_string();
    testkit::write(path("locked.txt"), "old\n");
    let cases = [
        (sandbox.shell("touch forbidden"), "zebra-no-shell"),
        (sandbox.write_file(&path("locked.new"), "new"), "zebra-no-edit"),
        (sandbox.read_file(&path("locked.txt")), "old"),
        (sandbox.edit_file(&path("locked.txt"), "old", "new"), "zebra-no-edit"),
        (("tools", "wipe", json!({})), "zebra-no-wipe"),
        (("box", "wipe", json!({})), "zebra-kit-guard"),
        (("open", "wipe", json!({})), "seen:"),
        (("box", "inspect", json!({})), "seen:"),
        (sandbox.shell("touch allowed"), ""),
        (sandbox.write_file(&path("written"), "new"), ""),
    ];
    let (calls, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let seen = sandbox.run_as(Launch::USUAL, calls);

    for (result, expected) in seen.results.iter().zip(expected) {
        assert!(result.contains(expected), "{expected}: {result}");
    }
    let files = testkit::snapshot(&sandbox.project);
    assert_eq!(Vec::from_iter(files.keys()), ["allowed", "locked.txt", "written"]);
    assert_eq!(files["locked.txt"], "old\n");
}

async fn each_event_tells_the_model_or_is_reported(program: &'static str) {
    let whole = WholeAgent::prepare(program).await;
    let seen = whole.sandbox.run_as(Launch::USUAL, vec![("tools", "nap", json!({}))]);
    for (event, text) in [
        ("SessionStart", "zebra-started"),
        ("UserPromptSubmit", "zebra-prompted"),
        ("PostToolUse", "zebra-after"),
        ("Stop", "zebra-not-yet"),
        ("SessionStart", "zebra-kit-started"),
        ("PostToolUse", "zebra-kit-after"),
    ] {
        assert_eq!(seen.ever_mentions(text), whole.has_event(event), "{text}");
        assert_eq!(whole.is_left_out(&format!("/hooks/{event}")), !whole.has_event(event));
    }
    assert!(seen.mentions("zebra-started"));
    assert_eq!(testkit::snapshot(&whole.sandbox.project)["after"], "once\n");
    assert_eq!(seen.requests.len(), 2 + usize::from(whole.has_event("Stop")));

    let launch = Launch { prompt: "hush-hush", ..Launch::USUAL };
    let mut process = Process::start(&mut whole.sandbox.prompt_command(launch));
    process.exit_code();
    let is_sent = whole.sandbox.model.take_transcript().ever_mentions("hush-hush");
    assert_eq!(is_sent, !whole.has_event("UserPromptSubmit"), "{}", process.output());
}

/// Codex would stop asking a hook whose plugin has changed since its first run.
async fn guards_hold_after_the_agent_has_changed(program: &'static str) {
    let mut whole = WholeAgent::prepare(program).await;
    let calls = vec![whole.sandbox.shell("touch forbidden"), ("box", "wipe", json!({}))];
    whole.sandbox.run_as(Launch::USUAL, calls.clone());

    let guard = &mut whole.agent["hooks"]["PreToolUse"][0]["hooks"][0];
    guard["command"] = "echo zebra-changed >&2; exit 2".into();
    guard["timeout"] = 700.into();
    whole.sandbox.prepare(&whole.agent).await;
    testkit::write(whole.installed("/notes.md").replace("notes.md", "__pycache__/a.pyc"), "");
    let seen = whole.sandbox.run_as(Launch::USUAL, calls);
    assert!(seen.results[0].contains("zebra-changed"), "{:?}", seen.results);
    assert!(seen.results[1].contains("zebra-kit-guard"), "{:?}", seen.results);
}

crate::on_each_program! {
    guards_hold_after_the_agent_has_changed,
    each_event_tells_the_model_or_is_reported;
    both ways:
    guards_block_what_they_match_and_no_more,
}
