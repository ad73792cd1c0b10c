//! Preparing: cold beside git and the installers, warm beside `cp -r`.

use std::path::{Path, PathBuf};
use std::process::Command;

use astrabox::{AstraBox, Context, Document, Home, RuntimeProfile};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options};

use crate::measure::{binary, medians, milliseconds, peak_megabytes, peak_of, run, time};
use crate::repositories::{Repository, SHAPES, spread};
use crate::table::Table;

pub const PROFILE: &str = r#"{"networking": {"allowed_hosts": ["127.0.0.1"]}}"#;

pub struct Bench {
    pub git: GitServer,
    pub repositories: [Repository; 3],
    scratch: tempfile::TempDir,
}

impl Bench {
    pub fn new(folder: Option<&Path>) -> Self {
        let git = GitServer::start(Options::default());
        let repositories = SHAPES.map(|shape| {
            folder.map_or_else(
                || Repository::generated(&git, shape, 1),
                |folder| Repository::cloned(&git, shape.0, folder),
            )
        });
        Self { git, repositories, scratch: tempfile::tempdir().unwrap() }
    }

    /// A new directory. None is deleted before the end, which would disturb the file system.
    pub fn directory(&self) -> PathBuf {
        tempfile::tempdir_in(&self.scratch).unwrap().keep()
    }

    /// A new directory with this Agent and the profile.
    pub fn desk(&self, agent: &Value) -> PathBuf {
        let desk = self.directory();
        testkit::write(desk.join("agent.json"), agent.to_string());
        testkit::write(desk.join("profile.json"), PROFILE);
        desk
    }

    /// All Skills of the first repository: about 400 files and 11 MB.
    pub fn large_agent(&self) -> Value {
        let repository = &self.repositories[0];
        json!({ "program": "claude-code", "skills": Vec::from_iter(repository.skills.iter().map(|path| repository.source(self.git.http.port, path))) })
    }
}

/// The command on a desk's Agent, with the desk's cache.
pub fn astrabox(desk: &Path, line: &str) -> Command {
    let mut command = Command::new(binary("astrabox"));
    command.current_dir(desk).env("ASTRABOX_CACHE", "cache").args(line.split(' ')).args([
        "agent.json",
        "--profile",
        "profile.json",
    ]);
    command
}

type Wanted<'a> = Vec<(&'a Repository, Vec<String>)>;

