//! What is outdated, and moving it.

use astrabox::review::{Content, MovedSource, Outdated, Update};
use astrabox::{Diagnostics, Document, Lock};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options, Repo};
use testkit::skill;

use crate::marketplaces::{commit_marketplace, picking, plugin, skills_of};
use crate::source_rules::with_rules;
use crate::world::{World, codes, parse_agent, with_skills};

/// An Agent with the lock that its owner keeps.
struct Owner {
    world: World,
    agent: Value,
}

impl Owner {
    async fn of(agent: Value) -> Self {
        let mut owner = Self { world: World::new(), agent };
        owner.keep(owner.world.prepare(&owner.agent).await.unwrap().lock());
        owner
    }

    fn keep(&mut self, lock: &Lock) {
        let stored = Lock::parse(&Document::json(lock.to_json())).unwrap();
        self.world.context = self.world.context.clone().lock(stored);
    }

    async fn outdated(&self) -> Outdated {
        self.world.astrabox.outdated(&parse_agent(&self.agent), &self.world.context).await.unwrap()
    }

    async fn update(&mut self, names: &[&str]) -> Result<Update, Diagnostics> {
        let agent = parse_agent(&self.agent);
        let update = self.world.astrabox.update(&agent, names, &self.world.context).await?;
        self.keep(&update.lock);
        Ok(update)
    }
}

/// Commits the Skills `a` and `b`, each with a file of this text, beside a README.
fn commit(repo: &Repo, [a, b, readme]: [&str; 3]) -> String {
    let [skill_a, skill_b] = ["a", "b"].map(skill);
    let files = [
        ("one/SKILL.md", skill_a.as_str()),
        ("one/x", a),
        ("two/SKILL.md", &skill_b),
        ("two/x", b),
        ("README.md", readme),
    ];
    repo.commit("main", &files)
}

fn both_skills(repo: &Repo) -> Value {
    with_skills(["one", "two"].map(|path| format!("{}@main#{path}", repo.url)))
}

fn pins(moved: &MovedSource) -> (Option<&str>, &str) {
    (moved.from.as_ref().map(|pin| pin.as_str()), moved.to.as_str())
}

fn pointers(moved: &[MovedSource]) -> Vec<&str> {
    moved.iter().map(|source| source.pointer.as_str()).collect()
}

#[tokio::test]
async fn outdated_says_which_sources_moved_and_whether_their_content_did() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let old = commit(&repo, ["1", "1", "1"]);
    let owner = Owner::of(both_skills(&repo)).await;
    git.http.take_requests();
    assert!(owner.outdated().await.moved.is_empty());
    assert_eq!(git.http.take_requests().len(), 1);

    let new = commit(&repo, ["2", "1", "2"]);
    let Outdated { moved, problems, .. } = owner.outdated().await;
    assert!(problems.is_empty());
    assert_eq!(pointers(&moved), ["/skills/0", "/skills/1"]);
    assert_eq!(pins(&moved[0]), (Some(old.as_str()), new.as_str()));
    assert_eq!([moved[0].content, moved[1].content], [Content::Changed, Content::Unchanged]);
}

#[tokio::test]
async fn an_update_by_any_kind_of_name_moves_one_of_a_repositorys_sources() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    for name in ["b", "/skills/1", &format!("{}#two", repo.url), &format!("{}@main#two", repo.url)]
    {
        let old = commit(&repo, ["1", "1", name]);
        let mut owner = Owner::of(both_skills(&repo)).await;
        let new = commit(&repo, ["2", "2", name]);
        let update = owner.update(&[name]).await.unwrap();
        assert_eq!(pointers(&update.moved), ["/skills/1"], "{name}");
        let expected = format!("~ update  Skill b  (/skills/1: {old:.12} -> {new:.12})\n");
        assert!(update.changes.to_string().starts_with(&expected), "{}", update.changes);
        assert_eq!(update.changes.changes.len(), 1);

        owner.world.install(&owner.agent).await.unwrap();
        assert_eq!(owner.world.read(".claude/skills/a/x"), "1");
        assert_eq!(owner.world.read(".claude/skills/b/x"), "2");
        assert_eq!(pointers(&owner.outdated().await.moved), ["/skills/0"]);
        assert_eq!(pointers(&owner.update(&[&repo.url]).await.unwrap().moved), ["/skills/0"]);
    }
}

#[tokio::test]
async fn an_unknown_name_or_content_that_is_refused_moves_nothing() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.commit("main", &[("one/SKILL.md", skill("review")), ("two/SKILL.md", skill("b"))]);
    let mut owner = Owner::of(both_skills(&repo)).await;
    let problems = owner.update(&["reveiw"]).await.unwrap_err();
    assert_eq!(codes(&problems), ["NOT_FOUND"]);
    assert_eq!(problems[0].help, "did you mean `review`?");

    repo.commit("main", &[("two/SKILL.md", skill("b") + "More.")]);
    assert_eq!(codes(&owner.update(&[]).await.unwrap_err()), ["SKILL_INVALID /skills/0"]);
    let outdated = owner.outdated().await;
    assert_eq!(codes(&outdated.problems), ["SKILL_INVALID /skills/0"]);
    assert_eq!(pointers(&outdated.moved), ["/skills/1"]);
    owner.update(&["b"]).await.unwrap();
}

