//! How time, traffic and memory grow with what surrounds the one Skill that is wanted.

use serde_json::{Value, json};

use crate::bench::{Bench, astrabox};
use crate::measure::{median_of, peak_of, time};
use crate::repositories::{Repository, SHAPES, Shape};
use crate::table::Table;

pub fn run(bench: &Bench, table: &mut Table) {
    let generate = |shape| Repository::generated(&bench.git, shape);
    let mut measure = |work: &str, repository: &Repository, path: &str, config: &str| {
        let agent = json!({
            "program": "claude-code",
            "skills": [repository.source(bench.git.http.port, path)],
            "mcp_servers": { "s": { "command": "x" } },
        });
        table.note(format!("cold, {work}"), costs(bench, &agent, config));
    };

    let shape = SHAPES[0];
    let usual = generate(Shape { name: "one/usual", ..shape });
    let skill = &usual.skills[1];
    measure("1 Skill of a repository of 11 MB", &usual, skill, "{}");

    let wide = generate(Shape { name: "one/wide", skills: shape.skills * 10, ..shape });
    measure("the same Skill, with ten times the other files", &wide, skill, "{}");

    let old = generate(Shape { name: "one/old", commits: 10, ..shape });
    measure("the same Skill, with ten times the history", &old, skill, "{}");

    let config = large_config();
    let work = format!("the same Skill, with a `.claude.json` of {} MB", config.len() / 1_000_000);
    measure(&work, &usual, skill, &config);

    let many = generate(Shape { name: "one/many", skills: 1000, files: 3, size: 4000, commits: 1 });
    measure("1,000 Skills of 3 files", &many, "plugins", "{}");
}

/// What it takes to prepare an Agent into a home that has this `.claude.json`.
fn costs(bench: &Bench, agent: &Value, config: &str) -> String {
    let new_desk = || {
        let desk = bench.desk(agent);
        testkit::write(desk.join("home/.claude.json"), config);
        desk
    };
    let cold = median_of(5, || time(&mut astrabox(&new_desk(), "prepare --home home")));
    bench.git.take_sent();
    let desk = new_desk();
    let memory = peak_of(&mut astrabox(&desk, "prepare --home home"));
    let again = median_of(5, || time(&mut astrabox(&desk, "prepare --home home")));
    let sent = bench.git.take_sent() / 1000;
    format!("{cold:.0} ms, {sent} kB sent, {memory:.0} MB of memory; unchanged, {again:.1} ms")
}

/// A `.claude.json` with the history of 20,000 projects.
pub fn large_config() -> String {
    let project = |index| {
        let prompt = String::from_utf8(testkit::prose(index, 350)).unwrap();
        let state = json!({ "allowedTools": [], "cost": 0.25, "history": [{ "display": prompt }] });
        (format!("/work/{index}"), state)
    };
    let projects: Value = (0..20_000).map(project).collect();
    format!("{:#}", json!({ "projects": projects }))
}
