//! Plugins by their names in a marketplace, wherever they live.

use std::sync::Arc;

use astrabox::{Agent, Diagnostics, Document, Lock, Prepared};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options, Repo};
use testkit::skill;

use crate::world::{World, assert_any_mentions, assert_mentions, codes, parse_vault, profile};

/// A plugin's files, in a directory that is empty or ends in `/`. It has one Skill.
pub(crate) fn plugin(directory: &str, name: &str, skill_name: &str) -> Vec<(String, String)> {
    vec![
        (format!("{directory}.claude-plugin/plugin.json"), json!({ "name": name }).to_string()),
        (format!("{directory}skills/{skill_name}/SKILL.md"), skill(skill_name)),
    ]
}

/// Commits a marketplace with these entries beside these files.
pub(crate) fn commit_marketplace(
    repo: &Repo,
    entries: Value,
    mut files: Vec<(String, String)>,
) -> String {
    let list = json!({ "name": "market", "plugins": entries });
    files.push((".claude-plugin/marketplace.json".to_owned(), list.to_string()));
    repo.commit("main", &files)
}

pub(crate) fn picking(marketplace: &Repo, names: &[&str]) -> Value {
    json!({ "program": "claude-code", "packages": [{ "url": marketplace.url, "plugins": names }] })
}

/// Each plugin's Skills, as `PLUGIN:SKILL`.
pub(crate) fn skills_of(prepared: &Prepared) -> Vec<String> {
    let mut names = Vec::new();
    for plugin in &prepared.resolved().plugins {
        names.extend(plugin.skills.iter().map(|skill| format!("{}:{}", plugin.name, skill.name)));
    }
    names
}

async fn pick(marketplace: &Repo, names: &[&str]) -> Result<Vec<String>, Diagnostics> {
    Ok(skills_of(&World::new().prepare(&picking(marketplace, names)).await?))
}

#[tokio::test]
async fn each_entry_is_followed_to_the_marketplaces_own_pin_and_the_lock_records_both() {
    let git = GitServer::start(Options::default());
    let [market, whole, mono] =
        ["market.git", "whole.git", "mono.git"].map(|it| git.repository(it));
    let pinned = whole.commit("main", &plugin("", "whole", "pinned"));
    whole.commit("main", &plugin("", "whole", "later"));
    let branch = mono.commit("stable", &plugin("tools/sub/", "sub", "stable"));
    let entries = json!([
        { "name": "near", "source": "./plugins/near" },
        { "name": "whole", "source": { "source": "url", "url": whole.url, "sha": pinned } },
        { "name": "sub", "source": {
            "source": "git-subdir", "url": mono.url, "path": "tools/sub", "ref": "stable",
        } },
        { "name": "unwanted", "source": { "source": "url", "url": git.http.url("/unwanted") } },
    ]);
    let listed = commit_marketplace(&market, entries, plugin("plugins/near/", "near", "a"));

    let mut world = World::new();
    let agent = picking(&market, &["near", "whole", "sub"]);
    let prepared = world.prepare(&agent).await.unwrap();
    assert_eq!(skills_of(&prepared), ["near:a", "sub:stable", "whole:pinned"]);
    assert!(prepared.warnings().is_empty(), "{}", prepared.warnings());
    assert!(git.http.take_requests().iter().all(|sent| !sent.target.starts_with("/unwanted")));
    let lock = prepared.lock().to_json();
    assert!([listed, pinned, branch].iter().all(|id| lock.contains(id)), "{lock}");

    mono.commit("stable", &plugin("tools/sub/", "sub", "moved"));
    world.context = world.context.lock(prepared.lock().clone()).locked(true);
    assert_eq!(skills_of(&world.prepare(&agent).await.unwrap()), skills_of(&prepared));
    assert!(git.http.take_requests().is_empty());
}

#[tokio::test]
async fn each_name_that_cannot_be_had_is_refused_at_its_place() {
    let git = GitServer::start(Options::default());
    let market = git.repository("market.git");
    let entries = json!([
        { "name": "code-review", "source": "./p" },
        { "name": "hidden", "source": "./p", "policy": { "installation": "NOT_AVAILABLE" } },
        { "name": "host", "source": { "source": "url", "url": format!("file://{}", market.path.display()) } },
        { "name": "inner", "source": { "source": "url", "url": "https://wiki.corp.example/r" } },
        { "name": "gone", "source": { "source": "url", "url": git.http.url("/gone") } },
    ]);
    commit_marketplace(&market, entries, plugin("p/", "code-review", "a"));
    let world = World::with(|builder, _| builder.local_root(git.root()));
    let agent = picking(&market, &["code-reveiw", "hidden", "host", "inner", "gone"]);
    let problems = world.prepare(&agent).await.unwrap_err();
    let expected = [
        "AGENT_EGRESS_HOST_REFUSED /packages/0/plugins/3",
        "PACKAGE_INVALID /packages/0/plugins/1",
        "PACKAGE_INVALID /packages/0/plugins/2",
        "SOURCE_NOT_FOUND /packages/0/plugins/0",
        "SOURCE_NOT_FOUND /packages/0/plugins/4",
    ];
    assert_eq!(codes(&problems), expected);
    assert_eq!(problems[0].help, "did you mean `code-review`?");
}