#[tokio::test]
async fn a_source_whose_locked_commit_is_gone_can_still_be_updated() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.commit("main", &[("pdf/SKILL.md", skill("pdf"))]);
    let source = format!("{}#pdf", repo.url);
    let mut owner = Owner { world: World::new(), agent: with_skills([&source]) };
    let sources = json!({ source.replace(".git", ""): { "commit": "a".repeat(40) } });
    owner.keep(
        &Lock::parse(&Document::from_value(&json!({ "version": 1, "sources": sources }))).unwrap(),
    );

    assert_eq!(owner.outdated().await.moved[0].content, Content::Unknown);
    let update = owner.update(&["pdf"]).await.unwrap();
    assert_eq!(pins(&update.moved[0]).0, Some("a".repeat(40).as_str()));
    assert_eq!(codes(&update.warnings), ["SOURCE_NOT_FOUND /skills/0"]);
    owner.world.prepare(&owner.agent).await.unwrap();
}

#[tokio::test]
async fn an_update_makes_the_first_lock_under_a_demand_for_pins_and_needs_no_program() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let id = commit(&repo, ["1", "1", "1"]);
    let mut owner = Owner { world: World::new(), agent: json!({ "skills": [repo.url] }) };
    owner.world.context = with_rules(json!({ "pinned": true }));
    let update = owner.update(&[]).await.unwrap();
    assert_eq!(pins(&update.moved[0]), (None, id.as_str()));
    assert_eq!(update.changes.changes.len(), 2);
    owner.world.prepare(&with_skills([&repo.url])).await.unwrap();
}

#[tokio::test]
async fn one_plugin_of_a_marketplace_moves_alone_with_the_repository_that_it_lives_in() {
    let git = GitServer::start(Options::default());
    let [market, far, loose] = ["market.git", "far.git", "loose.git"].map(|it| git.repository(it));
    let publish = |skill_name: &str| {
        let id = far.commit("main", &plugin("", "far", skill_name));
        let entries = json!([
            { "name": "near", "source": "./near" },
            { "name": "far", "source": { "source": "url", "url": far.url, "sha": id } },
            { "name": "loose", "source": { "source": "url", "url": loose.url } },
        ]);
        commit_marketplace(&market, entries, plugin("near/", "near", skill_name));
        id
    };
    loose.commit("main", &plugin("", "loose", "old"));
    let old = publish("old");
    let mut owner = Owner::of(picking(&market, &["near", "far", "loose"])).await;
    let installed =
        async |owner: &Owner| skills_of(&owner.world.prepare(&owner.agent).await.unwrap());

    loose.commit("main", &plugin("", "loose", "new"));
    let moved = owner.outdated().await.moved;
    assert_eq!(pointers(&moved), ["/packages/0/plugins/2"]);
    assert!(moved[0].source.ends_with("/loose"));

    let new = publish("new");
    let update = owner.update(&["far"]).await.unwrap();
    assert_eq!(pointers(&update.moved), ["/packages/0/plugins/1"; 2]);
    assert_eq!(update.moved[0].content, Content::Changed);
    assert_eq!(pins(&update.moved[1]), (Some(old.as_str()), new.as_str()));
    assert!(!update.lock.to_json().contains(&old));
    assert_eq!(installed(&owner).await, ["far:new", "loose:old", "near:old"]);
    owner.update(&["loose"]).await.unwrap();
    assert_eq!(installed(&owner).await, ["far:new", "loose:new", "near:old"]);
}

#[tokio::test]
async fn a_lock_of_the_first_release_holds_all_but_the_source_that_is_named() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let publish =
        |name| repo.commit("main", &[plugin("p/", "p", name), plugin("q/", "q", name)].concat());
    let old = publish("old");
    publish("new");
    let package =
        json!({ "kind": "claude-plugin", "url": repo.url, "branch": "main", "paths": ["p", "q"] });
    let agent = json!({ "program": "claude-code", "packages": [package] });
    let key = |path: &str| format!("{}@main#{path}", repo.url.replace(".git", ""));
    let sources = json!({ key("p"): { "commit": old }, key("q"): { "commit": old } });
    let mut owner = Owner { world: World::new(), agent };
    owner.keep(
        &Lock::parse(&Document::from_value(&json!({ "version": 1, "sources": sources }))).unwrap(),
    );

    assert_eq!(owner.outdated().await.moved.len(), 2);
    owner.update(&["q"]).await.unwrap();
    assert_eq!(skills_of(&owner.world.prepare(&owner.agent).await.unwrap()), ["p:old", "q:new"]);
}

