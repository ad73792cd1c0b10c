//! Commits that are stopped at every step, among the user's own edits.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use serde_json::json;

use crate::agent::{Agent, Skill};
use crate::diagnostic::Pointer;
use crate::document::Document;
use crate::files::File;
use crate::home::{Home, Report};
use crate::links::LinkStore;
use crate::plan::{Plan, Resolved, Target};
use crate::program::{Layout, Registry};

/// A server and a Skill of two files for each name, all marked with the version.
fn plan(names: &[&str], version: u8) -> Plan {
    plan_for(Layout::default(), names, version)
}

fn plan_for(layout: Layout, names: &[&str], version: u8) -> Plan {
    let servers: BTreeMap<_, _> =
        names.iter().map(|name| (name, json!({ "command": format!("v{version}") }))).collect();
    let agent =
        Agent::parse(&Document::from_value(&json!({ "program": "codex", "mcp_servers": servers })))
            .unwrap();
    let skill = |name: &&str| {
        let files = ["SKILL.md", "lib/x"]
            .map(|path| (path.parse().unwrap(), File::new(format!("v{version}"))));
        Skill::new(name.parse().unwrap(), Pointer::ROOT, files.into_iter().collect())
    };
    let resolved = Resolved {
        servers: agent.mcp_servers.into_values().collect(),
        skills: names.iter().map(skill).collect(),
        ..Resolved::default()
    };
    Plan::build(
        Registry::default().get("codex").unwrap(),
        &resolved,
        &Target { layout, ..Target::default() },
    )
    .0
}

/// Returns whether the commit ran to its end.
fn apply(plan: &Plan, root: &tempfile::TempDir, steps: isize) -> bool {
    let steps_left = AtomicIsize::new(steps);
    let at_step = Box::new(move || steps_left.fetch_sub(1, Relaxed) > 0);
    plan.apply(&Home { at_step, ..Home::open(root).unwrap() }).is_ok()
}