pub fn cold(bench: &Bench, table: &mut Table) {
    let [first, _, third] = &bench.repositories;
    let one = first
        .skills
        .iter()
        .find(|path| path.ends_with("/pdf"))
        .map_or_else(|| spread(&first.skills, 1), |pdf| vec![pdf.clone()]);
    let jobs: [(&str, Wanted<'_>); 3] = [
        ("1 pinned Skill", vec![(first, one)]),
        (
            "12 Skills of 3 repositories",
            bench.repositories.iter().map(|each| (each, spread(&each.skills, 4))).collect(),
        ),
        ("5 plugins", vec![(third, spread(&third.plugins, 5))]),
    ];
    for (link, port) in [
        ("30 ms, 100 Mbit/s", crate::link::start(bench.git.http.port)),
        ("loopback", bench.git.http.port),
    ] {
        for (name, wanted) in &jobs {
            let (work, plugins) = (format!("cold, {name}, {link}"), name.contains("plugins"));
            let mut agent = json!({ "program": "claude-code" });
            if plugins {
                agent["packages"] = wanted.iter().map(|(each, paths)| json!({ "kind": "claude-plugin", "url": each.url(port), "sha": each.commit, "paths": paths })).collect();
            } else {
                agent["skills"] = wanted
                    .iter()
                    .flat_map(|(each, paths)| paths.iter().map(|path| each.source(port, path)))
                    .collect();
            }
            let peer = |script: String| {
                let directory = bench.directory();
                let mut shell = Command::new("bash");
                time(
                    shell
                        .args(["-ec", &script])
                        .current_dir(&directory)
                        .env("HOME", &directory)
                        .env("DO_NOT_TRACK", "1"),
                )
            };
            let [ours, git] = medians(
                11,
                [&|| time(&mut astrabox(&bench.desk(&agent), "prepare --home home")), &|| {
                    peer(side_by_side(wanted, port, sparse_git))
                }],
            );
            table.compare(&work, "git", [ours, git], "ms", Some(2.0));
            if !plugins {
                table.compare(
                    &work,
                    "`skills`",
                    [ours, medians(3, [&|| peer(side_by_side(wanted, port, skills))])[0]],
                    "ms",
                    Some(4.0),
                );
            }
            table.compare(
                &work,
                "`apm`",
                [ours, medians(3, [&|| peer(apm(wanted, port))])[0]],
                "ms",
                Some(4.0),
            );
        }
    }
}

fn side_by_side(
    wanted: &Wanted<'_>,
    port: u16,
    script: fn(&Repository, &[String], u16) -> String,
) -> String {
    let jobs = wanted.iter().enumerate().map(|(index, (each, paths))| {
        format!("(mkdir {index}; cd {index}; {}) & jobs+=($!)\n", script(each, paths, port))
    });
    jobs.collect::<String>() + "for job in ${jobs[@]}; do wait $job; done"
}

/// It leaves the files in its work tree, and copies them nowhere.
fn sparse_git(repository: &Repository, paths: &[String], port: u16) -> String {
    let (url, commit, paths) = (repository.url(port), &repository.commit, paths.join(" "));
    format!(
        "git init -q --template=; git remote add origin {url}; git sparse-checkout set {paths}; git fetch -q --depth 1 --filter=blob:none origin {commit}; git checkout -q {commit}"
    )
}

/// It can't pin a commit, and takes Skills by name.
fn skills(repository: &Repository, paths: &[String], port: u16) -> String {
    format!(
        "skills add {} --skill {} --agent claude-code --yes --copy --full-depth; test -d .claude/skills",
        repository.url(port),
        repository.names(paths).join(" ")
    )
}

fn apm(wanted: &Wanted<'_>, port: u16) -> String {
    let sources = wanted.iter().flat_map(|(each, paths)| paths.iter().map(|path| json!({ "git": each.url(port), "path": path, "ref": each.commit, "allow_insecure": true })));
    let manifest = json!({ "name": "bench", "version": "1.0.0", "dependencies": { "apm": Vec::from_iter(sources) } });
    format!(
        "mkdir project; cd project; echo '{manifest}' > apm.yml; apm install --target claude --allow-insecure; test -d .claude"
    )
}

pub fn warm(bench: &Bench, table: &mut Table) {
    let desk = bench.desk(&bench.large_agent());
    run(&mut astrabox(&desk, "prepare --home home"));
    let files = testkit::visible(desk.join("home"));
    let size = format!("{} files", files.len());
    let copy = || time(Command::new("cp").arg("-r").arg(desk.join("home")).arg(bench.directory()));
    let [empty, unchanged, copied] = medians(
        31,
        [
            &|| {
                time(&mut astrabox(
                    &desk,
                    &format!("prepare --home {}", bench.directory().display()),
                ))
            },
            &|| time(&mut astrabox(&desk, "prepare --home home")),
            &copy,
        ],
    );
    table.compare(
        &format!("warm, into an empty home, {size}"),
        "`cp -r`",
        [empty, copied],
        "ms",
        Some(1.0),
    );
    table.compare("an unchanged home", "`cp -r`", [unchanged, copied], "ms", Some(4.0));

    let peak = std::cell::Cell::new(0.0_f64);
    let settled = |work: &dyn Fn(&Path) -> f64| {
        run(&mut Command::new("sync"));
        work(&bench.directory())
    };
    let ours = |target: &Path| {
        milliseconds(|| {
            peak.set(
                run(Command::new(binary("benches"))
                    .args(["--child", "homes"])
                    .args([&desk, target]))
                .trim()
                .parse()
                .unwrap(),
            )
        })
    };
    let theirs = |target: &Path| {
        time(
            Command::new("sh")
                .args(["-c", "seq 200 | xargs -P 2 -n 1 cp -r \"$0\""])
                .arg(desk.join("home"))
                .current_dir(target),
        )
    };
    table.compare(
        "200 homes at once, through the library",
        "200 `cp -r`, two at a time",
        medians(3, [&|| settled(&ours), &|| settled(&theirs)]),
        "ms",
        Some(1.0),
    );
    table
        .note("memory for those 200 homes (target: under 150 MB)", format!("{:.0} MB", peak.get()));
}

/// Prepares a desk's Agent 200 times at once, and prints the memory that took.
pub fn many_homes(desk: &str, target: &str) {
    let astrabox = AstraBox::builder().cache_dir(format!("{desk}/cache")).build().unwrap();
    let (document, context) = (
        Document::from_file(format!("{desk}/agent.json")).unwrap(),
        Context::new(RuntimeProfile::parse(&Document::json(PROFILE)).unwrap()),
    );
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let homes = (0..200).map(|index| {
            let (astrabox, document, context, path) =
                (astrabox.clone(), document.clone(), context.clone(), format!("{target}/{index}"));
            async move {
                let prepared = astrabox.prepare_document(&document, &context).await.unwrap();
                tokio::task::spawn_blocking(move || {
                    prepared.plan().apply(&Home::create(path).unwrap()).unwrap()
                })
                .await
                .unwrap();
            }
        });
        homes.collect::<tokio::task::JoinSet<()>>().join_all().await;
    });
    println!("{}", peak_megabytes(std::process::id()).unwrap());
}

