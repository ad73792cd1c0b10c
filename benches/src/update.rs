//! Preparing again after one commit, beside git.

use std::cell::Cell;
use std::process::Command;

use astrabox::Cache;
use serde_json::json;

use crate::bench::{Bench, astrabox};
use crate::link;
use crate::measure::{self, medians, time};
use crate::repositories::Repository;
use crate::table::{Comparison, Table};

pub fn run(bench: &Bench, table: &mut Table) {
    let port = link::start(bench.git.http.port);
    let [first, _, third] = &bench.repositories;
    for repository in [first, third] {
        compare(bench, repository, port, table);
    }
}

/// The Agent has all Skills in a folder, on the default branch. Each commit changes one SKILL.md.
fn compare(bench: &Bench, repository: &Repository, port: u16, table: &mut Table) {
    let url = repository.url(port);
    let folder = repository.skills[0].split('/').next().unwrap();
    let desk =
        bench.desk(&json!({ "program": "claude-code", "skills": [format!("{url}#{folder}")] }));
    measure::run(&mut astrabox(&desk, "prepare --home home"));
    measure::run(
        Command::new("git").args(["clone", "-q", "--depth", "1", &url, "clone"]).current_dir(&desk),
    );

    let cached = || Cache::new(desk.join("cache")).usage().unwrap().bytes;
    let costs = Cell::new((0, 0));
    let time_ours = || {
        repository.add_line(&format!("{}/SKILL.md", repository.skills[1]));
        let before = cached();
        bench.git.take_sent();
        let time = time(&mut astrabox(&desk, "prepare --home home"));
        costs.set((bench.git.take_sent(), cached() - before));
        time
    };
    let time_git = || {
        let script = "git fetch -q --depth 1 origin HEAD && git reset -q --hard FETCH_HEAD";
        time(Command::new("sh").args(["-c", script]).current_dir(desk.join("clone")))
    };
    let [ours, git] = medians(11, [&time_ours, &time_git]);

    let work = format!("after one commit, {} Skills, 30 ms, 100 Mbit/s", repository.skills.len());
    table.add(Comparison::of_time(&work, ours, "git", git).with_target(1.3));
    let (sent, cached) = costs.get();
    table.note(work, format!("{} kB sent, {} kB more cache", sent / 1000, cached / 1000));
}