/// Applies a plan, with `interfere` run just before one of its steps. Returns `None` if there are
/// fewer steps.
fn apply_with_interference(
    plan: &Plan,
    root: &tempfile::TempDir,
    step: isize,
    interfere: fn(&Path),
) -> Option<Report> {
    let steps_left = Arc::new(AtomicIsize::new(step));
    let counter = steps_left.clone();
    let path = root.path().to_owned();
    let at_step = Box::new(move || {
        if counter.fetch_sub(1, Relaxed) == 0 {
            interfere(&path);
        }
        true
    });
    let report = plan.apply(&Home { at_step, ..Home::open(root).unwrap() }).unwrap();
    (steps_left.load(Relaxed) < 0).then_some(report)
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
            let warnings = update.apply(&Home::open(&root).unwrap()).unwrap().diagnostics;
            assert!(
                warnings.iter().all(|warning| warning.message.contains("saved/1/.agents/skills/b"))
            );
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

#[test]
fn after_a_stop_at_any_step_between_copies_and_links_the_next_run_reaches_either() {
    let store = tempfile::tempdir().unwrap();
    let linked = Layout::default().linked_to(LinkStore::new(&store).unwrap());
    let plans = [
        plan(&["a", "b"], 1),
        plan_for(linked.clone(), &["a", "b"], 1),
        plan_for(linked, &["a"], 2),
    ];
    for [from, stopped, last] in [[0, 1, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 2, 0], [0, 2, 1]]
    {
        let clean = home();
        assert!(apply(&plans[last], &clean, isize::MAX));
        for steps in 0.. {
            let root = home();
            assert!(apply(&plans[from], &root, isize::MAX));
            let ended = apply(&plans[stopped], &root, steps);
            let report = plans[last].apply(&Home::open(&root).unwrap()).unwrap();
            let case = format!("{from}, {stopped} for {steps} steps, {last}");
            assert!(report.diagnostics.is_empty(), "{case}: {}", report.diagnostics);
            assert_eq!(testkit::visible(&root), testkit::visible(&clean), "{case}");
            if ended {
                break;
            }
        }
    }
}

#[test]
fn a_file_that_is_written_into_a_skill_at_any_step_of_its_update_is_kept_or_saved() {
    let write_notes =
        |home: &Path| testkit::write(home.join(".agents/skills/a/lib/notes"), "my notes");
    for step in 0.. {
        let root = home();
        assert!(apply(&plan(&["a"], 1), &root, isize::MAX));
        let Some(report) = apply_with_interference(&plan(&["a"], 2), &root, step, write_notes)
        else {
            return assert!(step > 4);
        };
        let saved = report.changes.iter().find_map(|change| change.saved.as_ref());
        let holder = saved.map_or(".agents/skills/a", |saved| saved.as_str());
        assert_eq!(
            testkit::snapshot(root.path().join(holder))["lib/notes"],
            "my notes",
            "step {step}"
        );
    }
}

#[test]
fn a_save_of_the_programs_at_any_step_is_kept_and_our_changes_are_made_too() {
    let save = |home: &Path| {
        let config = home.join(CONFIG.0);
        let next = home.join("next");
        testkit::write(
            &next,
            format!("saved = true\n{}", std::fs::read_to_string(&config).unwrap()),
        );
        std::fs::rename(next, config).unwrap();
    };
    let update = plan(&["a", "c"], 2);
    for step in 0.. {
        let root = home();
        assert!(apply(&plan(&["a", "b"], 1), &root, isize::MAX));
        let foreseen = update.diff(&Home::open(&root).unwrap()).unwrap();
        let Some(report) = apply_with_interference(&update, &root, step, save) else {
            return assert!(step > 4);
        };
        let config = std::fs::read_to_string(root.path().join(CONFIG.0)).unwrap();
        assert!(config.starts_with("saved = true\n"), "step {step}: {config}");
        assert!(!config.contains("v1"), "step {step}: {config}");
        assert_eq!(report.changes.len(), foreseen.changes.len(), "step {step}");
    }
}

/// A prepare that may be stopped, and then an edit of someone's.
#[derive(Clone, Debug)]
struct Event {
    names: Vec<&'static str>,
    version: u8,
    steps: isize,
    edit: Edit,
}

#[derive(Clone, Copy, Debug)]
enum Edit {
    AddFile,
    ChangeFile,
    ChangeServer,
    Nothing,
}

fn any_event() -> impl Strategy<Value = Event> {
    let names = prop::sample::subsequence(&["a", "b", "c"], 0..=3);
    let edit =
        prop::sample::select(&[Edit::AddFile, Edit::ChangeFile, Edit::ChangeServer, Edit::Nothing]);
    (names, 1..3u8, 0..12isize, edit).prop_map(|(names, version, steps, edit)| Event {
        names,
        version,
        steps,
        edit,
    })
}

/// Writes `mark` into the home. Returns `false` if there is nothing to make this edit to.
fn make_edit(edit: Edit, home: &Path, mark: &str) -> bool {
    let skill = home.join(".agents/skills/a");
    let config = std::fs::read_to_string(home.join(CONFIG.0)).unwrap();
    // An edit to something that is not yet recorded as written makes it the user's own.
    let ledger = std::fs::read_to_string(home.join(".astrabox/ledger.json")).unwrap_or_default();
    let is_recorded = !ledger.contains("intended");
    match edit {
        Edit::AddFile if skill.exists() => testkit::write(skill.join(mark), mark),
        Edit::ChangeFile if skill.exists() && is_recorded => {
            let path = skill.join("lib/x");
            testkit::write(&path, std::fs::read_to_string(&path).unwrap() + mark);
        }
        Edit::ChangeServer if config.contains("\"v1\"") && is_recorded => {
            let edited = config.replacen("\"v1\"", &format!("\"{mark}\""), 1);
            testkit::write(home.join(CONFIG.0), edited);
        }
        _ => return false,
    }
    true
}

proptest! {
    #![proptest_config(testkit::seeded(60))]

    #[test]
    fn any_order_of_prepares_edits_and_stops_ends_like_one_clean_prepare(
        events in prop::collection::vec(any_event(), 1..7),
    ) {
        let root = home();
        let mut marks = Vec::new();
        for (index, event) in events.into_iter().enumerate() {
            apply(&plan(&event.names, event.version), &root, event.steps);
            let mark = format!("edit-{index}");
            if make_edit(event.edit, root.path(), &mark) {
                marks.push(mark);
            }
        }
        let last = plan(&["b"], 3);
        let clean = home();
        prop_assert!(apply(&last, &root, isize::MAX));
        prop_assert!(apply(&last, &clean, isize::MAX));
        prop_assert_eq!(testkit::visible(&root), testkit::visible(&clean));

        let kept: String = testkit::snapshot(&root).into_values().collect();
        for mark in marks {
            prop_assert!(kept.contains(&mark), "{} is lost", mark);
        }
    }
}
