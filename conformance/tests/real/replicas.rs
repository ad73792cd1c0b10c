//! Two replicas of the example service, on a real PostgreSQL and a real S3-compatible store.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};
use testkit::client::{Response, send};
use testkit::git::{GitServer, Options};
use testkit::oauth::{Provider, approve};
use testkit::{prose, skill, within};

use crate::process::{Process, built_binary, free_port};

const TOKEN: &str = "Authorization: Bearer token";

/// What the replicas share.
struct Backends {
    _database: Process,
    database_port: u16,
    store: Option<Process>,
    store_port: u16,
    root: tempfile::TempDir,
}

/// A process with an empty directory of its own, as a new pod has.
struct Replica {
    process: Process,
    url: String,
    _data: tempfile::TempDir,
}

impl Backends {
    fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        testkit::write(
            root.path().join("profile.yaml"),
            "networking: {allowed_hosts: [127.0.0.1]}",
        );
        let [database_port, store_port] = [free_port(), free_port()];
        let store = Some(start_store(root.path(), store_port));
        Self {
            _database: start_database(root.path(), database_port),
            database_port,
            store,
            store_port,
            root,
        }
    }

    fn replica(&self) -> Replica {
        let data = tempfile::tempdir().unwrap();
        let port = free_port();
        let mut command = Command::new(built_binary("astrabox-service"));
        command
            .env_clear()
            .env("ASTRABOX_DATA", data.path())
            .env("ASTRABOX_PROFILE", self.root.path().join("profile.yaml"));
        command.envs([
            ("ASTRABOX_PORT", &*port.to_string()),
            ("ASTRABOX_TOKEN", "token"),
            ("ASTRABOX_URL", "http://localhost:1"),
            ("ASTRABOX_GATEWAY", "http://127.0.0.1:7000"),
            (
                "ASTRABOX_DATABASE_URL",
                &format!("postgres://astrabox@127.0.0.1:{}/postgres", self.database_port),
            ),
            ("ASTRABOX_SHARED_STORE", "s3://fleet/cache"),
            ("ASTRABOX_SALT", "a salt for this test"),
            ("AWS_ENDPOINT", &format!("http://127.0.0.1:{}", self.store_port)),
            ("AWS_ACCESS_KEY_ID", "astrabox"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
        ]);
        let process = Process::start(&mut command);
        process.wait_for("Listening on");
        Replica { process, url: format!("http://127.0.0.1:{port}"), _data: data }
    }

    /// Both start at once, and so race to make the tables.
    fn two_replicas(&self) -> [Replica; 2] {
        std::thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(|| self.replica())).map(|start| start.join().unwrap())
        })
    }
}

/// PostgreSQL refuses to run as root, so it is another user in a namespace of its own.
fn start_database(root: &std::path::Path, port: u16) -> Process {
    let as_user = |program: &str| {
        let mut command = Command::new("unshare");
        command
            .args(["--map-user=1000", "--map-group=1000", program, "-D"])
            .arg(root.join("database"));
        command
    };
    let mut init = Process::start(as_user("initdb").args([
        "--username=astrabox",
        "--auth=trust",
        "--no-sync",
    ]));
    assert!(init.succeeds(), "{}", init.output());
    let server = Process::start(as_user("postgres").args([
        "-p",
        &port.to_string(),
        "-h",
        "127.0.0.1",
        "-k",
        "",
    ]));
    server.wait_for("ready to accept connections");
    server
}

fn start_store(root: &std::path::Path, port: u16) -> Process {
    let key = json!({ "accessKey": "astrabox", "secretKey": "secret" });
    let actions = ["Admin", "Read", "Write", "List"];
    let identities = json!([{ "name": "astrabox", "credentials": [key], "actions": actions }]);
    testkit::write(root.join("store/s3.json"), json!({ "identities": identities }).to_string());
    let mut command = Command::new("weed");
    command.current_dir(root.join("store"));
    command.args([
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-s3",
        "-s3.config=s3.json",
    ]);
    let store = Process::serve(
        command.args([format!("-s3.port={port}"), format!("-s3.port.grpc={}", free_port())]),
        port,
    );

    let put = |path: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sf",
            "-X",
            "PUT",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            "astrabox:secret",
        ]);
        curl.args([
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            &format!("http://127.0.0.1:{port}/{path}"),
        ]);
        curl.status().unwrap().success()
    };
    assert!(within(120, || put("fleet")), "{}", store.output());
    store
}

impl Replica {
    fn call(&self, method: &str, path: &str) -> Response {
        send(method, &format!("{}{path}", self.url), &[TOKEN], "")
    }

    fn save(&self, id: &str, based_on: Option<u64>, agent: &Value) -> Response {
        let condition =
            based_on.map_or("Accept: */*".to_owned(), |version| format!("If-Match: \"{version}\""));
        send("PUT", &format!("{}/agents/{id}", self.url), &[TOKEN, &condition], agent.to_string())
    }

    fn claim(&self, id: &str) -> Vec<u8> {
        let claim = self.call("POST", &format!("/agents/{id}/claim"));
        assert_eq!(claim.status, 200, "{}", self.process.output());
        claim.bytes()
    }
}

