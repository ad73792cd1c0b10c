//! Saved Agents: each version holds its lock, whichever replica serves it.

use std::sync::{Arc, Barrier, Once};

use astrabox::store::Saved;
use astrabox::{AgentStore, Agents, Code, Diagnostics, Document, MemoryAgentStore, Source};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options, Repo};
use testkit::skill;

use crate::world::{World, with_skills};

/// One process of a platform, with a cache of its own.
struct Replica {
    world: World,
    agents: Agents,
}

impl Replica {
    fn on(store: &Arc<MemoryAgentStore>) -> Self {
        let world = World::new();
        Self { agents: Agents::new(world.astrabox.clone(), store.clone()), world }
    }

    async fn save(&self, id: &str, based_on: Option<u64>, agent: &Value) -> Result<u64, Code> {
        let saved =
            self.agents.save(id, based_on, &Document::from_value(agent), &self.world.context).await;
        saved.map(|(version, _)| version).map_err(first_code)
    }

    async fn pinned(&self) -> Saved {
        self.agents.pinned("a", &self.world.context).await.unwrap()
    }

    /// The names of the Skills that the latest version of `a` gives.
    async fn skills(&self) -> Vec<String> {
        let saved = self.pinned().await;
        let prepared =
            self.world.astrabox.prepare(&saved.agent, &saved.context(&self.world.context)).await;
        prepared.unwrap().resolved().skills.iter().map(|skill| skill.name.to_string()).collect()
    }
}

fn first_code(problems: Diagnostics) -> Code {
    problems[0].code
}

/// Commits the Skills `one-N` and `two-N`, in the directories `one` and `two`.
fn commit(repo: &Repo, number: u8) {
    repo.commit(
        "main",
        &["one", "two"]
            .map(|name| (format!("{name}/SKILL.md"), skill(&format!("{name}-{number}")))),
    );
}

fn taking(repo: &Repo, directories: &[&str]) -> Value {
    with_skills(Vec::from_iter(
        directories.iter().map(|directory| format!("{}@main#{directory}", repo.url)),
    ))
}

#[tokio::test]
async fn a_pin_stays_through_pushes_and_edits_until_it_is_updated() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let store = Arc::default();
    let [first, second] = [Replica::on(&store), Replica::on(&store)];
    commit(&repo, 1);
    first.save("a", None, &taking(&repo, &["one"])).await.unwrap();
    commit(&repo, 2);
    assert_eq!(second.skills().await, ["one-1"]);

    assert_eq!(second.save("a", Some(1), &taking(&repo, &["one", "two"])).await, Ok(2));
    commit(&repo, 3);
    assert_eq!(first.skills().await, ["one-1", "two-2"]);

    let update = async |based_on| {
        let updated =
            first.agents.update("a", based_on, &["/skills/0"], &first.world.context).await;
        updated.map(|(saved, update)| (saved.version, update.moved.len())).map_err(first_code)
    };
    assert_eq!(update(2).await, Ok((3, 1)));
    assert_eq!(second.skills().await, ["one-3", "two-2"]);
    assert_eq!(update(2).await, Err(Code::AgentVersionConflict));
    assert_eq!(update(3).await, Ok((3, 0)));
}

#[tokio::test]
async fn a_repository_that_does_not_exist_is_refused_when_it_is_saved() {
    let git = GitServer::start(Options::default());
    let replica = Replica::on(&Arc::default());
    assert_eq!(
        replica.save("a", None, &with_skills([git.http.url("/none.git")])).await,
        Err(Code::SourceNotFound)
    );
    assert_eq!(replica.agents.load("a").await.map_err(first_code), Err(Code::NotFound));
}

#[tokio::test]
async fn a_record_of_the_first_release_is_pinned_once_and_can_still_be_edited() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    commit(&repo, 1);
    let store: Arc<MemoryAgentStore> = Arc::default();
    let record = json!({ "format": 1, "agent": taking(&repo, &["one"]), "selected": [] });
    store.put("a", 1, &record.to_string()).await.unwrap();

    let [first, second] = [Replica::on(&store), Replica::on(&store)];
    let (ours, theirs) = tokio::join!(first.pinned(), second.pinned());
    assert_eq!(ours, theirs);
    assert_eq!(ours.version, 2);
    commit(&repo, 2);
    assert_eq!(Replica::on(&store).skills().await, ["one-1"]);

    // Its author had loaded it before it was pinned.
    assert_eq!(first.save("a", Some(1), &taking(&repo, &["one", "two"])).await, Ok(3));
    assert_eq!(second.skills().await, ["one-1", "two-2"]);
    assert_eq!(
        first.save("a", Some(1), &taking(&repo, &[])).await,
        Err(Code::AgentVersionConflict)
    );
}

