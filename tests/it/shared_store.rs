//! The cache's second tier, between machines that share nothing else.

use std::sync::Arc;
use std::time::Duration;

use astrabox::{Cache, Code};
use futures_util::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options};
use testkit::{prose, skill, visible};

use crate::world::{World, listing, parse_vault, with_skills};

/// A repository with one Skill, and an Agent that is pinned to its commit.
struct Fleet {
    git: GitServer,
    url: String,
    agent: Value,
    store: Arc<InMemory>,
}

impl Fleet {
    fn new(options: Options, bytes: usize) -> Self {
        let name = if options.login.is_some() { "private.git" } else { "r.git" };
        let git = GitServer::start(options);
        let repo = git.repository(name);
        let commit = repo
            .commit("main", &[("SKILL.md", skill("a").into_bytes()), ("large", prose(1, bytes))]);
        let agent = with_skills([format!("{}@{commit}", repo.url)]);
        Self { git, url: repo.url, agent, store: Arc::default() }
    }

    fn machine(&self) -> World {
        self.machine_with("the fleet's salt", &json!({}))
    }

    fn machine_with(&self, salt: &str, vault: &Value) -> World {
        World::with(|builder, root| {
            let cache =
                Cache::new(root.join("cache")).with_shared_store(self.store.clone(), &salt.into());
            builder.cache(cache).vault(Arc::new(parse_vault(vault)))
        })
    }

    /// Whether preparing the Agent on this machine asks the git host.
    async fn asks_host(&self, machine: &World) -> bool {
        self.git.http.take_requests();
        machine.install(&self.agent).await.unwrap();
        !self.git.http.take_requests().is_empty()
    }

    async fn objects(&self) -> Vec<Path> {
        self.store.list(None).map_ok(|object| object.location).try_collect().await.unwrap()
    }
}

#[tokio::test]
async fn what_one_machine_fetched_the_others_take_from_the_store() {
    // The larger goes in several parts.
    for bytes in [1000, 9 << 20] {
        let fleet = Fleet::new(Options::default(), bytes);
        let [first, second] = [fleet.machine(), fleet.machine()];
        assert!(fleet.asks_host(&first).await);
        assert!(!fleet.asks_host(&second).await);
        assert!(visible(&first.home) == visible(&second.home));
    }
}

#[tokio::test]
async fn an_object_that_was_changed_is_not_used_and_is_replaced() {
    for extension in ["pack", "index"] {
        let fleet = Fleet::new(Options::default(), 1000);
        let first = fleet.machine();
        fleet.asks_host(&first).await;
        let path = fleet
            .objects()
            .await
            .into_iter()
            .find(|path| path.extension() == Some(extension))
            .unwrap();
        let mut bytes = fleet.store.get(&path).await.unwrap().bytes().await.unwrap().to_vec();
        bytes[100] ^= 1;
        fleet.store.put(&path, bytes.into()).await.unwrap();

        let second = fleet.machine();
        assert!(fleet.asks_host(&second).await, "{extension}");
        assert_eq!(visible(&first.home), visible(&second.home));
        assert!(!fleet.asks_host(&fleet.machine()).await, "{extension}");
    }
}

#[tokio::test]
async fn an_entry_that_was_made_without_the_salt_is_not_believed() {
    let fleet = Fleet::new(Options::default(), 1000);
    fleet.asks_host(&fleet.machine()).await;
    let ours = fleet.objects().await;
    assert!(fleet.asks_host(&fleet.machine_with("another salt", &json!({}))).await);
    for theirs in fleet.objects().await.iter().filter(|path| !ours.contains(path)) {
        let same_kind = ours.iter().find(|path| path.extension() == theirs.extension()).unwrap();
        fleet.store.copy(theirs, same_kind).await.unwrap();
    }
    assert!(fleet.asks_host(&fleet.machine()).await);
}

#[tokio::test]
async fn the_store_gives_nothing_that_the_caller_could_not_have_fetched() {
    let fleet = Fleet::new(Options { login: Some("bot:right"), ..Options::default() }, 1000);
    let holding = |token: &str| {
        let vault = json!({ "git": [{ "url": fleet.url, "username": "bot", "token": token }] });
        fleet.machine_with("the fleet's salt", &vault)
    };
    assert!(fleet.asks_host(&holding("right")).await);
    assert!(!fleet.asks_host(&holding("right")).await);

    for machine in [holding("wrong"), fleet.machine()] {
        assert_eq!(machine.prepare(&fleet.agent).await.unwrap_err()[0].code, Code::SourceRefused);
    }
    let mut unlisted = holding("right");
    unlisted.context = listing(&[]);
    assert_eq!(
        unlisted.prepare(&fleet.agent).await.unwrap_err()[0].code,
        Code::AgentEgressHostRefused
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_was_emptied_is_filled_again_from_a_machines_own_cache() {
    let fleet = Fleet::new(Options::default(), 1000);
    let first = fleet.machine();
    fleet.asks_host(&first).await;
    for path in fleet.objects().await {
        fleet.store.delete(&path).await.unwrap();
    }
    let cache = Cache::new(first.root.path().join("cache"))
        .with_shared_store(fleet.store.clone(), &"the fleet's salt".into());
    assert!(!fleet.asks_host(&World::with(|builder, _| builder.cache(cache))).await);
    assert!(testkit::within(30, || futures_util::FutureExt::now_or_never(fleet.objects())
        .unwrap()
        .len()
        == 2));
}

/// The store is silent for one request, after which it is passed over for a while.
#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_has_just_failed_still_gives_what_a_host_has_lost_and_gets_what_it_missed() {
    let fleet = Fleet::new(Options::default(), 1000);
    fleet.asks_host(&fleet.machine()).await;
    std::fs::remove_dir_all(fleet.git.root().join("r.git")).unwrap();
    let other = fleet.git.repository("other.git");
    other.commit("main", &[("SKILL.md", skill("b"))]);

    let silent =
        ThrottleConfig { wait_get_per_call: Duration::from_secs(60), ..Default::default() };
    let store = Arc::new(ThrottledStore::new(fleet.store.fork(), silent));
    let machine = World::with(|builder, root| {
        let salt = "the fleet's salt".into();
        builder.cache(Cache::new(root.join("cache")).with_shared_store(store.clone(), &salt))
    });
    assert_eq!(machine.skills([&other.url]).await.unwrap(), ["b"]);
    store.config_mut(|config| *config = ThrottleConfig::default());

    assert!(machine.prepare(&fleet.agent).await.is_ok());
    for _ in 0..600 {
        if store.list(None).count().await == 4 {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("the second Skill never reached the store");
}
