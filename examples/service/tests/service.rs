//! The service over HTTP, as a process that is killed and started again.
#![cfg(test)]

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use testkit::Running;
use testkit::client::{Response, first_line, send};
use testkit::git::{GitServer, Options, Repo};

struct Service {
    url: String,
    _process: Running,
}

fn command(data: &Path, provider: &str) -> Command {
    testkit::write(
        data.join("profile.json"),
        r#"{"networking": {"allowed_hosts": ["127.0.0.1"]}}"#,
    );
    testkit::write(
        data.join("catalog.json"),
        r#"{"mcp_servers": {"wiki": {"server": {"url": "https://wiki.corp.example/"}}}}"#,
    );
    let secret = json!({ "key": { "value": "the-value", "hosts": ["127.0.0.1"] } });
    testkit::write(data.join("tenants/acme.json"), json!({ "secrets": secret }).to_string());
    testkit::write(data.join("tenants/all.yaml"), "acme: {token: of-acme, vault: acme.json}");
    let mut command = Command::new(env!("CARGO_BIN_EXE_astrabox-service"));
    command
        .current_dir(data)
        .env_clear()
        .stdout(Stdio::piped())
        .stderr(std::fs::File::create(data.join("log")).unwrap());
    command.envs([
        ("ASTRABOX_PORT", "0"),
        ("ASTRABOX_TOKEN", "token"),
        ("ASTRABOX_TENANTS", "tenants/all.yaml"),
        ("ASTRABOX_DATA", "."),
        ("ASTRABOX_PROFILE", "profile.json"),
    ]);
    command.envs([
        ("ASTRABOX_EXTENSION_PROVIDER", provider),
        ("ASTRABOX_CATALOG_FILE", "catalog.json"),
    ]);
    command
}

impl Service {
    fn start(data: &Path, provider: &str) -> Self {
        Self::run(&mut command(data, provider))
    }

    fn run(command: &mut Command) -> Self {
        let mut process = Running(command.spawn().unwrap());
        Self { url: first_line(&mut process.0).replace("Listening on ", ""), _process: process }
    }

    fn call(&self, method: &str, path: &str) -> Response {
        send(method, &format!("{}{path}", self.url), &["Authorization: Bearer token"], "")
    }

    fn call_as_acme(&self, method: &str, path: &str, body: &Value) -> Response {
        send(
            method,
            &format!("{}{path}", self.url),
            &["Authorization: Bearer of-acme"],
            body.to_string(),
        )
    }

    fn save(&self, version: Option<u64>, agent: &Value) -> Response {
        let condition =
            version.map_or("Accept: */*".to_owned(), |version| format!("If-Match: \"{version}\""));
        send(
            "PUT",
            &format!("{}/agents/a", self.url),
            &["Authorization: Bearer token", &condition],
            agent.to_string(),
        )
    }

    fn claim(&self) -> String {
        String::from_utf8_lossy(&self.call("POST", "/agents/a/claim").bytes()).into_owned()
    }
}

/// Does the same work on eight threads at once.
fn racing<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn of_racing_saves_one_wins() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    for (based_on, won) in [(None, 201), (Some(1), 200)] {
        let mut statuses = racing(|| service.save(based_on, &json!({ "program": "codex" })).status);
        statuses.sort_unstable();
        assert_eq!(statuses, [won, 409, 409, 409, 409, 409, 409, 409]);
    }
    assert_eq!(service.call("GET", "/agents/a").header("etag"), Some("\"2\""));
}

/// Saves an Agent whose one Skill, `first`, is on a repository's default branch.
fn save_agent_on_branch(service: &Service) -> (GitServer, Repo) {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.commit("main", &[("SKILL.md", testkit::skill("first"))]);
    assert_eq!(
        service.save(None, &json!({ "program": "codex", "skills": [repo.url] })).status,
        201
    );
    (git, repo)
}

#[test]
fn racing_claims_all_get_the_home_of_the_latest_version() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    let _repository = save_agent_on_branch(&service);
    let homes = racing(|| service.claim());
    assert!(homes[0].contains(".agents/skills/first/SKILL.md"));
    assert!(homes.iter().all(|home| *home == homes[0]));
    assert_eq!(service.call("GET", "/agents/a/egress").json()["egress"][0]["host"], "127.0.0.1");

    service.save(Some(1), &json!({ "program": "codex" }));
    assert!(!service.claim().contains("skills/"));
}

#[test]
fn a_branch_moves_only_when_the_agent_is_prepared_again() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    let (_git, repo) = save_agent_on_branch(&service);
    assert!(service.claim().contains("skills/first"));

    let moved = repo.commit("main", &[("SKILL.md", testkit::skill("second"))]);
    drop(service);
    let service = Service::start(data.path(), "none");
    assert!(service.claim().contains("skills/first"));
    assert!(service.call("POST", "/agents/a/reprepare").text().contains(&moved));
    assert!(racing(|| service.claim()).iter().all(|home| home.contains("skills/second")));
}

