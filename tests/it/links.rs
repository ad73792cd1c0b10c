//! Homes that hold only links into a store.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use astrabox::home::{Action, Owner};
use astrabox::program::{Layout, Registry};
use astrabox::{Code, Home, LinkStore, Prepared, RelPath, Report};
use serde_json::{Value, json};
use testkit::{skill, snapshot, visible};

use crate::world::World;

/// A world whose homes are linked, with the Skills `a` and `b` and the plugin `kit` to name.
struct Linked {
    world: World,
    store: LinkStore,
}

impl Linked {
    fn new() -> Self {
        let world = World::with_source(&[
            ("a/SKILL.md", skill("a")),
            ("a/lib/notes", "one\n".to_owned()),
            ("b/SKILL.md", skill("b")),
            ("kit/.claude-plugin/plugin.json", json!({ "name": "kit" }).to_string()),
            ("kit/skills/c/SKILL.md", skill("c")),
        ]);
        let store = LinkStore::new(world.root.path().join("store")).unwrap();
        let mut linked = Self { world, store };
        linked.link(true);
        linked
    }

    fn link(&mut self, is_linked: bool) {
        let layout = Layout::default();
        let layout = if is_linked { layout.linked_to(self.store.clone()) } else { layout };
        self.world.context = self.world.context.clone().layout(layout);
    }

    fn edit_source(&self, path: &str, text: &str) {
        testkit::write(self.world.root.path().join("source").join(path), text);
    }

    async fn prepare(&self, agent: &Value) -> Prepared {
        self.world.prepare(agent).await.unwrap()
    }

    /// The report, and the directory to mount.
    async fn install(&self, agent: &Value) -> (Report, PathBuf) {
        let prepared = self.prepare(agent).await;
        let report = prepared.plan().apply(&Home::open(&self.world.home).unwrap()).unwrap();
        (report, mount_of(&prepared))
    }
}

fn agent(program: &str) -> Value {
    json!({ "program": program, "skills": ["./source/a", "./source/b"], "packages": ["./source/kit"] })
}

fn only_b() -> Value {
    json!({ "program": "pi", "skills": ["./source/b"] })
}

fn mount_of(prepared: &Prepared) -> PathBuf {
    prepared.plan().sandbox.mounts.first().map(|mount| mount.from.clone()).unwrap_or_default()
}

/// The files of a home, as a sandbox with this mount sees them.
fn as_sandbox_sees(home: &Path, mount: &Path) -> BTreeMap<String, String> {
    let mut seen = BTreeMap::new();
    let is_content =
        |path: &str| !path.starts_with(".astrabox/") || path.starts_with(".astrabox/plugins/");
    for (path, content) in snapshot(home).into_iter().filter(|(path, _)| is_content(path)) {
        match home.join(&path).read_link() {
            Ok(target) => {
                let inside = snapshot(mount.join(target.strip_prefix("/mnt/astrabox").unwrap()));
                seen.extend(
                    inside.into_iter().map(|(name, text)| (format!("{path}/{name}"), text)),
                );
            }
            Err(_) => drop(seen.insert(path, content)),
        }
    }
    seen
}

fn changes(report: &Report) -> Vec<(Action, &str)> {
    report.changes.iter().map(|change| (change.action, change.path.as_str())).collect()
}

#[tokio::test]
async fn each_program_sees_the_same_files_either_way_and_a_home_can_go_back_and_forth() {
    for program in Registry::default().declarations() {
        let mut linked = Linked::new();
        let agent = agent(program.id);
        let mut views = Vec::new();
        for is_linked in [false, true, false, true] {
            linked.link(is_linked);
            let (report, mount) = linked.install(&agent).await;
            assert!(report.changes.iter().all(|change| change.saved.is_none()), "{report}");
            assert!(report.diagnostics.is_empty(), "{}", report.diagnostics);
            assert_eq!(linked.install(&agent).await.0.changes, [], "{}", program.id);
            let holds_a_skill =
                snapshot(&linked.world.home).keys().any(|path| path.ends_with("SKILL.md"));
            assert_eq!(holds_a_skill, !is_linked, "{}", program.id);

            let mut seen = as_sandbox_sees(&linked.world.home, &mount);
            // Claude Code is also allowed to read the mount.
            seen.remove(".claude/settings.json");
            views.push(seen);
        }
        assert!(views.iter().all(|view| *view == views[0]), "{}", program.id);
        linked.install(&json!({ "program": program.id })).await;
        assert_eq!(visible(&linked.world.home), BTreeMap::new(), "{}", program.id);
    }
}

