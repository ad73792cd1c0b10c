//! What a new commit costs, and whom a fetch holds up.

use astrabox::Cache;
use testkit::git::{GitServer, Options, Repo};
use testkit::http::Request;
use testkit::{prose, skill, visible};

use crate::faults::rot_cache;
use crate::world::{World, with_skills};

/// Commits two Skills of 300 kB each, and `notes` small files in the first, the last of them with
/// this text.
fn commit(repo: &Repo, notes: usize, last_note: &str) {
    let mut files = Vec::new();
    for (seed, name) in [(1, "a"), (2, "b")] {
        files.push((format!("{name}/SKILL.md"), skill(name).into_bytes()));
        files.push((format!("{name}/large"), prose(seed, 300_000)));
    }
    for note in 1..=notes {
        let text = if note == notes { last_note.to_owned() } else { format!("note {note}") };
        files.push((format!("a/note-{note}"), text.into_bytes()));
    }
    repo.commit("main", &files);
}

fn cached_bytes(world: &World) -> u64 {
    Cache::new(world.root.path().join("cache")).usage().unwrap().bytes
}

#[tokio::test]
async fn each_commit_costs_about_what_it_changed_and_gives_what_a_fresh_fetch_does() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let agent = with_skills([&repo.url]);
    let world = World::new();
    commit(&repo, 1, "note 1");
    world.install(&agent).await.unwrap();
    for notes in 2..12 {
        commit(&repo, notes, &format!("note {notes}"));
        git.take_sent();
        git.http.take_requests();
        let before = cached_bytes(&world);
        let report = world.install(&agent).await.unwrap();
        assert_eq!(
            Vec::from_iter(report.changes.iter().map(|change| change.path.as_str())),
            [".claude/skills/a"]
        );
        assert!(git.take_sent() < 5000);
        // One asks where the branch stands.
        assert_eq!(git.http.take_requests().len(), 2);
        assert!(cached_bytes(&world) - before < 5000);
    }
    let fresh = World::new();
    fresh.install(&agent).await.unwrap();
    assert_eq!(visible(&world.home), visible(&fresh.home));
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_in_what_an_earlier_commit_left_costs_only_a_fetch() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let agent = with_skills([&repo.url]);
    // The first is in a file that is looked into before the new entry is made.
    for offset in [0, 100_000] {
        let world = World::new();
        commit(&repo, 1, "old");
        world.prepare(&agent).await.unwrap();
        rot_cache(&world, offset);
        commit(&repo, 1, "new");
        world.install(&agent).await.unwrap();
        assert_eq!(world.read(".claude/skills/a/note-1"), "new");
        assert!(world.read(".claude/skills/a/large").as_bytes() == prose(1, 300_000));
    }
}

#[tokio::test]
async fn the_cache_stays_within_its_bound_as_entries_are_added() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let world = World::with(|builder, root| {
        builder.cache(Cache::new(root.join("cache")).with_max_bytes(500_000))
    });
    for seed in 0..6 {
        repo.commit(
            "main",
            &[("SKILL.md", skill("a").into_bytes()), ("large", prose(seed, 200_000))],
        );
        world.prepare(&with_skills([&repo.url])).await.unwrap();
        assert!((200_000..=500_000).contains(&cached_bytes(&world)));
    }
}

/// Commits the Skill `a`, with 300 others beside it of which the first has this text.
fn commit_among_many(repo: &Repo, own_note: &str, others_text: &[u8]) {
    let mut files = vec![("a/SKILL.md".to_owned(), skill("a").into_bytes())];
    files.push(("a/note".to_owned(), own_note.into()));
    files.push(("others/0/SKILL.md".to_owned(), others_text.to_vec()));
    files.extend((1..300).map(|index| (format!("others/{index}/SKILL.md"), prose(index, 100))));
    repo.commit("main", &files);
}

#[tokio::test]
async fn a_commit_brings_neither_unchanged_trees_nor_files_that_are_not_wanted() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let agent = with_skills([format!("{}#a", repo.url)]);
    let world = World::new();
    commit_among_many(&repo, "old", b"old");
    world.install(&agent).await.unwrap();
    let whole = git.take_sent();

    commit_among_many(&repo, "new", &prose(1, 200_000));
    world.install(&agent).await.unwrap();
    assert_eq!(world.read(".claude/skills/a/note"), "new");
    assert!(git.take_sent() < whole / 2);
}

#[tokio::test]
async fn trees_that_are_damaged_or_that_the_host_has_lost_cost_only_a_larger_fetch() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let agent = with_skills([&repo.url]);
    let world = World::new();
    commit(&repo, 1, "first");
    world.install(&agent).await.unwrap();

    for (note, position) in [("root", 10), ("length", 0), ("leaf", 100)] {
        let files = world.root.path().join("cache/bundles-v3").read_dir().unwrap().flatten();
        let mut paths = files.map(|file| file.path());
        let trees = paths.find(|path| path.extension().is_some_and(|end| end == "trees")).unwrap();
        let mut bytes = std::fs::read(&trees).unwrap();
        bytes[position] ^= 1;
        std::fs::write(&trees, bytes).unwrap();
        commit(&repo, 1, note);
        world.install(&agent).await.unwrap();
        assert_eq!(world.read(".claude/skills/a/note-1"), note);
    }

    std::fs::remove_dir_all(&repo.path).unwrap();
    commit(&git.repository("r.git"), 1, "rewritten");
    world.install(&agent).await.unwrap();
    assert_eq!(world.read(".claude/skills/a/note-1"), "rewritten");
}

#[tokio::test]
async fn a_commit_that_adds_much_beside_what_is_wanted_is_asked_for_again_without_it() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let agent = with_skills([format!("{}#a", repo.url)]);
    let world = World::new();
    let mut files = vec![("a/SKILL.md".to_owned(), skill("a").into_bytes())];
    repo.commit("main", &files);
    world.install(&agent).await.unwrap();

    files.push(("a/note".to_owned(), b"new".to_vec()));
    files.extend((0..12).map(|index| (format!("data/{index}"), prose(index, 250_000))));
    repo.commit("main", &files);
    git.http.take_requests();
    world.install(&agent).await.unwrap();
    assert_eq!(world.read(".claude/skills/a/note"), "new");
    let asks_for_no_files =
        |request: &Request| String::from_utf8_lossy(&request.body).contains("filter blob:none");
    assert!(git.http.take_requests().iter().any(asks_for_no_files));
}