pub fn scale(bench: &Bench, table: &mut Table) {
    let (port, (_, skills, files, size)) = (bench.git.http.port, SHAPES[0]);
    let mut cold = |work: &str, agent: Value, config: &str| {
        let desk = || {
            let desk = bench.desk(&agent);
            testkit::write(desk.join("home/.claude.json"), config);
            desk
        };
        let [cold] = medians(5, [&|| time(&mut astrabox(&desk(), "prepare --home home"))]);
        bench.git.take_sent();
        let last = desk();
        let memory = peak_of(&mut astrabox(&last, "prepare --home home"));
        let [again] = medians(5, [&|| time(&mut astrabox(&last, "prepare --home home"))]);
        table.note(
            format!("cold, {work}"),
            format!(
                "{cold:.0} ms, {} kB sent, {memory:.0} MB of memory; unchanged, {again:.1} ms",
                bench.git.take_sent() / 1000
            ),
        );
    };
    let agent = |repository: &Repository, path: &str| json!({ "program": "claude-code", "skills": [repository.source(port, path)], "mcp_servers": { "s": { "command": "x" } } });
    let usual = Repository::generated(&bench.git, ("one/usual", skills, files, size), 1);
    cold("1 Skill of a repository of 11 MB", agent(&usual, &usual.skills[1]), "{}");
    let wide = Repository::generated(&bench.git, ("one/wide", skills * 10, files, size), 1);
    cold("the same Skill, with ten times the other files", agent(&wide, &usual.skills[1]), "{}");
    let old = Repository::generated(&bench.git, ("one/old", skills, files, size), 10);
    cold("the same Skill, with ten times the history", agent(&old, &usual.skills[1]), "{}");
    let history = |index| {
        (
            format!("/work/{index}"),
            json!({ "allowedTools": [], "cost": 0.25, "history": [{ "display": String::from_utf8(testkit::prose(index, 350)).unwrap() }] }),
        )
    };
    let config = format!("{:#}", json!({ "projects": Value::from_iter((0..20_000).map(history)) }));
    cold(
        &format!("the same Skill, with a `.claude.json` of {} MB", config.len() / 1_000_000),
        agent(&usual, &usual.skills[1]),
        &config,
    );
    let many = Repository::generated(&bench.git, ("one/many", 1000, 3, 4000), 1);
    cold("1,000 Skills of 3 files", agent(&many, "plugins"), "{}");
}
