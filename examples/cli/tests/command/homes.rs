//! A home under kills, a full disk and another owner.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::git::{GitServer, Options};
use testkit::{Running, skill, snapshot, visible, within};

use crate::Desk;

/// Two versions of 15 Skills of 100 files, in a warm cache.
fn two_versions(desk: &Desk) -> GitServer {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    for version in ["v0", "v1"] {
        let file = |index: usize| match (index / 100, index % 100) {
            (name, 0) => (format!("s{name}/SKILL.md"), skill(&format!("s{name}")) + version),
            (name, file) => (format!("s{name}/{file}"), version.to_owned()),
        };
        let source =
            format!("{}@{}", repo.url, repo.commit("main", &Vec::from_iter((0..1500).map(file))));
        desk.write(version, json!({ "program": "claude-code", "skills": [source], "mcp_servers": { "s": { "command": version } } }));
        assert_eq!(desk.run(&format!("egress {version} --profile profile.yaml")).0, 0);
    }
    git
}

#[test]
fn two_hundred_kills_during_updates_of_1500_files_lose_nothing() {
    let desk = Desk::new();
    let (_git, home, original) = (two_versions(&desk), desk.0.path().join("home"), "{\"mine\": 1}");
    desk.write("home/.claude.json", original);
    let prepare = |round: u32| {
        desk.command(&format!("prepare v{} --profile profile.yaml --home home", round % 2))
    };
    assert!(prepare(0).status().unwrap().success());
    let started = Instant::now();
    assert!(prepare(1).status().unwrap().success());
    let whole = started.elapsed();
    for round in 0..200 {
        let running = Running(prepare(round).spawn().unwrap());
        // Half of the kills are spread over a run, and half come as soon as its renames have begun.
        let deadline = Instant::now() + if round % 4 < 2 { whole * round / 200 } else { whole * 2 };
        let ledger = || home.join(".astrabox/ledger.json").metadata().unwrap().ino();
        let before = ledger();
        while Instant::now() < deadline && (round % 4 < 2 || ledger() == before) {
            std::thread::sleep(Duration::from_micros(100));
        }
        drop(running);
        for name in 0..15 {
            let files = snapshot(home.join(format!(".claude/skills/s{name}")));
            assert!(
                files.len() == 100 && files.values().all(|text| text.ends_with(&files["1"])),
                "round {round}"
            );
        }
    }
    desk.write("empty", r#"{"program": "claude-code"}"#);
    assert!(
        desk.json("prepare empty --home home")["changes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|change| change["saved"].is_null())
    );
    assert_eq!(Vec::from_iter(visible(&home).into_values()), [original]);
}

#[test]
fn a_home_that_is_full_or_read_only_is_an_error_and_stays_as_it_was() {
    let desk = Desk::new();
    desk.write("agent.json", json!({ "program": "claude-code", "mcp_servers": { "s": { "command": "x" } }, "skills": [{ "name": "a", "description": "d", "instructions": "x".repeat(5000) }] }));
    desk.write("home/.claude/skills/mine/SKILL.md", skill("mine"));
    let (home, line) = (desk.0.path().join("home"), "prepare agent.json --home home --json");
    let before = snapshot(&home);
    let set_mode = |path: &str, mode| {
        std::fs::set_permissions(desk.0.path().join(path), PermissionsExt::from_mode(mode)).unwrap()
    };

    // A limit on the size of files fails a write as a full disk does, and needs no mount.
    let mut full = Command::new("sh");
    full.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f 1; exec {} {line}", env!("CARGO_BIN_EXE_astrabox")),
    ])
    .current_dir(&desk.0);
    let mut read_only = Command::new(desk.0.path().join("astrabox"));
    std::fs::copy(env!("CARGO_BIN_EXE_astrabox"), read_only.get_program()).unwrap();
    read_only.args(line.split(' ')).current_dir(&desk.0);
    if rustix::process::geteuid().is_root() {
        read_only.uid(65534).gid(65534);
    }
    [("", 0o755), ("home", 0o777), ("home/.claude", 0o777), ("home/.claude/skills", 0o555)]
        .into_iter()
        .for_each(|(path, mode)| set_mode(path, mode));
    for (mut command, mode) in [(read_only, 0o555), (full, 0o755)] {
        set_mode("home/.claude/skills", mode);
        let mut output = None;
        // A copy can't be run while a child of another test still holds it open for writing.
        assert!(within(20, || command.output().map(|done| output = Some(done)).is_ok()));
        assert_eq!(
            serde_json::from_slice::<Value>(&output.unwrap().stdout).unwrap()["diagnostics"][0]["code"],
            "HOME_UNWRITABLE"
        );
        assert_eq!(snapshot(&home), before);
    }
}

#[test]
fn what_is_written_belongs_to_the_homes_owner() {
    let desk = Desk::new();
    desk.write("agent.json", json!({ "program": "codex", "mcp_servers": { "s": { "command": "x" } }, "skills": [{ "name": "a", "description": "d", "instructions": "i" }] }));
    let home = desk.0.path().join("home");
    std::fs::create_dir(&home).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&home, Some(1234), Some(56)).unwrap();
    }
    desk.json("prepare agent.json --home home");
    let owner =
        |path: &std::path::Path| path.metadata().map(|each| (each.uid(), each.gid())).unwrap();
    for file in snapshot(&home).into_keys().map(|path| home.join(path)) {
        assert!(
            file.ancestors()
                .take_while(|each| *each != home)
                .all(|each| owner(each) == owner(&home)),
            "{file:?}"
        );
    }
}