#[tokio::test]
async fn an_agent_for_any_program_is_locked_and_reviewed_as_each_reads_it() {
    let git = GitServer::start(Options::default());
    let [market, far] = ["market.git", "far.git"].map(|name| git.repository(name));
    far.commit("main", &plugin("", "p", "old"));
    let for_codex =
        json!({ "plugins": [{ "name": "p", "source": { "source": "url", "url": far.url } }] });
    let mut files = plugin("p/", "p", "usual");
    files.push((".agents/plugins/marketplace.json".to_owned(), for_codex.to_string()));
    commit_marketplace(&market, json!([{ "name": "p", "source": "./p" }]), files);
    let agent = json!({ "packages": [{ "url": market.url, "plugins": ["p"] }] });
    let mut owner = Owner { world: World::new(), agent };
    owner.update(&[]).await.unwrap();

    far.commit("main", &plugin("", "p", "new"));
    let any_program = owner.world.context.clone();
    for (program, skill) in [("claude-code", "p:usual"), ("codex", "p:old")] {
        owner.world.context = owner.world.context.clone().program(program).locked(true);
        let prepared = owner.world.prepare(&owner.agent).await.unwrap();
        assert_eq!(skills_of(&prepared), [skill]);
        owner.keep(prepared.lock());
    }
    owner.world.context = any_program;
    assert_eq!(owner.outdated().await.moved[0].content, Content::Changed);
    let changes = owner.update(&["p"]).await.unwrap().changes.changes;
    assert_eq!(changes.len(), 1);
    assert_eq!(changes[0].only_for.as_deref(), Some("codex"));
}

#[tokio::test]
async fn a_lock_is_not_made_while_a_host_that_only_another_program_needs_is_down() {
    let git = GitServer::start_behind(Options::default(), |request, reply| {
        let is_down = request.path().starts_with("/far.git");
        is_down.then(|| testkit::http::respond(reply, 503, &[], ""))
    });
    let market = git.repository("market.git");
    let far = json!({ "source": "url", "url": git.http.url("/far.git") });
    let for_codex = json!({ "plugins": [{ "name": "p", "source": far }] });
    let mut files = plugin("p/", "p", "usual");
    files.push((".agents/plugins/marketplace.json".to_owned(), for_codex.to_string()));
    commit_marketplace(&market, json!([{ "name": "p", "source": "./p" }]), files);
    let agent = json!({ "packages": [{ "url": market.url, "plugins": ["p"] }] });
    let problems = Owner { world: World::new(), agent }.update(&[]).await.unwrap_err();
    assert_eq!(problems[0].retryable, Some(true), "{problems}");
}

#[tokio::test]
async fn a_revision_that_is_edited_in_the_agent_is_compared_with_the_one_in_the_lock() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let old = commit(&repo, ["1", "1", "1"]);
    repo.git(&["tag", "v1", &old], "");
    let new = commit(&repo, ["2", "1", "1"]);
    let at = |revision: &str, path: &str| format!("{}@{revision}#{path}", repo.url);
    let mut owner = Owner::of(with_skills([at("v1", "one"), at("v1", "two")])).await;

    owner.agent = with_skills([at(&new, "one")]);
    let update = owner.update(&[]).await.unwrap();
    assert_eq!(pins(&update.moved[0]), (Some(old.as_str()), new.as_str()));
    assert!(update.changes.to_string().ends_with("    ~ x\n"), "{}", update.changes);
    assert_eq!(update.dropped, [at("v1", "two").replace(".git", "")]);
}

#[tokio::test]
async fn a_skill_that_is_newer_than_the_lock_points_to_the_update_that_brings_it() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.commit("main", &[("one/SKILL.md", skill("a"))]);
    let mut owner = Owner::of(with_skills([&repo.url])).await;
    commit(&repo, ["1", "1", "1"]);
    owner.agent = with_skills([json!({ "source": repo.url, "include": ["a", "b"] })]);
    let problems = owner.world.prepare(&owner.agent).await.unwrap_err();
    assert!(problems[0].help.contains("where the lock has it"), "{problems}");
    owner.update(&["b"]).await.unwrap();
    owner.world.prepare(&owner.agent).await.unwrap();
}

#[tokio::test]
async fn an_entry_that_is_pointed_at_another_repository_is_called_out_and_moves_no_other_pin() {
    let git = GitServer::start(Options::default());
    let [market, first, own] = ["market.git", "first.git", "own.git"].map(|it| git.repository(it));
    let lead_to = |repo: &Repo| {
        let entry = json!({ "name": "p", "source": { "source": "url", "url": repo.url } });
        commit_marketplace(&market, json!([entry]), Vec::new());
    };
    first.commit("main", &plugin("", "p", "a"));
    lead_to(&first);
    own.commit("main", &[("SKILL.md", skill("old"))]);
    let mut agent = picking(&market, &["p"]);
    agent["skills"] = json!([own.url]);
    let mut owner = Owner::of(agent).await;

    own.commit("main", &plugin("", "p", "a"));
    lead_to(&own);
    let changes = owner.update(&["p"]).await.unwrap().changes.to_string();
    assert!(changes.contains(&format!("new source {}", own.url.replace(".git", ""))), "{changes}");
    let prepared = owner.world.prepare(&owner.agent).await.unwrap();
    assert_eq!(prepared.resolved().skills[0].name.as_str(), "old");
}