#[test]
fn every_error_is_a_problem_document() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    for (response, status, code) in [
        (
            send("GET", &format!("{}/agents/a", service.url), &["Authorization: Bearer wrong"], ""),
            401,
            Value::Null,
        ),
        (service.call("GET", "/elsewhere"), 404, Value::Null),
        (service.call("POST", "/agents/a/claim"), 404, json!("NOT_FOUND")),
        (service.call("GET", "/catalog"), 409, json!("EXTENSION_CATALOG_DISABLED")),
        (
            service.save(None, &json!({ "program": "codex", "skils": [] })),
            400,
            json!("INVALID_REQUEST"),
        ),
        (
            service
                .save(None, &json!({ "program": "codex", "skills": ["https://10.0.0.1/r.git"] })),
            403,
            json!("AGENT_EGRESS_HOST_REFUSED"),
        ),
    ] {
        assert_eq!(response.status, status);
        assert_eq!(response.header("content-type"), Some("application/problem+json"));
        let problem = response.json();
        assert_eq!(problem["status"], json!(status));
        assert_eq!(problem["diagnostics"][0]["code"], code);
    }
}

#[test]
fn an_unknown_catalog_stops_the_service_from_starting() {
    let data = tempfile::tempdir().unwrap();
    assert!(!command(data.path(), "unheard-of").status().unwrap().success());
}

#[test]
fn agents_survive_a_restart_and_one_whose_catalog_is_gone_is_listed_and_does_not_run() {
    let data = tempfile::tempdir().unwrap();
    let home = {
        let service = Service::start(data.path(), "builtin");
        assert_eq!(
            service
                .save(None, &json!({ "program": "pi", "catalog": { "mcp_servers": ["wiki"] } }))
                .status,
            201
        );
        service.claim()
    };
    assert!(home.contains("wiki.corp.example"));
    assert_eq!(Service::start(data.path(), "builtin").claim(), home);

    let service = Service::start(data.path(), "none");
    assert!(std::fs::read_to_string(data.path().join("log")).unwrap().contains("\"a\" can't run"));
    assert_eq!(
        service.call("POST", "/agents/a/claim").json()["code"],
        "EXTENSION_CATALOG_DISABLED"
    );
    assert_eq!(
        service.call("GET", "/agents/a").json()["extensions"][0]["definition"]["url"],
        "https://wiki.corp.example/"
    );
    assert_eq!(service.save(Some(1), &json!({ "program": "pi" })).status, 200);
}

#[test]
fn a_database_of_format_1_becomes_the_default_tenants() {
    let data = tempfile::tempdir().unwrap();
    let rows = include_str!("database-1.sql");
    run_sql(data.path(), rows);
    let service = Service::start(data.path(), "builtin");
    assert_eq!(service.call_as_acme("GET", "/agents/a", &Value::Null).status, 404);
    let saved = service.call("GET", "/agents/a").json();
    assert_eq!(saved["version"], json!(3));
    assert_eq!(saved["extensions"][0]["available"], json!(true));
}

#[test]
fn a_database_of_a_newer_release_is_left_alone() {
    let data = tempfile::tempdir().unwrap();
    run_sql(data.path(), "PRAGMA user_version = 99");
    assert!(!command(data.path(), "none").status().unwrap().success());
    assert!(std::fs::read_to_string(data.path().join("log")).unwrap().contains("newer release"));
}

#[test]
fn a_tenant_has_only_their_own_agents_and_secrets() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    let with_secret =
        json!({ "program": "pi", "env": { "KEY": "{{secret:key}}" }, "instructions": "of acme" });
    assert_eq!(service.call_as_acme("PUT", "/agents/a", &with_secret).status, 201);
    assert_eq!(service.save(None, &with_secret).json()["code"], "SECRET_REFUSED");
    for (method, path) in
        [("GET", "/agents/a"), ("POST", "/agents/a/claim"), ("DELETE", "/agents/a")]
    {
        assert_eq!(service.call(method, path).status, 404, "{method} {path}");
    }
    assert_eq!(service.call("GET", "/agents").json()["agents"], json!([]));

    assert_eq!(service.save(None, &json!({ "program": "pi" })).status, 201);
    assert!(!service.claim().contains("of acme"));
    assert_eq!(service.call("DELETE", "/agents/a").status, 204);
    let theirs = service.call_as_acme("POST", "/agents/a/claim", &Value::Null).bytes();
    assert!(String::from_utf8_lossy(&theirs).contains("of acme"));
}

#[test]
fn agents_are_listed_by_page() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    for id in ["a", "b", "c"] {
        service.call_as_acme("PUT", &format!("/agents/{id}"), &json!({ "program": "pi" }));
    }
    let page =
        |query| service.call_as_acme("GET", &format!("/agents?{query}"), &Value::Null).json();
    assert_eq!(page("limit=2")["next"], "b");
    assert_eq!(
        page("limit=2&after=b"),
        json!({ "agents": [{ "id": "c", "version": 1, "program": "pi" }], "next": null })
    );
}