#[tokio::test]
async fn an_entry_gets_a_credential_only_if_the_agent_or_the_profile_names_its_repository() {
    let git = GitServer::start(Options { login: Some("me:a-token"), ..Options::default() });
    let [market, private] = ["market.git", "private.git"].map(|name| git.repository(name));
    private.commit("main", &plugin("", "inside", "a"));
    let entries = json!([{ "name": "inside", "source": { "source": "url", "url": private.url } }]);
    commit_marketplace(&market, entries, Vec::new());
    let credential = json!({ "url": private.url, "username": "me", "token": "a-token" });
    let vault = Arc::new(parse_vault(&json!({ "git": [credential] })));
    let mut world = World::with(|builder, _| builder.vault(vault));

    let agent = picking(&market, &["inside"]);
    let mut naming = agent.clone();
    naming["repositories"] = json!([private.url]);
    world.prepare(&naming).await.unwrap();
    // What that has left in the cache makes no difference.
    assert_mentions(&world.prepare(&agent).await.unwrap_err(), "wants a credential");

    world.context = profile(json!({
        "networking": { "allowed_hosts": ["127.0.0.1"] },
        "sources": { "allow": [market.url, private.url] },
    }));
    world.prepare(&agent).await.unwrap();
}

#[tokio::test]
async fn entries_that_share_a_directory_each_get_the_skills_that_they_list() {
    let git = GitServer::start(Options::default());
    let market = git.repository("market.git");
    let entry = |name: &str, skills: &[&str]| json!({ "name": name, "source": "./", "strict": false, "skills": skills });
    let entries =
        json!([entry("docs", &["./skills/a", "./skills/b"]), entry("art", &["./skills/c"])]);
    let files = ["a", "b", "c"].map(|name| (format!("skills/{name}/SKILL.md"), skill(name)));
    commit_marketplace(&market, entries, files.into());
    assert_eq!(pick(&market, &["art"]).await.unwrap(), ["art:c"]);
    let all = json!({ "program": "claude-code", "packages": [market.url] });
    assert_eq!(
        skills_of(&World::new().prepare(&all).await.unwrap()),
        ["art:c", "docs:a", "docs:b"]
    );
}

#[tokio::test]
async fn an_entrys_skills_add_to_those_of_the_manifest() {
    let git = GitServer::start(Options::default());
    let market = git.repository("market.git");
    let entries = json!([{ "name": "p", "source": "./p", "skills": ["./listed"] }]);
    let files = [
        ("p/.claude-plugin/plugin.json", json!({ "name": "p", "skills": ["./own"] }).to_string()),
        ("p/own/SKILL.md", skill("own")),
        ("p/listed/SKILL.md", skill("listed")),
    ];
    commit_marketplace(&market, entries, files.map(|(path, text)| (path.to_owned(), text)).into());
    let mut skills = pick(&market, &["p"]).await.unwrap();
    skills.sort();
    assert_eq!(skills, ["p:listed", "p:own"]);
}

#[tokio::test]
async fn a_whole_marketplace_gives_what_is_in_its_own_repository_however_that_is_spelled() {
    let git = GitServer::start(Options::default());
    let market = git.repository("market.git");
    let entries = json!([
        { "name": "one", "source": { "source": "git-subdir", "url": market.url, "path": "one" } },
        { "name": "two", "source": { "source": "url", "url": "./two" } },
        { "name": "far", "source": { "source": "github", "repo": "o/r" } },
    ]);
    commit_marketplace(
        &market,
        entries,
        [plugin("one/", "one", "a"), plugin("two/", "two", "b")].concat(),
    );
    let all = json!({ "program": "claude-code", "packages": [market.url] });
    let prepared = World::new().prepare(&all).await.unwrap();
    assert_eq!(skills_of(&prepared), ["one:a", "two:b"]);
    assert_mentions(prepared.warnings(), "such as: far");
}

#[tokio::test]
async fn a_plugin_with_a_submodule_is_installed_without_it_and_says_so() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.commit(
        "main",
        &[plugin("", "p", "a"), vec![("vendor^".to_owned(), String::new())]].concat(),
    );
    let prepared = World::new().prepare(&picking(&repo, &["p"])).await.unwrap();
    assert_eq!(skills_of(&prepared), ["p:a"]);
    assert_any_mentions(prepared.warnings(), "submodule");
}

