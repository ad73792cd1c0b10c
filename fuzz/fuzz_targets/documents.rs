//! An Agent, a profile, a vault and a lock: none panics, and an Agent's normal form is stable.
#![no_main]

use astrabox_core::agent::Agent;
use astrabox_core::document::Document;
use astrabox_core::net::RuntimeProfile;
use astrabox_core::plan::{Plan, Resolved, Target};
use astrabox_core::program::Registry;
use astrabox_core::secret::StaticVault;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    for document in [Document::json(bytes), Document::yaml(bytes), Document::toml(bytes)] {
        let _ = RuntimeProfile::parse(&document);
        let _ = StaticVault::parse(&document);
        let _ = astrabox_skills::Lock::parse(&document);
        match Agent::parse(&document) {
            Ok(agent) => check_agent(&agent),
            Err(problems) => {
                for problem in problems.iter().take(4) {
                    document.excerpt(problem);
                }
            }
        }
    }
}

fn check_agent(agent: &Agent) {
    let normal_form = json!(agent);
    let read_back = Agent::parse(&Document::from_value(&normal_form)).unwrap();
    assert_eq!(json!(read_back), normal_form);

    let programs = Registry::default();
    let target = Target::default();
    for declaration in programs.declarations() {
        let program = programs.get(declaration.id).unwrap();
        let (resolved, _) = Resolved::without_fetching(agent, Some(declaration), &target);
        let (plan, problems) = Plan::build(program, &resolved, &target);
        if !problems.has_errors() {
            plan.diff_empty().unwrap();
        }
    }
}