/// One test, since the store takes a while to start and has ports that can't be chosen.
#[test]
fn two_replicas_behave_as_one() {
    let mut backends = Backends::start();
    one_version_is_the_same_bytes_from_one_fetch(&backends);
    a_sign_in_ends_on_another_replica_and_is_refreshed_once(&backends);
    one_of_racing_saves_wins(&backends);
    no_acknowledged_save_is_lost_to_a_kill(&backends);
    backends.store = None;
    without_the_store_each_replica_fetches(&backends);
}

fn one_version_is_the_same_bytes_from_one_fetch(backends: &Backends) {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let commit = |name| {
        repo.commit("main", &[("SKILL.md", skill(name).into_bytes()), ("large", prose(1, 9 << 20))])
    };
    commit("first");
    let [one, other] = backends.two_replicas();
    assert_eq!(
        one.save("a", None, &json!({ "program": "codex", "skills": [repo.url] })).status,
        201
    );
    git.http.take_requests();

    let home = one.claim("a");
    commit("second");
    assert!(other.claim("a") == home);
    drop(one);
    let restarted = backends.replica();
    assert!(restarted.claim("a") == home);
    assert_eq!(git.http.take_requests().len(), 0, "{}", other.process.output());

    assert_eq!(other.call("POST", "/agents/a/reprepare").json()["version"], 2);
    let updated = other.claim("a");
    assert!(updated != home);
    drop(git);
    assert!(restarted.claim("a") == updated);
    assert!(backends.replica().claim("a") == updated);
}

fn a_sign_in_ends_on_another_replica_and_is_refreshed_once(backends: &Backends) {
    let provider = Provider::start(&[]);
    let replicas @ [one, other] = &backends.two_replicas();
    let agent = json!({ "program": "codex", "mcp_servers": { "s": { "url": provider.url(), "oauth": {} } } });
    assert_eq!(one.save("b", None, &agent).status, 201);
    let state =
        |replica: &Replica| replica.call("GET", "/agents/b/servers/s").json()["state"].clone();
    assert_eq!(state(other), "needs_sign_in");

    let page = one.call("POST", "/agents/b/servers/s/sign-in").json();
    let callback = approve(page["url"].as_str().unwrap()).replace("http://localhost:1", "");
    assert_eq!(other.call("GET", &callback).status, 204);
    assert_eq!(state(one), "ready");

    provider.grant().access = None;
    std::thread::scope(|scope| {
        for replica in replicas.iter().cycle().take(8) {
            scope.spawn(|| assert_eq!(state(replica), "ready"));
        }
    });
    assert_eq!(
        provider.grant().forms.iter().filter(|form| form.contains_key("refresh_token")).count(),
        1
    );

    assert_eq!(one.call("DELETE", "/agents/b").status, 204);
    let servers = || other.call("GET", "/sign-ins").json()["servers"].clone();
    let sign_out = format!("/sign-ins?server={}", servers()[0].as_str().unwrap());
    assert_eq!(one.call("DELETE", &sign_out).status, 200);
    assert_eq!(servers(), json!([]));
}

fn one_of_racing_saves_wins(backends: &Backends) {
    let replicas = backends.two_replicas();
    for (based_on, won) in [(None, 201), (Some(1), 200)] {
        let mut statuses: Vec<u16> = std::thread::scope(|scope| {
            let save =
                |replica: &Replica| replica.save("c", based_on, &json!({ "program": "pi" })).status;
            let saves: Vec<_> = replicas
                .iter()
                .cycle()
                .take(8)
                .map(|replica| scope.spawn(move || save(replica)))
                .collect();
            saves.into_iter().map(|save| save.join().unwrap()).collect()
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [won, 409, 409, 409, 409, 409, 409, 409]);
    }
}

fn no_acknowledged_save_is_lost_to_a_kill(backends: &Backends) {
    let [doomed, survivor] = backends.two_replicas();
    let acknowledged = Mutex::new(BTreeMap::new());
    let is_killed = AtomicBool::new(false);
    let write = |writer: usize| {
        for number in (0..).take_while(|_| !is_killed.load(SeqCst)) {
            let id = format!("load-{writer}-{number}");
            let mut curl = Command::new("curl");
            curl.args([
                "-sf",
                "-X",
                "PUT",
                "-H",
                TOKEN,
                &format!("{}/agents/{id}", doomed.url),
                "-d",
            ]);
            let agent = json!({ "program": "pi", "instructions": [id] });
            if curl.arg(agent.to_string()).output().unwrap().status.success() {
                acknowledged.lock().unwrap().insert(id, agent);
            }
        }
    };
    std::thread::scope(|scope| {
        (0..6).for_each(|writer| drop(scope.spawn(move || write(writer))));
        let is_under_load = within(120, || acknowledged.lock().unwrap().len() >= 100);
        doomed.process.signal("KILL");
        is_killed.store(true, SeqCst);
        assert!(is_under_load);
    });
    for (id, agent) in acknowledged.into_inner().unwrap() {
        let saved = survivor.call("GET", &format!("/agents/{id}")).json();
        assert_eq!(saved["agent"]["instructions"], agent["instructions"], "{saved}");
    }
}

fn without_the_store_each_replica_fetches(backends: &Backends) {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    repo.commit("main", &[("SKILL.md", skill("first"))]);
    let [one, other] = backends.two_replicas();
    assert_eq!(
        one.save("d", None, &json!({ "program": "codex", "skills": [repo.url] })).status,
        201
    );
    assert!(one.claim("d") == other.claim("d"));
}
