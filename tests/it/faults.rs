//! Servers that stall, lie or send without end, and caches that are damaged.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use astrabox::{Cache, Code, Diagnostics, Document, Home};
use testkit::git::{GitServer, Options};
use testkit::http::{Reply, Server, begin, chunk, respond};
use testkit::{prose, skill};

use crate::world::{World, with_skills};

const RESULT: &str = "application/x-git-upload-pack-result";

/// Fetches from a server that answers every request so. Returns the problems, and the number of
/// requests.
async fn fetch_from(
    answer: impl Fn(Reply<'_>) -> std::io::Result<()> + Send + Sync + 'static,
) -> (Diagnostics, usize) {
    let server = Server::start(move |_, reply| answer(reply));
    let world = World::with(|builder, _| {
        builder.fetch_timeouts(Duration::from_secs(1), Duration::from_secs(4))
    });
    let problems =
        world.skills([server.url(&format!("/r.git@{}", "a".repeat(40)))]).await.unwrap_err();
    (problems, server.take_requests().len())
}

/// A reply whose pack has one object: this header, and this content compressed.
fn pack_of(header: &'static [u8], content: Vec<u8>) -> impl Fn(Reply<'_>) -> std::io::Result<()> {
    let mut deflate = flate2::write::ZlibEncoder::new(
        [b"\x01PACK\0\0\0\x02\0\0\0\x01", header].concat(),
        flate2::Compression::best(),
    );
    deflate.write_all(&content).unwrap();
    let pack = deflate.finish().unwrap();
    let body =
        [format!("000dpackfile\n{:04x}", pack.len() + 4).as_bytes(), &pack, b"0000"].concat();
    move |reply| respond(reply, 200, &[&format!("Content-Type: {RESULT}")], &body)
}

#[tokio::test]
async fn a_refusal_a_missing_repository_and_an_outage_read_differently() {
    for (status, code, message, retryable, requests) in [
        (401, Code::SourceRefused, "wants a credential", false, 2),
        (404, Code::SourceNotFound, "no such repository", false, 2),
        (503, Code::SourceUnavailable, "not available", true, 3),
        (200, Code::SourceUnavailable, "smart protocol", false, 2),
    ] {
        let (problems, sent) = fetch_from(move |reply| respond(reply, status, &[], "<html>")).await;
        assert_eq!(problems[0].code, code, "{problems}");
        assert!(problems[0].message.contains(message), "{problems}");
        assert_eq!(problems[0].retryable, Some(retryable));
        assert_eq!(sent, requests);
    }
}

#[tokio::test]
async fn a_server_that_stalls_or_drips_times_out() {
    let stall = fetch_from(|_| {
        std::thread::sleep(Duration::from_secs(3));
        Ok(())
    });
    let drip = fetch_from(|reply| {
        begin(reply, RESULT)?;
        (0..100).try_for_each(|_| {
            std::thread::sleep(Duration::from_millis(100));
            chunk(reply, "0006x\n")
        })
    });
    let (stall, drip) = tokio::join!(stall, drip);
    for (problems, _) in [stall, drip] {
        assert!(problems[0].message.contains("timed out"), "{problems}");
        assert_eq!(problems[0].retryable, Some(true), "{problems}");
    }
}

#[tokio::test]
async fn a_server_that_talks_without_end_meets_a_limit() {
    let endless = fetch_from(|reply| {
        begin(reply, RESULT)?;
        (0..4000).try_for_each(|_| chunk(reply, [b"ff04".as_slice(), &[2; 0xff00]].concat()))
    });
    assert_eq!(endless.await.0[0].code, Code::LimitExceeded);
}

#[tokio::test]
async fn a_pack_that_claims_a_huge_object_meets_a_limit() {
    let terabyte = fetch_from(pack_of(&[0xb0, 0x80, 0x80, 0x80, 0x80, 0x80, 0x02], vec![0; 10]));
    assert_eq!(terabyte.await.0[0].code, Code::LimitExceeded);
}

#[tokio::test]
async fn a_pack_that_lies_about_a_size_is_refused() {
    let (problems, _) = fetch_from(pack_of(&[0x35], vec![0; 8 << 20])).await;
    assert_eq!(problems[0].code, Code::SourceUnavailable);
}

#[tokio::test]
async fn a_pack_that_holds_another_commit_is_refused() {
    let (problems, _) = fetch_from(pack_of(&[0x15], b"tree ".to_vec())).await;
    assert!(problems[0].message.contains("doesn't hold the commit"), "{problems}");
}

#[tokio::test]
async fn a_few_trees_that_stand_for_a_billion_files_meet_a_limit() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let blob = repo.blob(skill("a"));
    let names = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];
    let leaf = repo.raw_tree(&names.map(|name| ("100644", name, blob.as_str())));
    let bomb = (0..8)
        .fold(leaf, |tree, _| repo.raw_tree(&names.map(|name| ("40000", name, tree.as_str()))));
    repo.commit_tree(&repo.raw_tree(&[("100644", "SKILL.md", &blob), ("40000", "bomb", &bomb)]));
    assert_eq!(World::new().skills([&repo.url]).await.unwrap_err()[0].code, Code::LimitExceeded);
}