#[tokio::test]
async fn an_update_moves_only_its_own_link_shows_its_text_and_leaves_the_old_mount_as_it_was() {
    let linked = Linked::new();
    let (_, old) = linked.install(&agent("pi")).await;
    let old_files = snapshot(&old);
    linked.edit_source("a/lib/notes", "two\n");

    let home = Home::open(&linked.world.home).unwrap();
    let foreseen = linked.prepare(&agent("pi")).await.plan().diff(&home).unwrap();
    assert!(foreseen.changes[0].text_diff().contains("-one\n+two\n"));
    let (report, new) = linked.install(&agent("pi")).await;
    assert_eq!(changes(&report), [(Action::Update, ".agents/skills/a")]);
    assert_eq!(as_sandbox_sees(&linked.world.home, &new)[".agents/skills/a/lib/notes"], "two\n");
    assert_eq!(snapshot(&old), old_files);

    let unchanged = old_files.keys().find(|path| path.ends_with("b/SKILL.md")).unwrap();
    let [before, after] = [old, new].map(|mount| mount.join(unchanged).metadata().unwrap().ino());
    assert_eq!(before, after);
}

#[tokio::test]
async fn a_mount_holds_only_its_agents_content_and_two_callers_share_no_file() {
    let mut linked = Linked::new();
    linked.install(&agent("pi")).await;
    let mut inodes = Vec::new();
    for caller in ["acme", "globex"] {
        linked.world.context = linked.world.context.clone().caller(caller);
        let (_, mount) = linked.install(&only_b()).await;
        let files = Vec::from_iter(snapshot(&mount));
        assert_eq!(Vec::from_iter(files.iter().map(|(_, text)| text)), [&skill("b")]);
        inodes.push(mount.join(&files[0].0).metadata().unwrap().ino());
    }
    assert_ne!(inodes[0], inodes[1]);
}

#[tokio::test]
async fn a_mount_that_has_lost_or_changed_a_file_is_mended() {
    let damages: [fn(&Path); 5] = [
        |file| std::fs::write(file, "two\n").unwrap(),
        |file| std::fs::remove_file(file).unwrap(),
        |file| std::fs::set_permissions(file, PermissionsExt::from_mode(0o600)).unwrap(),
        |file| std::fs::remove_dir_all(file.ancestors().nth(4).unwrap()).unwrap(),
        |file| std::fs::remove_dir_all(file.ancestors().nth(5).unwrap()).unwrap(),
    ];
    let linked = Linked::new();
    let (_, mount) = linked.install(&agent("pi")).await;
    let whole = snapshot(&mount);
    let notes = mount.join(whole.keys().find(|path| path.ends_with("notes")).unwrap());
    for damage in damages {
        damage(&notes);
        assert_eq!(linked.install(&agent("pi")).await.0.changes, []);
        assert_eq!(snapshot(&mount), whole);
        assert_eq!(notes.metadata().unwrap().mode() & 0o777, 0o644);
    }
}

