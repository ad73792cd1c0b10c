//! Catalogs, and Agents that are saved with a selection.

use std::sync::Arc;

use astrabox::agent::{InlineSkill, OriginKind};
use astrabox::catalog::{BuiltinCatalog, Catalog, Providers, SignInMethod};
use astrabox::{Agents, BackendError, Code, Document, MemoryAgentStore};
use serde_json::{Value, json};
use testkit::http::{Server, respond, respond_json};

use crate::world::{World, codes, listing, parse_agent};

fn builtin() -> Arc<BuiltinCatalog> {
    let wiki = json!({
        "url": "https://wiki.corp.example/mcp",
        "provider": "sso",
        "credential_target_url": "https://wiki.corp.example",
    });
    let catalog = BuiltinCatalog::parse(&Document::from_value(
        &json!({ "mcp_servers": { "wiki": { "server": wiki, "note": "Internal." } } }),
    ))
    .unwrap();
    catalog
        .put_skill("team", InlineSkill::new("style".parse().unwrap(), "Use it.", "Hi.").unwrap());
    Arc::new(catalog.with_max_servers(3))
}

fn world_with(catalog: Option<Arc<dyn Catalog>>) -> World {
    let mut world = World::with(|builder, _| builder.catalog(catalog));
    world.context = world.context.workspace("team");
    world
}

fn selecting(servers: &[&str], skills: &[&str]) -> Value {
    json!({ "program": "codex", "catalog": { "mcp_servers": servers, "skills": skills } })
}

fn at(url: &str) -> Document {
    Document::from_value(&json!({ "server": { "url": url } }))
}

#[tokio::test]
async fn an_administrators_server_keeps_its_private_host_and_hides_its_reserved_fields() {
    let world = world_with(Some(builtin()));
    world.install(&selecting(&["wiki"], &[])).await.unwrap();
    let config = world.read(".codex/config.toml");
    assert!(config.contains("wiki.corp.example"), "{config}");
    assert!(!config.contains("sso"), "{config}");
}

#[tokio::test]
async fn a_workspaces_server_is_checked_like_the_agents_own() {
    let catalog = builtin();
    let inner = at("https://wiki.corp.example/other");
    catalog.put_server(Some("team"), Some("inner"), &inner).unwrap();
    let problems = world_with(Some(catalog)).check(&selecting(&["inner"], &[])).await.unwrap_err();
    assert_eq!(codes(&problems), ["AGENT_EGRESS_HOST_REFUSED /catalog/mcp_servers/0"]);
}

#[test]
fn a_workspace_cannot_set_a_reserved_field() {
    let entry = json!({ "server": { "url": "https://a.example", "provider": "sso" } });
    let put = builtin().put_server(Some("team"), None, &Document::from_value(&entry));
    assert_eq!(put.unwrap_err()[0].code, Code::AgentMcpFieldReserved);
}

#[tokio::test]
async fn a_selected_skill_that_the_agent_has_too_is_installed_once() {
    let mut agent = selecting(&[], &["style"]);
    agent["skills"] = json!([{ "name": "style", "description": "Use it.", "instructions": "Hi." }]);
    let prepared = world_with(Some(builtin())).prepare(&agent).await.unwrap();
    assert_eq!(prepared.resolved().skills.len(), 1);
}

#[tokio::test]
async fn a_selected_server_must_exist_and_have_a_name_of_its_own() {
    let mut agent = selecting(&["wiki", "gone"], &[]);
    agent["mcp_servers"] = json!({ "wiki": { "command": "x" } });
    let problems = world_with(Some(builtin())).check(&agent).await.unwrap_err();
    let expected = [
        "AGENT_MCP_NAME_CONFLICT /mcp_servers/wiki",
        "EXTENSION_ENTRY_MISSING /catalog/mcp_servers/1",
    ];
    assert_eq!(codes(&problems), expected);
}