#[tokio::test]
async fn a_damaged_entry_of_the_cache_is_fetched_again() {
    let git = GitServer::start(Options::default());
    let world = World::new();
    let repo = git.repository("r.git");
    let similar = |extra: &str| [prose(1, 200_000), extra.into()].concat();
    let id = repo.commit(
        "main",
        &[("SKILL.md", skill("a").into_bytes()), ("x", similar("x")), ("y", similar("y"))],
    );
    let agent = with_skills([format!("{}@{id}", repo.url)]);
    let damages: [fn(&mut Vec<u8>); 4] =
        [|_| {}, |bytes| bytes[1000] ^= 1, |bytes| bytes.truncate(5000), Vec::clear];
    for damage in damages {
        for path in packs(&world) {
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
        }
        std::fs::remove_dir_all(world.home.join(".claude")).unwrap_or_default();
        world.install(&agent).await.unwrap();
        assert_eq!(world.read(".claude/skills/a/y").as_bytes(), similar("y"));
        assert_eq!(git.http.take_requests().len(), 2);
    }
}

#[tokio::test]
async fn content_that_is_larger_than_the_cache_is_installed_and_not_kept() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let large = prose(1, 200_000);
    repo.commit("main", &[("SKILL.md", skill("a").into_bytes()), ("x", large.clone())]);

    let small = World::with(|builder, root| {
        builder.cache(Cache::new(root.join("cache")).with_max_bytes(1000))
    });
    small.install(&with_skills([&repo.url])).await.unwrap();
    assert_eq!(small.read(".claude/skills/a/x").as_bytes(), large);
    assert_eq!(Cache::new(small.root.path().join("cache")).usage().unwrap().entries, 0);
}

/// The files of the cache that hold contents.
fn packs(world: &World) -> Vec<std::path::PathBuf> {
    let files = std::fs::read_dir(world.root.path().join("cache/bundles-v3")).into_iter().flatten();
    files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension() == Some("pack".as_ref()))
        .collect()
}

/// Flips a bit in each entry of the cache as a failing disk would, without moving its time.
pub(crate) fn rot_cache(world: &World, offset: u64) {
    for path in packs(world) {
        let file = std::fs::File::options().write(true).open(path).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(b"\xff", offset).unwrap();
        file.set_modified(modified).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_entry_that_is_damaged_or_deleted_during_a_run_costs_only_a_fetch() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let small = prose(1, 200_000);
    let large = prose(2, 1_500_000);
    let files =
        [("SKILL.md", skill("a").into_bytes()), ("large", large.clone()), ("small", small.clone())];
    let id = repo.commit("main", &files);
    let agent = with_skills([format!("{}@main", repo.url)]);
    let accidents: [fn(&World); 3] = [
        |world| rot_cache(world, 1000),
        |world| rot_cache(world, 1_600_000),
        |world| std::fs::remove_dir_all(world.root.path().join("cache")).unwrap(),
    ];
    for accident in accidents {
        let world = World::new();
        repo.git(&["update-ref", "refs/heads/main", &id], "");
        let prepared = world.prepare(&agent).await.unwrap();
        repo.commit("main", &[("SKILL.md", skill("moved"))]);
        accident(&world);
        prepared.plan().apply(&Home::open(&world.home).unwrap()).unwrap();
        assert!(world.read(".claude/skills/a/large").as_bytes() == large);
        assert!(world.read(".claude/skills/a/small").as_bytes() == small);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_that_is_deleted_again_and_again_fails_no_prepare() {
    let git = GitServer::start(Options::default());
    let world = World::new();
    let repo = git.repository("r.git");
    repo.commit("main", &[("SKILL.md", skill("a").into_bytes()), ("x", prose(1, 300_000))]);
    let cache = world.root.path().join("cache");
    let deleting = tokio::spawn(async move {
        loop {
            drop(std::fs::remove_dir_all(&cache));
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    for _ in 0..10 {
        world.install(&with_skills([&repo.url])).await.unwrap();
    }
    deleting.abort();
}

#[test]
fn slow_repositories_hold_up_neither_the_runtimes_threads_nor_another_caller() {
    let stalling = Server::start(|_, reply| begin(reply, RESULT));
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.commit("main", &[("SKILL.md", skill("a"))]);
    let world = World::with(|builder, _| {
        builder.fetch_timeouts(Duration::from_secs(600), Duration::from_secs(600))
    });
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.max_blocking_threads(4).enable_all().build().unwrap().block_on(async {
        for agent in 0..32 {
            let source = |index| stalling.url(&format!("/{agent}-{index}.git@{}", "a".repeat(40)));
            let document = Document::from_value(&with_skills(Vec::from_iter((0..16).map(source))));
            let astrabox = world.astrabox.clone();
            let context = world.context.clone().caller("greedy");
            tokio::spawn(async move { astrabox.prepare_document(&document, &context).await });
        }
        let mut stalled = 0;
        assert!(testkit::within(30, || {
            stalled += stalling.take_requests().len();
            stalled >= 32
        }));
        let other = tokio::time::timeout(Duration::from_secs(60), world.skills([&repo.url]));
        assert_eq!(other.await.unwrap().unwrap(), ["a"]);
        assert_eq!(stalled + stalling.take_requests().len(), 32);
    });
}

#[tokio::test]
async fn a_cancelled_prepare_holds_up_no_other() {
    let git = GitServer::start(Options::default());
    let world = World::new();
    let repo = git.repository("r.git");
    repo.commit("main", &[("SKILL.md", skill("a"))]);
    for milliseconds in 0..12 {
        drop(
            tokio::time::timeout(
                Duration::from_millis(milliseconds * 2),
                world.skills([&repo.url]),
            )
            .await,
        );
    }
    assert_eq!(world.skills([&repo.url]).await.unwrap(), ["a"]);
}
