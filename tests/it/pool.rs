//! Prewarming.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use astrabox::{
    Agent, BackendError, Code, Diagnostics, GitCredential, Pool, Prepared, Principal, Repository,
    Sandboxes, Secret, SecretName, StaticVault, Vault,
};
use serde_json::json;
use testkit::git::{GitServer, Options, Repo};
use testkit::skill;

use crate::world::{World, listing, parse_agent, parse_vault, with_skills};

struct Sandbox {
    number: usize,
    /// The names of its Skills, joined by spaces.
    skills: String,
}

#[derive(Clone, Default)]
struct Counted {
    made: Arc<AtomicUsize>,
    destroyed: Arc<Mutex<BTreeSet<usize>>>,
    broken: Arc<AtomicBool>,
}

#[async_trait::async_trait]
impl Sandboxes for Counted {
    type Sandbox = Sandbox;

    async fn create(&self, prepared: &Arc<Prepared>) -> Result<Sandbox, BackendError> {
        tokio::task::yield_now().await;
        let names =
            Vec::from_iter(prepared.resolved().skills.iter().map(|skill| skill.name.as_str()))
                .join(" ");
        if self.broken.load(SeqCst) {
            Err(BackendError::transient("no capacity"))
        } else {
            Ok(Sandbox { number: self.made.fetch_add(1, SeqCst), skills: names })
        }
    }

    async fn destroy(&self, Sandbox { number, .. }: Sandbox) {
        self.destroyed.lock().unwrap().insert(number);
    }
}