#[tokio::test]
async fn another_workspaces_entries_cannot_be_selected() {
    let mut world = world_with(Some(builtin()));
    world.context = world.context.workspace("others");
    let problems = world.check(&selecting(&[], &["style"])).await.unwrap_err();
    assert_eq!(codes(&problems), ["EXTENSION_ENTRY_MISSING /catalog/skills/0"]);
}

#[tokio::test]
async fn an_agent_that_selects_nothing_gets_the_contexts_defaults() {
    let defaults = parse_agent(&selecting(&["wiki"], &[])).catalog;
    let agent = json!({ "program": "pi" });
    let mut world = world_with(Some(builtin()));
    world.context = world.context.defaults(defaults);
    let prepared = world.prepare(&agent).await.unwrap();
    assert_eq!(prepared.resolved().servers[0].origin.kind, OriginKind::Catalog);

    let without_catalog = World { context: world.context, ..World::new() };
    let problems = without_catalog.check(&agent).await.unwrap_err();
    assert_eq!(codes(&problems), ["EXTENSION_CATALOG_DISABLED /catalog"]);
}

/// Adds a server to the workspace `team`. Returns its name, or the first problem's code.
fn put(catalog: &BuiltinCatalog, name: Option<&str>, url: &str) -> Result<String, Code> {
    match catalog.put_server(Some("team"), name, &at(url)) {
        Ok(name) => Ok(name.to_string()),
        Err(problems) => Err(problems[0].code),
    }
}

#[test]
fn a_workspaces_servers_are_named_after_their_hosts_up_to_the_limit() {
    let catalog = builtin();
    for (url, expected) in [
        ("https://mcp.linear.app/mcp", Ok("linear")),
        ("https://api.linear.app", Ok("linear-2")),
        ("https://wiki.example.com", Ok("wiki-2")),
        ("https://more.example", Err(Code::LimitExceeded)),
    ] {
        assert_eq!(put(&catalog, None, url), expected.map(str::to_owned));
    }
}

#[test]
fn a_workspace_cannot_take_the_name_of_an_administrators_server() {
    assert_eq!(put(&builtin(), Some("wiki"), "https://a.example"), Err(Code::AgentMcpNameConflict));
}

#[tokio::test]
async fn a_server_that_is_in_use_keeps_its_url_and_is_not_removed() {
    let catalog = builtin();
    put(&catalog, Some("linear"), "https://mcp.linear.app/mcp").unwrap();
    let running = catalog.mark_in_use("team", &parse_agent(&selecting(&["linear"], &[])).catalog);
    assert_eq!(put(&catalog, Some("linear"), "https://a.example"), Err(Code::ExtensionEntryInUse));
    let refusal = catalog.remove_server(Some("team"), "linear").unwrap_err();
    assert_eq!(refusal.code, Code::ExtensionEntryInUse);

    let same_url = json!({
        "server": { "url": "https://mcp.linear.app/mcp", "oauth": {} },
        "permission_levels": { "Read only": ["read"] },
    });
    catalog.put_server(Some("team"), Some("linear"), &Document::from_value(&same_url)).unwrap();
    let entries = catalog.entries("team").await.unwrap();
    assert_eq!(entries.mcp_servers["linear"].sign_in(), SignInMethod::Oauth);

    drop(running);
    catalog.remove_server(Some("team"), "linear").unwrap();
}

/// Saves the Agent `a`. Returns its new version, or the first problem's code.
async fn save(agents: &Agents, based_on: Option<u64>, agent: &Value) -> Result<u64, Code> {
    let context = listing(&[]).workspace("team");
    match agents.save("a", based_on, &Document::from_value(agent), &context).await {
        Ok((version, _)) => Ok(version),
        Err(problems) => Err(problems[0].code),
    }
}

#[tokio::test]
async fn a_save_that_is_not_based_on_the_latest_version_conflicts() {
    let agents = Agents::new(World::new().astrabox, Arc::new(MemoryAgentStore::default()));
    for (based_on, expected) in [
        (None, Ok(1)),
        (None, Err(Code::AgentVersionConflict)),
        (Some(1), Ok(2)),
        (Some(1), Err(Code::AgentVersionConflict)),
    ] {
        assert_eq!(save(&agents, based_on, &json!({ "program": "pi" })).await, expected);
    }
}