#[tokio::test]
async fn what_the_agent_puts_in_a_links_place_is_saved_and_the_link_restored() {
    let linked = Linked::new();
    let (_, mount) = linked.install(&agent("pi")).await;
    let before = as_sandbox_sees(&linked.world.home, &mount);
    let [a, b] = ["a", "b"].map(|name| linked.world.home.join(".agents/skills").join(name));
    std::fs::remove_file(&a).unwrap();
    testkit::write(a.join("SKILL.md"), skill("a"));
    testkit::write(a.join("lib/notes"), "edited");
    std::fs::remove_file(&b).unwrap();
    std::os::unix::fs::symlink(linked.world.root.path().join("source/b"), &b).unwrap();

    let (report, _) = linked.install(&agent("pi")).await;
    assert_eq!(
        changes(&report),
        [(Action::Restore, ".agents/skills/a"), (Action::Restore, ".agents/skills/b")]
    );
    assert_eq!(as_sandbox_sees(&linked.world.home, &mount), before);
    let saved = snapshot(linked.world.home.join(".astrabox/saved/1/.agents/skills"));
    assert_eq!(Vec::from_iter(saved.keys()), ["a/lib/notes", "b"]);
    assert!(linked.world.root.path().join("source/b/SKILL.md").exists());
}

#[tokio::test]
async fn a_users_own_skill_stays_whether_it_is_the_same_or_not() {
    let linked = Linked::new();
    linked.world.write(".agents/skills/a/SKILL.md", "mine");
    linked.world.write(".agents/skills/b/SKILL.md", skill("b"));
    let (report, _) = linked.install(&agent("codex")).await;
    assert_eq!(Vec::from_iter(report.diagnostics.iter().map(|it| it.path.as_str())), ["/skills/0"]);
    assert_eq!(
        Vec::from_iter(snapshot(linked.world.home.join(".agents/skills")).into_values()),
        ["mine".to_owned(), skill("b")]
    );
}

#[tokio::test]
async fn pruning_spares_what_is_leased_or_was_just_used_and_frees_all_the_rest() {
    let linked = Linked::new();
    let store = &linked.store;
    let prune = |unused_for| {
        let pruned = store.prune(unused_for).unwrap();
        (pruned.deleted, pruned.kept)
    };
    assert_eq!(prune(Duration::ZERO), (0, 0));
    let leased = linked.prepare(&only_b()).await;
    for holder in ["one", "two/../x"] {
        leased.plan().lease(holder).unwrap();
    }
    let (_, unleased) = linked.install(&agent("pi")).await;
    assert_eq!(prune(Duration::from_secs(3600)), (0, 2));
    assert_eq!(prune(Duration::ZERO), (1, 1));
    assert!(!unleased.exists());

    assert_eq!([store.release("one").unwrap(), store.release("one").unwrap()], [1, 0]);
    assert_eq!(prune(Duration::ZERO), (0, 1));
    let [lease] = &store.leases().unwrap()[..] else { panic!("not one lease") };
    assert_eq!((&*lease.holder, &lease.mount), ("two/../x", &mount_of(&leased)));
    assert_eq!(Vec::from_iter(snapshot(&lease.mount).into_values()), [skill("b")]);

    std::fs::File::open(&lease.mount).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    store.release("two/../x").unwrap();
    assert_eq!(prune(Duration::from_secs(3600)), (0, 1));
    assert_eq!(prune(Duration::ZERO), (1, 0));
    assert!(snapshot(store.directory()).into_values().all(|content| content.is_empty()));
}

#[tokio::test]
async fn a_lease_gives_a_whole_mount_however_it_races_with_others_and_with_pruning() {
    let linked = Linked::new();
    let prepared = linked.prepare(&agent("pi")).await;
    prepared.plan().lease("first").unwrap();
    let whole = snapshot(mount_of(&prepared));
    linked.store.release("first").unwrap();
    std::thread::scope(|scope| {
        for holder in ["a", "b", "c", "d"] {
            scope.spawn(|| {
                for _ in 0..25 {
                    prepared.plan().lease(holder).unwrap();
                    assert_eq!(snapshot(mount_of(&prepared)), whole);
                    linked.store.release(holder).unwrap();
                    linked.store.prune(Duration::ZERO).unwrap();
                }
            });
        }
    });
}