/// An Agent with one Skill of this name.
fn inline(name: &str) -> Agent {
    parse_agent(&with_skills([json!({ "name": name, "description": "d", "instructions": "i" })]))
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_claims_each_get_a_sandbox_of_their_own_and_of_their_agent() {
    let world = World::new();
    let sandboxes = Counted::default();
    let pool = Pool::new(world.astrabox.clone(), sandboxes.clone(), 3);
    let claims = (0..200).map(|index| {
        let pool = pool.clone();
        let context = world.context.clone();
        let name = if index % 7 == 0 { "new" } else { "old" };
        tokio::spawn(async move {
            (name, pool.claim("a", &inline(name), &context).await.unwrap().sandbox)
        })
    });
    let mut handed = BTreeSet::new();
    for (wanted, Sandbox { number, skills }) in
        futures_util::future::try_join_all(claims).await.unwrap()
    {
        assert!(handed.insert(number));
        assert_eq!(skills, wanted);
    }
    pool.remove("a").await;
    assert!(testkit::within(20, || handed.len() + sandboxes.destroyed.lock().unwrap().len()
        == sandboxes.made.load(SeqCst)));
    assert!(handed.is_disjoint(&sandboxes.destroyed.lock().unwrap()));
}

#[tokio::test]
async fn a_ready_sandbox_is_not_handed_out_under_another_profile() {
    let world = World::new();
    let agent = inline("a");
    let pool = Pool::new(world.astrabox.clone(), Counted::default(), 2);
    pool.warm("a", &agent, &world.context).await.unwrap();
    assert!(pool.claim("a", &agent, &world.context).await.unwrap().warm);
    assert!(!pool.claim("a", &agent, &listing(&[])).await.unwrap().warm);
}

/// A warm pool for an Agent with one Skill from a branch, and one from that branch's first commit.
struct Following {
    _git: GitServer,
    world: World,
    repository: Repo,
    agent: Agent,
    sandboxes: Counted,
    pool: Pool<Counted>,
}

impl Following {
    async fn warm() -> Self {
        let git = GitServer::start(Options::default());
        let world = World::new();
        let repository = git.repository("r.git");
        let first = Self::commit(&repository, "1");
        let url = &repository.url;
        let sources = [format!("{url}@main#branch"), format!("{url}@{first}#pinned")];
        let agent = parse_agent(&with_skills(sources));
        let sandboxes = Counted::default();
        let pool = Pool::new(world.astrabox.clone(), sandboxes.clone(), 2);
        pool.warm("a", &agent, &world.context).await.unwrap();
        Self { _git: git, world, repository, agent, sandboxes, pool }
    }

    fn commit(repository: &Repo, version: &str) -> String {
        let file = |name| (format!("{name}/SKILL.md"), skill(&format!("{name}-{version}")));
        repository.commit("main", &["branch", "pinned"].map(file))
    }

    async fn reprepare(&self) -> Result<Arc<Prepared>, Diagnostics> {
        self.pool.reprepare("a", &self.agent, &self.world.context).await
    }

    async fn claim(&self) -> Sandbox {
        self.pool.claim("a", &self.agent, &self.world.context).await.unwrap().sandbox
    }
}

#[tokio::test]
async fn reprepare_makes_nothing_if_no_branch_has_moved() {
    let following = Following::warm().await;
    following.reprepare().await.unwrap();
    assert_eq!(following.sandboxes.made.load(SeqCst), 2);
}

#[tokio::test]
async fn reprepare_moves_branches_and_not_pins_and_spares_what_is_claimed() {
    let following = Following::warm().await;
    let claimed = following.claim().await;
    Following::commit(&following.repository, "2");
    following.reprepare().await.unwrap();
    assert_eq!(following.pool.ready("a"), 2);
    assert_eq!(following.claim().await.skills, "branch-2 pinned-1");
    assert!(!following.sandboxes.destroyed.lock().unwrap().contains(&claimed.number));
}

#[tokio::test]
async fn what_was_ready_stays_if_reprepare_fails() {
    let following = Following::warm().await;
    Following::commit(&following.repository, "2");
    following.sandboxes.broken.store(true, SeqCst);
    following.reprepare().await.unwrap_err();
    assert_eq!(following.claim().await.skills, "branch-1 pinned-1");
}

#[tokio::test]
async fn a_change_to_the_agent_leaves_its_branches_where_they_were() {
    let git = GitServer::start(Options::default());
    let world = World::new();
    let repo = git.repository("r.git");
    let pool = Pool::new(world.astrabox.clone(), Counted::default(), 1);
    let agent = |timeout: u32| {
        let mut agent = with_skills([format!("{}@main", repo.url)]);
        agent["mcp_servers"] = json!({ "s": { "command": "x", "timeoutMs": timeout } });
        parse_agent(&agent)
    };
    let claim = async |timeout| {
        pool.claim("a", &agent(timeout), &world.context).await.unwrap().sandbox.skills
    };
    repo.commit("main", &[("SKILL.md", skill("reviewed"))]);
    pool.warm("a", &agent(1000), &world.context).await.unwrap();

    repo.commit("main", &[("SKILL.md", skill("pushed"))]);
    assert_eq!([claim(2000).await, claim(3000).await], ["reviewed"; 2]);
    pool.reprepare("a", &agent(3000), &world.context).await.unwrap();
    assert_eq!([claim(3000).await, claim(4000).await], ["pushed"; 2]);
}

#[tokio::test]
async fn no_sandbox_leaks_wherever_a_call_is_cancelled() {
    let world = World::new();
    let sandboxes = Counted::default();
    let pool = Pool::new(world.astrabox.clone(), sandboxes.clone(), 3);
    let mut handed_out = 0;
    for polls in 0..30 {
        let first = inline(&format!("a{polls}"));
        let second = inline(&format!("b{polls}"));
        poll_at_most(polls, pool.reprepare("a", &first, &world.context)).await;
        let claim = poll_at_most(polls, pool.claim("a", &second, &world.context)).await;
        handed_out += usize::from(claim.is_some());
    }
    drop(pool);
    for _ in 0..1000 {
        tokio::task::yield_now().await;
    }
    let made = sandboxes.made.load(SeqCst);
    assert!(made > handed_out);
    assert_eq!(sandboxes.destroyed.lock().unwrap().len() + handed_out, made);
}

/// Drops a future that isn't ready after some polls, with other tasks running between them.
async fn poll_at_most<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = std::pin::pin!(future);
    for _ in 0..polls {
        if let Some(value) = futures_util::FutureExt::now_or_never(&mut future) {
            return Some(value);
        }
        tokio::task::yield_now().await;
    }
    None
}