#[tokio::test]
async fn a_deleted_agent_leaves_nothing_and_no_version_of_it_comes_back() {
    let store = Arc::default();
    let replica = Replica::on(&store);
    let agent = json!({ "program": "pi", "instructions": "a private matter" });
    let delete = async |version| {
        replica.agents.delete("a", version, &replica.world.context).await.map_err(first_code)
    };
    replica.save("a", None, &agent).await.unwrap();
    assert_eq!(delete(7).await, Err(Code::AgentVersionConflict));
    assert_eq!(delete(1).await, Ok(()));
    assert_eq!(delete(2).await, Err(Code::NotFound));
    assert!(!store.get("a").await.unwrap().unwrap().1.contains("private"));

    assert_eq!(replica.save("a", None, &agent).await, Ok(3));
    assert_eq!(replica.save("a", Some(1), &agent).await, Err(Code::AgentVersionConflict));
}

#[tokio::test]
async fn pages_are_full_though_agents_are_deleted_and_show_one_that_cannot_be_read() {
    let store = Arc::default();
    let replica = Replica::on(&store);
    for id in ["a", "b", "c", "d", "e"] {
        replica.save(id, None, &json!({ "program": "pi" })).await.unwrap();
    }
    replica.agents.delete("b", 1, &replica.world.context).await.unwrap();
    store.put("e", 2, "{").await.unwrap();

    let mut pages = Vec::new();
    let mut after = None;
    while pages.is_empty() || after.is_some() {
        let page = replica.agents.list(after.as_deref(), 3).await.unwrap();
        pages.push(Vec::from_iter(
            page.agents.iter().map(|(id, saved)| format!("{id} {}", saved.is_ok())),
        ));
        after = page.next;
    }
    assert_eq!(pages, [vec!["a true", "c true", "d true"], vec!["e false"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_is_taken_though_a_claim_pins_the_record_while_it_fetches() {
    let [fetching, pinned] = [(); 2].map(|()| Arc::new(Barrier::new(2)));
    let (arrived, resumed, first) = (fetching.clone(), pinned.clone(), Once::new());
    let git = GitServer::start_behind(Options::default(), move |_, _| {
        let mut is_first = false;
        first.call_once(|| is_first = true);
        if is_first {
            arrived.wait();
            resumed.wait();
        }
        None
    });
    let repo = git.repository("r.git");
    commit(&repo, 1);
    let store: Arc<MemoryAgentStore> = Arc::default();
    let record = json!({ "format": 1, "agent": taking(&repo, &["one"]), "selected": [] });
    store.put("a", 1, &record.to_string()).await.unwrap();

    let (editor, edit) = (Replica::on(&store), taking(&repo, &["two"]));
    let saving = tokio::spawn(async move { editor.save("a", Some(1), &edit).await });
    fetching.wait();
    assert_eq!(Replica::on(&store).pinned().await.version, 2);
    pinned.wait();
    assert_eq!(saving.await.unwrap(), Ok(3));
}

#[tokio::test]
async fn an_edit_keeps_the_pins_that_only_another_context_needs_and_drops_its_own_unused_ones() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let pin = json!({ "commit": repo.commit("main", &[("one/SKILL.md", skill("one"))]) });
    let [own, of_defaults] = ["one", "two"]
        .map(|path| format!("{}@main#{path}", repo.url).parse::<Source>().unwrap().key());
    let lock = json!({ "version": 1, "sources": { &own: pin, &of_defaults: pin } });
    let record =
        json!({ "format": 2, "agent": taking(&repo, &["one"]), "selected": [], "lock": lock });
    let store: Arc<MemoryAgentStore> = Arc::default();
    store.put("a", 1, &record.to_string()).await.unwrap();

    let replica = Replica::on(&store);
    let (updated, _) = replica.agents.update("a", 1, &[], &replica.world.context).await.unwrap();
    assert_eq!(updated.version, 1);
    assert_eq!(replica.save("a", Some(1), &taking(&repo, &[])).await, Ok(2));
    let lock = replica.pinned().await.lock;
    assert_eq!([&own, &of_defaults].map(|key| lock.pin(key).is_some()), [false, true]);
}

#[tokio::test]
async fn a_record_of_the_first_release_with_a_local_source_is_pinned_if_that_is_a_repository() {
    let git = GitServer::start(Options::default());
    git.repository("r.git").commit("main", &[("SKILL.md", skill("a"))]);
    testkit::write(git.root().join("plain/SKILL.md"), skill("a"));
    let world = World::with(|builder, _| builder.local_root(git.root()));
    for (source, version) in [("./r.git", 2), ("./plain", 1)] {
        let store: Arc<MemoryAgentStore> = Arc::default();
        let record = json!({ "format": 1, "agent": with_skills([source]), "selected": [] });
        store.put("a", 1, &record.to_string()).await.unwrap();
        let pinned = Agents::new(world.astrabox.clone(), store).pinned("a", &world.context).await;
        assert_eq!(pinned.unwrap().version, version, "{source}");
    }
}