#[tokio::test]
async fn a_selection_outlives_its_catalog_but_does_not_run() {
    let store = Arc::new(MemoryAgentStore::default());
    let world = world_with(Some(builtin()));
    let bare = world_with(None);
    let with_catalog = Agents::new(world.astrabox.clone(), store.clone());
    let without_catalog = Agents::new(bare.astrabox.clone(), store);
    let mut agent = selecting(&["wiki"], &["style"]);
    agent["mcp_servers"] = json!({ "own": { "command": "x" } });
    save(&with_catalog, None, &agent).await.unwrap();

    let saved = without_catalog.load("a").await.unwrap();
    for (agents, available) in [(&with_catalog, true), (&without_catalog, false)] {
        let shown = agents.inspect(&saved, &world.context).await;
        let summary: Vec<_> = shown
            .iter()
            .map(|entry| (entry.name.as_str(), entry.origin, entry.available))
            .collect();
        let expected = [
            ("own", OriginKind::Own, true),
            ("wiki", OriginKind::Catalog, available),
            ("style", OriginKind::Workspace, available),
        ];
        assert_eq!(summary, expected);
        assert_eq!(shown[1].definition["url"], "https://wiki.corp.example/mcp");
        assert_eq!(agents.audit().await.unwrap().is_empty(), available);
    }

    let problems = bare.astrabox.prepare(&saved.agent, &bare.context).await.unwrap_err();
    assert_eq!(problems[0].code, Code::ExtensionCatalogDisabled);
    assert_eq!(save(&without_catalog, Some(1), &agent).await, Err(Code::ExtensionCatalogDisabled));
    assert_eq!(save(&without_catalog, Some(1), &selecting(&[], &[])).await, Ok(2));
}

#[test]
fn providers_are_chosen_by_name() {
    let open = |name| Providers::default().open(name, &|_| None);
    assert!(open("none").unwrap().is_none());
    assert!(open("builtin").unwrap().is_some());
    assert_eq!(open("built-in").err().unwrap()[0].help, "did you mean `builtin`?");
}

/// A LiteLLM gateway whose key is `master`.
fn litellm() -> Server {
    let servers = json!([
        { "server_id": "id-1", "server_name": "Git", "alias": "git_hub", "transport": "stdio" },
        { "server_id": "id-2", "approval_status": "pending_review" },
    ]);
    let on_github = json!({ "source": "github", "repo": "o/r" });
    let in_subdirectory = json!({
        "source": "git-subdir",
        "url": "https://git.example.com/r.git",
        "path": "skills/b",
        "ref": "v1",
    });
    let archive = json!({ "source": "archive", "url": "https://a.example/a.zip" });
    let plugins = json!({
        "count": 4,
        "plugins": [
            { "name": "a", "enabled": true, "source": on_github },
            { "name": "b", "enabled": true, "source": in_subdirectory },
            { "name": "granted", "enabled": false, "source": on_github },
            { "name": "zip", "enabled": true, "source": archive },
        ],
    });
    Server::start(move |request, reply| match (request.header("authorization"), request.path()) {
        (Some("Bearer master"), "/v1/mcp/server") => respond_json(reply, 200, &servers),
        (Some("Bearer master"), "/claude-code/plugins") => respond_json(reply, 200, &plugins),
        _ => respond(reply, 401, &[], ""),
    })
}

fn world_on(litellm: &Server, provider: &str, key: &str) -> World {
    let settings = |name: &str| match name {
        "LITELLM_URL" => Some(litellm.url("")),
        "LITELLM_API_KEY" => Some(key.to_owned()),
        _ => None,
    };
    world_with(Providers::default().open(provider, &settings).unwrap())
}