#[tokio::test]
async fn a_plugin_is_configured_by_its_name_in_the_marketplace() {
    let git = GitServer::start(Options::default());
    let market = git.repository("market.git");
    let manifest = json!({
        "name": "own-name",
        "userConfig": { "team": { "type": "string", "required": true } },
        "mcpServers": { "s": { "command": "serve", "args": ["${user_config.team}"] } },
    });
    let files = vec![("p/.claude-plugin/plugin.json".to_owned(), manifest.to_string())];
    commit_marketplace(&market, json!([{ "name": "listed", "source": "./p" }]), files);
    let mut agent = picking(&market, &["listed"]);
    agent["packages"][0]["config"] = json!({ "listed": { "team": "core" } });
    let prepared = World::new().prepare(&agent).await.unwrap();
    assert_eq!(json!(prepared.plan().plugin_servers().next())["args"], json!(["core"]));
}

#[tokio::test]
async fn a_servers_host_comes_from_the_agents_env_or_else_from_its_default() {
    let servers = json!({
        "a": { "type": "http", "url": "${A_URL:-https://mcp.example.com/mcp}" },
        "b": { "type": "http", "url": "https://${REGION}.example.com/${TEAM}" },
        "c": { "type": "http", "url": "https://${DOMAIN:-not-setup}/mcp" },
    });
    let world = World::with_source(&[(".mcp.json", servers.to_string())]);
    let urls_with = async |env: Value| {
        let agent = json!({ "program": "claude-code", "env": env, "packages": ["./source"] });
        let prepared = world.prepare(&agent).await.unwrap();
        let urls = prepared.plan().plugin_servers().map(|server| json!(server)["url"].take());
        (urls.collect::<Value>(), prepared.warnings().to_string())
    };
    let (urls, warnings) = urls_with(json!({})).await;
    assert_eq!(urls, json!(["https://mcp.example.com/mcp"]));
    for variable in ["REGION", "DOMAIN"] {
        assert!(
            warnings.contains(&format!("its host needs `{variable}` in the Agent's")),
            "{warnings}"
        );
    }
    let (urls, _) = urls_with(json!({ "A_URL": "https://github.com/x", "REGION": "git" })).await;
    assert_eq!(urls, json!(["https://github.com/x", "https://git.example.com/${TEAM}"]));
}

#[tokio::test]
async fn a_plugin_has_the_skills_and_names_that_claude_code_gives_it() {
    let manifest = json!({
        "name": "p",
        "skills": ["./skills/ready/folder"],
        "mcpServers": { "My server": { "command": "serve" } },
    });
    let world = World::with_source(&[
        (".claude-plugin/plugin.json", manifest.to_string()),
        ("skills/ready/folder/SKILL.md", skill("listed")),
        ("skills/deprecated/old/SKILL.md", skill("old")),
        ("skills/doctor/SKILL.md", "# Check the setup\nRun it.".to_owned()),
    ]);
    let agent = json!({ "program": "claude-code", "packages": ["./source"] });
    let prepared = world.prepare(&agent).await.unwrap();
    let plugin = &prepared.resolved().plugins[0];
    let folders = Vec::from_iter(plugin.skills.iter().map(|skill| skill.directory.as_str()));
    assert_eq!(folders, ["skills/doctor", "skills/folder"]);
    assert!(plugin.skills[0].text.contains("disable-model-invocation: true"));
    assert_eq!(plugin.servers[0].server.name.as_str(), "My_server");
}

#[tokio::test]
async fn an_entry_at_the_marketplaces_own_branch_is_taken_at_the_marketplaces_pin() {
    let git = GitServer::start(Options::default());
    let market = git.repository("market.git");
    let source = json!({ "source": "git-subdir", "url": market.url, "path": "p", "ref": "main" });
    let entries = json!([{ "name": "p", "source": source }]);
    let old = commit_marketplace(&market, entries.clone(), plugin("p/", "p", "old"));
    market.git(&["tag", "v1", &old], "");
    commit_marketplace(&market, entries, plugin("p/", "p", "new"));
    let sources = json!({ format!("{}@main", market.url.replace(".git", "")): { "commit": old } });
    let lock = Lock::parse(&Document::from_value(&json!({ "version": 1, "sources": sources })));
    let mut world = World::new();
    world.context = world.context.lock(lock.unwrap()).locked(true);
    let agent =
        json!({ "program": "claude-code", "packages": [{ "url": market.url, "branch": "main" }] });
    assert_eq!(skills_of(&world.prepare(&agent).await.unwrap()), ["p:old"]);
}

#[tokio::test]
async fn a_name_after_a_packages_url_is_the_tag_though_a_branch_has_it_too() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.git(&["tag", "v1", &repo.commit("main", &plugin("", "p", "tagged"))], "");
    repo.commit("v1", &plugin("", "p", "branch"));
    let world = World::new();
    let agent = json!({ "program": "claude-code", "packages": [format!("{}@v1", repo.url)] });
    let saved = Agent::from_stored(json!(*world.check(&agent).await.unwrap())).unwrap();
    let prepared = world.astrabox.prepare(&saved, &world.context).await.unwrap();
    assert_eq!(skills_of(&prepared), ["p:tagged"]);
}