#[tokio::test]
async fn after_a_restart_the_sandboxes_that_still_fit_are_adopted_and_the_others_destroyed() {
    let world = World::new();
    let sandboxes = Counted::default();
    let before = Pool::new(world.astrabox.clone(), sandboxes.clone(), 2);
    before.warm("kept", &inline("same"), &world.context).await.unwrap();
    before.warm("edited", &inline("old"), &world.context).await.unwrap();
    let released = before.release().await;
    drop(before);

    let after = Pool::new(World::new().astrabox, sandboxes.clone(), 2);
    after.adopt(released);
    after.warm("kept", &inline("same"), &world.context).await.unwrap();
    assert_eq!(sandboxes.made.load(SeqCst), 4);
    let edited = after.claim("edited", &inline("new"), &world.context).await.unwrap();
    assert_eq!((edited.warm, edited.sandbox.skills.as_str()), (false, "new"));
    after.destroy_unmatched().await;
    assert_eq!(*sandboxes.destroyed.lock().unwrap(), [2, 3].into());
}

/// Gives each sandbox a gateway's port of its own, and is that sandbox's configuration.
struct WithListeners(astrabox::AstraBox, AtomicUsize);

#[async_trait::async_trait]
impl Sandboxes for WithListeners {
    type Sandbox = String;

    async fn create(&self, prepared: &Arc<Prepared>) -> Result<String, BackendError> {
        let url = format!("http://127.0.0.1:{}", self.1.fetch_add(1, SeqCst));
        let own = self
            .0
            .prepare(prepared, &prepared.context().gateway(url.parse().unwrap()))
            .await
            .unwrap();
        Ok(json!(own.resolved().servers).to_string())
    }
}

#[tokio::test]
async fn a_sandbox_with_a_listener_of_its_own_is_claimed_warm() {
    let world = World::new();
    let agent = parse_agent(
        &json!({ "program": "pi", "mcp_servers": { "s": { "url": "https://mcp.example.com/" } } }),
    );
    let context = world.context.clone().gateway("http://127.0.0.1".parse().unwrap());
    let pool =
        Pool::new(world.astrabox.clone(), WithListeners(world.astrabox, AtomicUsize::new(7000)), 2);
    pool.warm("a", &agent, &context).await.unwrap();
    let claim = pool.claim("a", &agent, &context.sandbox("s-1")).await.unwrap();
    assert!(claim.warm);
    assert!(claim.sandbox.contains("http://127.0.0.1:7001/s/mcp"), "{}", claim.sandbox);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_is_refused_once_its_caller_has_lost_the_credential_of_a_source() {
    let git = GitServer::start(Options { login: Some("bot:right"), ..Options::default() });
    let repo = git.repository("private.git");
    let commit = repo.commit("main", &[("SKILL.md", skill("a"))]);
    let agent = parse_agent(&with_skills([format!("{}@{commit}", repo.url)]));
    let holding =
        |token| json!({ "git": [{ "url": repo.url, "username": "bot", "token": token }] });
    let vault = Arc::new(Replaceable(Mutex::new(parse_vault(&holding("right")))));
    let world = World::with(|builder, _| builder.vault(vault.clone()));
    let pool = Pool::new(world.astrabox.clone(), Counted::default(), 1);
    pool.warm("a", &agent, &world.context).await.unwrap();

    for later in [json!({}), holding("wrong")] {
        *vault.0.lock().unwrap() = parse_vault(&later);
        let refused = pool.claim("a", &agent, &world.context).await.err().unwrap();
        assert_eq!(refused[0].code, Code::SourceRefused);
    }
    *vault.0.lock().unwrap() = parse_vault(&holding("right"));
    assert!(pool.claim("a", &agent, &world.context).await.unwrap().warm);
}

/// A vault with only git credentials, which a test changes.
struct Replaceable(Mutex<StaticVault>);

#[async_trait::async_trait]
impl Vault for Replaceable {
    async fn secret(&self, _: &Principal, _: &SecretName) -> Result<Option<Secret>, BackendError> {
        Ok(None)
    }

    async fn git_credentials(
        &self,
        caller: &str,
        repository: &Repository,
    ) -> Result<Vec<GitCredential>, BackendError> {
        let vault = self.0.lock().unwrap().clone();
        vault.git_credentials(caller, repository).await
    }
}
