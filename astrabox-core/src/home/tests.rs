//! Commits that are stopped at every step, among the user's own edits.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::program::{Layout, Registry};
use crate::{Agent, Document, File, Home, Plan, Pointer, Resolved, Skill};

/// A server and a Skill of two files for each name, all marked with the version.
fn plan(names: &[&str], version: u8) -> Plan {
    let servers: BTreeMap<_, _> =
        names.iter().map(|name| (name, json!({ "command": format!("v{version}") }))).collect();
    let agent =
        Agent::parse(&Document::from_value(&json!({ "program": "codex", "mcp_servers": servers })))
            .unwrap();
    let skill = |name: &&str| {
        let files = ["SKILL.md", "lib/x"]
            .map(|path| (path.parse().unwrap(), File::new(format!("v{version}"))));
        Skill {
            name: name.parse().unwrap(),
            origin: Pointer::ROOT,
            source: None,
            files: files.into_iter().collect(),
        }
    };
    let resolved = Resolved {
        servers: agent.mcp_servers.into_values().collect(),
        skills: names.iter().map(skill).collect(),
        ..Resolved::default()
    };
    Plan::build(Registry::default().get("codex").unwrap(), &resolved, &Layout::default()).0
}

/// Returns whether the commit ran to its end.
fn apply(plan: &Plan, root: &tempfile::TempDir, steps: isize) -> bool {
    plan.apply(&Home { fuse: steps.into(), ..Home::open(root).unwrap() }).is_ok()
}

const CONFIG: (&str, &str) = (".codex/config.toml", "# mine\n[mcp_servers.mine]\ncommand = 'x'\n");

fn home() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    testkit::write(root.path().join(CONFIG.0), CONFIG.1);
    root
}

#[test]
fn after_a_stop_at_any_step_each_skill_is_whole_and_the_next_run_knows_what_is_ours() {
    for (steps, finish) in (0..).flat_map(|steps| [(steps, true), (steps, false)]) {
        let root = home();
        assert!(apply(&plan(&["a", "b", "c"], 1), &root, isize::MAX));
        testkit::write(root.path().join(".agents/skills/b/notes"), "my notes");
        let update = plan(&["a", "b", "d"], 2);
        let ended = apply(&update, &root, steps);
        for name in ["a", "b"] {
            let skill = testkit::snapshot(root.path().join(".agents/skills").join(name));
            assert_eq!(skill["SKILL.md"], skill["lib/x"]);
        }
        if finish {
            assert!(update.apply(&Home::open(&root).unwrap()).unwrap().diagnostics.is_empty());
            assert!(testkit::visible(&root).values().all(|text| !text.contains("v1")));
        }
        assert!(apply(&plan(&[], 0), &root, isize::MAX));
        assert_eq!(testkit::visible(&root), testkit::visible(home()), "after {steps} steps");
        assert!(testkit::snapshot(&root).values().any(|text| text == "my notes"));
        if ended && !finish {
            assert!(steps > 6);
            return;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_prepares_edits_and_stops_ends_like_one_clean_prepare(
        events in prop::collection::vec((prop::sample::subsequence(&["a", "b", "c"], 0..=3), 1..3u8, 0..12isize, 0..4u8), 1..7),
    ) {
        let (root, mut written) = (home(), Vec::new());
        for (index, (names, version, steps, edit)) in events.into_iter().enumerate() {
            apply(&plan(&names, version), &root, steps);
            let (mark, skill) = (format!("edit-{index}"), root.path().join(".agents/skills/a"));
            let config = std::fs::read_to_string(root.path().join(CONFIG.0)).unwrap();
            // An edit to something that is not yet recorded as landed makes it the user's own.
            let settled = !testkit::snapshot(&root).get(".astrabox/ledger.json").is_some_and(|text| text.contains("intended"));
            match edit {
                0 if skill.exists() => testkit::write(skill.join(&mark), &mark),
                1 if skill.exists() && settled => testkit::write(skill.join("lib/x"), testkit::snapshot(&skill)["lib/x"].clone() + &mark),
                2 if config.contains("\"v1\"") && settled => testkit::write(root.path().join(CONFIG.0), config.replacen("\"v1\"", &format!("\"{mark}\""), 1)),
                _ => continue,
            }
            written.push(mark);
        }
        let (last, clean) = (plan(&["b"], 3), home());
        prop_assert!(apply(&last, &root, isize::MAX) && apply(&last, &clean, isize::MAX));
        prop_assert_eq!(testkit::visible(&root), testkit::visible(&clean));
        let all = testkit::snapshot(&root);
        prop_assert!(written.iter().all(|mark| all.values().any(|text| text.contains(mark))));
    }
}
