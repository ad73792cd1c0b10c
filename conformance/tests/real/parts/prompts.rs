//! Instructions, subagents and commands reach the model as they were written.

use astrabox::agent::PartKind;
use serde_json::json;

use super::{USERS_RULE, WholeAgent};
use crate::launch::Launch;
use crate::model::{Call, Transcript};
use crate::sandbox::Form;

async fn instructions_add_to_the_users_own(program: &'static str) {
    let WholeAgent { sandbox, .. } = WholeAgent::prepare(program).await;
    for folder in [&sandbox.project, &sandbox.home] {
        testkit::write(folder.join("word"), "zebra-imported");
    }
    let seen = sandbox.run_as(Launch::USUAL, Vec::new());
    let rest = ", pay $5.00, and keep ${HOME} and {{x}} as they are.";
    let spellings = ["@word", "`@word`"].map(|word| format!("zebra-rules: ask {word}{rest}"));
    assert!(spellings.iter().any(|text| seen.mentions(text)));
    assert!(seen.mentions(USERS_RULE));
    assert!(!seen.mentions("zebra-imported"));
}

impl WholeAgent {
    /// What a subagent's model sees when it makes these calls. Some programs don't wait for it.
    fn delegate(&self, name: &str, calls: Vec<Call>) -> Transcript {
        let sandbox = &self.sandbox;
        sandbox.model.script_subagent(calls);
        sandbox.run_as(Launch::USUAL, vec![sandbox.start_subagent(name), sandbox.shell("sleep 4")]);
        let seen = sandbox.model.take_subagent_transcript();
        assert!(seen.reached_the_model() && seen.made_every_call(), "{name}: {:?}", seen.results);
        seen
    }

    /// What the model gets for `/name one two`, or for loading the Skill that stands for it.
    fn start_command(&self, name: &str) -> Transcript {
        let sandbox = &self.sandbox;
        let is_loaded_by_the_model = matches!(sandbox.program, "copilot-cli" | "hermes");
        let load = is_loaded_by_the_model.then(|| sandbox.load_skill(name, ""));
        let launch = Launch { prompt: &format!("/{name} one two"), ..Launch::USUAL };
        sandbox.run_as(launch, Vec::from_iter(load))
    }
}

async fn subagents_are_guarded_and_get_only_their_tools(program: &'static str, form: Form) {
    let whole = WholeAgent::in_form(program, form).await;
    let has_subagents = whole.declaration.takes(PartKind::Subagent);
    assert_eq!(whole.is_left_out("/subagents/0"), !has_subagents);
    assert_eq!(whole.is_left_out("/subagents/1"), !has_subagents || program == "codex");
    if !has_subagents {
        return;
    }
    let sandbox = &whole.sandbox;
    let calls = vec![sandbox.shell("touch forbidden"), ("box", "wipe", json!({}))];
    let helper = whole.delegate("helper", calls);
    assert!(helper.mentions("zebra-subagent-prompt: pay $5.00, and keep {{x}}."));
    assert!(helper.results[0].contains("zebra-no-shell"), "{:?}", helper.results);
    assert!(helper.results[1].contains("zebra-kit-guard"), "{:?}", helper.results);
    assert!(!helper.ever_mentions("zebra-not-yet"));

    whole.delegate(&whole.plugin_part(PartKind::Subagent), Vec::new());
    if whole.is_left_out("/subagents/1") {
        return;
    }
    let reader = whole.delegate("reader", vec![("tools", "nap", json!({}))]);
    assert!(reader.results[0].contains("slept well"), "{:?}", reader.results);
    assert!(reader.offers("", sandbox.read_file("").1));
    let others = [sandbox.shell(""), sandbox.write_file("", ""), sandbox.edit_file("", "", "")];
    let others = others.map(|(server, tool, _)| (server, tool));
    for (server, tool) in others.into_iter().chain([("tools", "wipe"), ("open", "nap")]) {
        assert!(!reader.offers(server, tool), "{server} {tool}");
    }
}

async fn commands_are_expanded_or_are_skills(program: &'static str, form: Form) {
    let whole = WholeAgent::in_form(program, form).await;
    let arguments =
        if whole.declaration.takes(PartKind::Command) { "one two" } else { "$ARGUMENTS" };
    let seen = whole.start_command("ship");
    assert!(seen.ever_mentions(&format!("zebra-ship [{arguments}] with ${{HOME}} and {{{{x}}}}")));
    assert!(seen.mentions("one two"));
    let seen = whole.start_command(&whole.plugin_part(PartKind::Command));
    assert!(seen.ever_mentions(&format!("zebra-pack [{arguments}]")));

    // Where this one is a Skill, the model may load it.
    let sandbox = &whole.sandbox;
    let is_skill = sandbox.warnings.iter().any(|found| found.path.as_str() == "/commands/1");
    let seen = if is_skill {
        sandbox.run_as(Launch::USUAL, vec![sandbox.load_skill("pay", "")])
    } else {
        whole.start_command("pay")
    };
    assert!(seen.ever_mentions("zebra-pay $5.00 !{touch ran} for "));
    assert!(!sandbox.project.join("ran").exists());
}

crate::on_each_program! {
    instructions_add_to_the_users_own;
    both ways:
    commands_are_expanded_or_are_skills,
    subagents_are_guarded_and_get_only_their_tools,
}