#[tokio::test]
async fn an_empty_provider_is_litellm_whose_listed_git_plugins_are_skills() {
    let litellm = litellm();
    let world = world_on(&litellm, "", "master");
    let entries = json!(world.astrabox.catalog_entries(&world.context).await.unwrap());
    let skills = entries["skills"].as_object().unwrap().values();
    let sources: Vec<&Value> = skills.map(|entry| &entry["definition"]).collect();
    assert_eq!(
        sources,
        [
            "https://github.com/o/r",
            "https://git.example.com/r.git@v1#skills/b",
            "https://github.com/o/r"
        ]
    );
    assert_eq!(world.astrabox.catalog().unwrap().management_links().len(), 2);
}

#[tokio::test]
async fn litellms_approved_servers_are_reached_through_it() {
    let litellm = litellm();
    let world = world_on(&litellm, "litellm", "master");
    world.install(&selecting(&["id-1"], &[])).await.unwrap();
    let expected = format!("[mcp_servers.git_hub]\nurl = \"{}\"", litellm.url("/git_hub/mcp"));
    assert!(world.read(".codex/config.toml").contains(&expected));

    let problems = world.check(&selecting(&["id-2"], &[])).await.unwrap_err();
    assert_eq!(codes(&problems), ["EXTENSION_ENTRY_MISSING /catalog/mcp_servers/0"]);
}

#[tokio::test]
async fn a_key_that_litellm_refuses_is_not_worth_another_try() {
    let litellm = litellm();
    let world = world_on(&litellm, "litellm", "wrong");
    let problems = world.check(&selecting(&["id-1"], &[])).await.unwrap_err();
    assert_eq!(problems[0].code, Code::ExtensionProviderUnavailable);
    assert_eq!(problems[0].retryable, Some(false));
}

#[tokio::test]
async fn litellm_without_a_database_has_its_servers_and_any_other_failure_is_one() {
    for (detail, works) in
        [("DB not connected. This endpoint needs a database", true), ("timeout", false)]
    {
        let litellm = Server::start(move |request, reply| match request.path() {
            "/v1/mcp/server" => respond_json(reply, 200, &json!([{ "server_id": "wiki" }])),
            _ => respond_json(reply, 500, &json!({ "detail": { "error": detail } })),
        });
        let checked =
            world_on(&litellm, "litellm", "master").check(&selecting(&["wiki"], &[])).await;
        assert_eq!(checked.is_ok(), works, "{detail}");
    }
}

#[tokio::test]
async fn litellm_is_reached_with_the_providers_dialer() {
    let litellm = Server::start_as(Some("git.test"), |request, reply| match request.path() {
        "/v1/mcp/server" => respond_json(reply, 200, &json!([{ "server_id": "wiki" }])),
        _ => respond_json(reply, 200, &json!({ "plugins": [] })),
    });
    let roots = litellm.certificate.as_ref().unwrap().as_bytes();
    let providers =
        Providers::with_dialer(crate::world::dialer().extra_roots(roots).unwrap().build());
    let settings = |name: &str| match name {
        "LITELLM_URL" => Some(format!("https://git.test:{}", litellm.port)),
        "LITELLM_API_KEY" => Some("master".to_owned()),
        _ => None,
    };
    let entries = providers.open("litellm", &settings).unwrap().unwrap().entries("").await.unwrap();
    assert_eq!(Vec::from_iter(entries.mcp_servers.keys()), ["wiki"]);
}

/// Lists an Agent that it then fails to read.
struct FailingStore;

#[async_trait::async_trait]
impl astrabox::AgentStore for FailingStore {
    async fn get(&self, _: &str) -> Result<Option<(u64, String)>, BackendError> {
        Err(BackendError::transient("the connection broke"))
    }

    async fn put(&self, _: &str, _: u64, _: &str) -> Result<bool, BackendError> {
        Ok(false)
    }

    async fn ids(&self) -> Result<Vec<String>, BackendError> {
        Ok(vec!["support".to_owned()])
    }
}

#[tokio::test]
async fn an_audit_that_cannot_read_an_agent_says_so() {
    let agents = Agents::new(World::new().astrabox, Arc::new(FailingStore));
    let problems = agents.audit().await.unwrap_err();
    assert_eq!(problems[0].message, "the Agent store failed: the connection broke");
}