#[test]
fn each_event_is_logged_and_counted() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    let _repository = save_agent_on_branch(&service);
    service.save(None, &json!({ "program": "pi" }));
    let metrics = send("GET", &format!("{}/metrics", service.url), &[], "").text();
    for series in
        [r#"event="fetch",result="host""#, r#"event="save",result="AGENT_VERSION_CONFLICT""#]
    {
        assert!(metrics.contains(&format!("astrabox_events_total{{{series}}} 1\n")), "{metrics}");
    }
    let log = || std::fs::read_to_string(data.path().join("log")).unwrap();
    let has_save = || {
        let events: Vec<Value> = log().lines().flat_map(serde_json::from_str).collect();
        events.iter().any(|event| event["event"] == "save" && event["tenant"] == "default")
    };
    assert!(testkit::within(30, has_save), "{}", log());
}

#[tokio::main]
async fn run_sql(data: &Path, sql: &str) {
    let url = format!("sqlite://{}/agents.db?mode=rwc", data.display());
    let database = sqlx::SqlitePool::connect(&url).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&database).await.unwrap();
    database.close().await;
}

#[test]
fn among_tenants_the_default_ones_secrets_are_not_the_administrators() {
    for (variable, statuses) in
        [("ASTRABOX_VAULT", [201, 403]), ("ASTRABOX_ADMIN_VAULT", [403, 201])]
    {
        let data = tempfile::tempdir().unwrap();
        let mut command = command(data.path(), "builtin");
        let server =
            json!({ "url": "http://127.0.0.1:9/", "headers": { "X-Key": "{{secret:key}}" } });
        let catalog = json!({ "mcp_servers": { "wiki": { "server": server } } });
        testkit::write(data.path().join("catalog.json"), catalog.to_string());
        let service = Service::run(command.env(variable, "tenants/acme.json"));

        let own = json!({ "program": "pi", "env": { "KEY": "{{secret:key}}" } });
        let selecting = json!({ "program": "pi", "catalog": { "mcp_servers": ["wiki"] } });
        let saved =
            [service.save(None, &own), service.call_as_acme("PUT", "/agents/a", &selecting)];
        assert_eq!(saved.map(|response| response.status), statuses, "{variable}");
    }
}

#[test]
fn a_slip_in_the_tenants_file_is_named_without_its_token() {
    for (text, cause) in [
        ("acme: {token: hidden}\nglobex: {token: [hidden}", "at line 2"),
        ("acme: {tokn: hidden}", r#""acme" needs a `token`"#),
        ("acme: {token: hidden\u{a0}too}", "printable ASCII"),
        ("acme: {token: 'hidden '}", "no space around it"),
        ("[hidden]", "must map each tenant's name"),
    ] {
        let data = tempfile::tempdir().unwrap();
        let mut command = command(data.path(), "none");
        testkit::write(data.path().join("tenants/all.yaml"), text);
        let output = command.stderr(Stdio::piped()).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains(cause) && !error.contains("hidden"), "{text}: {error}");
    }
}

#[test]
fn a_request_that_would_do_something_unmeant_is_refused_with_the_reason() {
    let data = tempfile::tempdir().unwrap();
    let service = Service::start(data.path(), "none");
    assert_eq!(service.save(None, &json!({})).json()["detail"], "a home is for one program");
    let _repository = save_agent_on_branch(&service);
    let detail = |method, path| service.call(method, path).json()["detail"].to_string();
    assert!(detail("POST", "/agents/a/reprepare?sources=first").contains("`source`"));
    assert!(detail("GET", "/agents?limit=x").contains("limit"));
    assert_eq!(service.call("POST", "/agents/a/reprepare").header("etag"), Some("\"1\""));
}

#[test]
fn a_bad_setting_is_named() {
    for (name, value) in [
        ("ASTRABOX_URL", "agents.example.com"),
        ("ASTRABOX_GATEWAY", "junk"),
        ("ASTRABOX_DATA", "profile.json"),
        ("ASTRABOX_DATABASE_URL", ""),
    ] {
        let data = tempfile::tempdir().unwrap();
        assert!(!command(data.path(), "none").env(name, value).status().unwrap().success());
        let log = std::fs::read_to_string(data.path().join("log")).unwrap();
        assert!(log.starts_with(name), "{log}");
    }
}

#[test]
fn a_shared_store_that_refuses_shows_in_the_metrics() {
    let store =
        testkit::http::Server::start(|_, reply| testkit::http::respond(reply, 403, &[], ""));
    let data = tempfile::tempdir().unwrap();
    let service =
        Service::run(command(data.path(), "none").env("AWS_ENDPOINT", store.url("")).envs([
            ("ASTRABOX_SHARED_STORE", "s3://bucket/cache"),
            ("ASTRABOX_SALT", "a salt that is long enough"),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "wrong"),
        ]));
    let _repository = save_agent_on_branch(&service);
    assert!(!store.take_requests().is_empty());
    let metrics = send("GET", &format!("{}/metrics", service.url), &[], "").text();
    assert!(metrics.contains(r#"{event="warning",result="shared_store"}"#), "{metrics}");
}