#[tokio::test]
async fn an_archive_unpacks_to_the_same_linked_home() {
    let linked = Linked::new();
    let prepared = linked.prepare(&agent("claude-code")).await;
    let mut tar = Vec::new();
    prepared.plan().write_tar(&mut tar, &RelPath::ROOT, Owner::default()).unwrap();
    tar::Archive::new(&tar[..]).unpack(&linked.world.home).unwrap();
    let seen = as_sandbox_sees(&linked.world.home, &mount_of(&prepared));
    assert_eq!(seen[".claude/skills/b/SKILL.md"], skill("b"));
    assert_eq!(linked.world.json(".astrabox/ledger.json")["version"], 4);
    assert_eq!(linked.install(&agent("claude-code")).await.0.changes, []);
}

#[tokio::test]
async fn a_sandbox_that_lacks_the_mount_of_a_guard_does_not_start() {
    let linked = Linked::new();
    assert!(linked.prepare(&agent("claude-code")).await.plan().sandbox.commands.is_empty());
    let hooks =
        json!({ "PreToolUse": [{ "hooks": [{ "type": "command", "command": "exit 2" }] }] });
    let plugins = ["kit", "other"];
    for plugin in plugins {
        let text = json!({ "hooks": hooks }).to_string();
        linked.edit_source(&format!("{plugin}/hooks/hooks.json"), &text);
    }

    let agent = json!({ "program": "claude-code", "packages": ["./source/kit", "./source/other"] });
    linked.install(&agent).await;
    let checks = plugins.map(|plugin| {
        let link = linked.world.home.join(".claude/astrabox/plugins").join(plugin);
        ["test", "-d", link.read_link().unwrap().to_str().unwrap()].map(str::to_owned)
    });
    assert_eq!(linked.prepare(&agent).await.plan().sandbox.commands, checks);
}

#[tokio::test]
async fn a_skill_that_two_programs_of_a_home_load_is_copied() {
    let mut linked = Linked::new();
    let skill = linked.world.home.join(".agents/skills/b");
    linked.install(&only_b()).await;
    assert!(skill.is_symlink());

    for (program, is_linked) in [("codex", false), ("pi", true), ("codex", true)] {
        linked.link(is_linked);
        let agent = json!({ "program": program, "skills": ["./source/b"] });
        assert!(linked.install(&agent).await.0.diagnostics.is_empty());
        assert!(skill.symlink_metadata().unwrap().is_dir());
    }
}

#[tokio::test]
async fn a_store_or_its_mount_in_the_home_is_refused() {
    let mut linked = Linked::new();
    linked.store = LinkStore::new(linked.world.home.join("deep/store")).unwrap();
    linked.link(true);
    assert_eq!(linked.world.install(&only_b()).await.unwrap_err()[0].code, Code::InvalidRequest);
    assert_eq!(snapshot(&linked.world.home), BTreeMap::new());

    let home = linked.world.home.clone();
    std::os::unix::fs::symlink(linked.world.root.path(), home.join("out")).unwrap();
    for (path, is_refused) in [("out/store", true), ("../store", false)] {
        linked.store = LinkStore::new(home.join(path)).unwrap();
        linked.link(true);
        assert_eq!(linked.world.install(&only_b()).await.is_err(), is_refused, "{path}");
    }
    assert!(LinkStore::new(home.join("../missing/../home/store")).is_err());

    for path in ["", "/", "mnt", "/a/../b", "/a*", "/a b"] {
        assert!(linked.store.clone().mounted_at(path).is_err(), "{path}");
    }
    let store = linked.store.clone().mounted_at("/home/agent/store/").unwrap();
    let layout = Layout::default().home_path("/home/agent").linked_to(store);
    linked.world.context = linked.world.context.clone().layout(layout);
    assert_eq!(linked.world.prepare(&only_b()).await.unwrap_err()[0].code, Code::InvalidRequest);
}
