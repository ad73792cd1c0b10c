//! Fetching from a real Gitea and a real Dulwich, and through a real Squid.

use std::process::Command;
use std::sync::Arc;

use astrabox::egress::{Dialer, DialerBuilder, FixedResolver};
use astrabox::{AstraBox, Code, Context, Diagnostics, Document, RuntimeProfile, StaticVault};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options, Repo};
use testkit::skill;

use crate::process::{Process, free_port, shell};
use crate::proxies;

fn dialer() -> DialerBuilder {
    let resolver =
        FixedResolver::default().with("git.test".parse().unwrap(), [127, 0, 0, 1].into());
    Dialer::builder().resolver(resolver)
}

/// The one Skill that a source gives, with an empty cache.
async fn fetch(
    dialer: DialerBuilder,
    credentials: Value,
    source: &str,
) -> Result<String, Diagnostics> {
    let cache = tempfile::tempdir().unwrap();
    let vault = StaticVault::parse(&Document::from_value(&json!({ "git": credentials }))).unwrap();
    let builder = AstraBox::builder().cache_dir(cache.path()).vault(Arc::new(vault));
    let astrabox = builder.dialer(dialer.build()).build().unwrap();
    let profile = RuntimeProfile::parse(&Document::yaml("networking: {allowed_hosts: [git.test]}"));
    let agent = Document::from_value(&json!({ "program": "shell", "skills": [source] }));
    let prepared = astrabox.prepare_document(&agent, &Context::new(profile.unwrap())).await?;
    Ok(prepared.resolved().skills[0].name.to_string())
}

/// Makes a history, and returns each way to name a revision with the Skill that `skills/a` is
/// there.
fn fill(repo: &Repo) -> [(String, &'static str); 4] {
    let commit = |branch, name| repo.commit(branch, &[("skills/a/SKILL.md", skill(name))]);
    let old = commit("main", "old");
    commit("main", "tagged");
    repo.git(&["tag", "-a", "-m", "one", "v1", "main"], "");
    commit("main", "new");
    commit("feature/x", "feature");
    [
        (format!("@{old}"), "old"),
        ("@v1".into(), "tagged"),
        (String::new(), "new"),
        ("@feature/x".into(), "feature"),
    ]
}

/// Serves the repository at its second argument as `/r.git`, on the port that is its first.
const DULWICH: &str = "
import sys
from wsgiref.simple_server import make_server
from dulwich import repo, server, web
backend = server.DictBackend({'/r.git': repo.Repo(sys.argv[2])})
make_server('127.0.0.1', int(sys.argv[1]), web.make_wsgi_chain(backend)).serve_forever()
";

#[tokio::test]
async fn dulwich_serves_every_kind_of_revision() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let revisions = fill(&repo);
    let port = free_port();
    let python = format!("{}/hermes/bin/python", std::env::var("ASTRABOX_TOOLS").unwrap());
    let mut command = Command::new(python);
    command.args(["-c", DULWICH, &port.to_string()]).arg(&repo.path);
    let _dulwich = Process::serve(&mut command, port);
    for (revision, name) in revisions {
        let source = format!("http://git.test:{port}/r.git{revision}#skills/a");
        assert_eq!(fetch(dialer(), json!([]), &source).await.unwrap(), name, "{source}");
    }
    let absent = format!("http://git.test:{port}/r.git@{}", "a".repeat(40));
    assert_eq!(
        fetch(dialer(), json!([]), &absent).await.unwrap_err()[0].code,
        Code::SourceNotFound
    );
}

/// A Gitea with a certificate of `openssl req -x509`, and the user `team`.
struct Gitea {
    _server: Process,
    root: tempfile::TempDir,
    url: String,
    token: String,
}

impl Gitea {
    fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        let port = free_port();
        let path = root.path().display();
        let url = format!("https://git.test:{port}");
        // In the suite's namespace, everyone is root.
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
             WORK_PATH = {path}
             [server]
             PROTOCOL = https
             HTTP_ADDR = 127.0.0.1
             HTTP_PORT = {port}
             ROOT_URL = {url}/
             CERT_FILE = {path}/cert.pem
             KEY_FILE = {path}/key.pem
             DISABLE_SSH = true
             [database]
             DB_TYPE = sqlite3
             [security]
             INSTALL_LOCK = true
             [repository]
             ENABLE_PUSH_CREATE_USER = true"
        );
        testkit::write(root.path().join("app.ini"), settings);
        let tools = std::env::var("ASTRABOX_TOOLS").unwrap();
        let gitea = format!("{tools}/gitea/bin/gitea --config {path}/app.ini");
        let printed = shell(
            &root,
            &format!(
                "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=git.test -keyout key.pem -out cert.pem
                 {gitea} migrate
                 {gitea} admin user create --username team --email team@git.test --random-password \\
                   --must-change-password=false
                 {gitea} admin user generate-access-token --username team --scopes all --raw"
            ),
        );
        let token = printed.lines().last().unwrap().to_owned();
        let server = Process::serve(Command::new("sh").args(["-c", &format!("{gitea} web")]), port);
        Self { _server: server, root, url, token }
    }

    /// A repository that is made by a push is private.
    fn push(&self, repo: &Repo, name: &str) {
        let address = self.url.replace("git.test", &format!("team:{}@127.0.0.1", self.token));
        let push = format!("git -c http.sslVerify=false push -q {address}/team/{name}.git");
        shell(&repo.path, &format!("{push} main && {push} feature/x v1"));
    }

    fn rename(&self, name: &str, new: &str) {
        let url = format!("{}/api/v1/repos/team/{name}", self.url.replace("git.test", "127.0.0.1"));
        let token = &self.token;
        shell(
            &self.root,
            &format!("curl -fsk -X PATCH -u team:{token} --json '{{\"name\": \"{new}\"}}' {url}"),
        );
    }

    async fn fetch(&self, credentials: Value, path: &str) -> Result<String, Diagnostics> {
        let certificate = std::fs::read(self.root.path().join("cert.pem")).unwrap();
        fetch(
            dialer().extra_roots(&certificate).unwrap(),
            credentials,
            &format!("{}{path}", self.url),
        )
        .await
    }
}

#[tokio::test]
async fn gitea_serves_a_private_repository_by_each_address_and_token() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    let revisions = fill(&repo);
    let gitea = Gitea::start();
    gitea.push(&repo, "r");
    let basic = json!([{ "url": format!("{}/team/r", gitea.url), "username": "team", "token": gitea.token }]);
    let bearer = json!([{ "url": format!("{}/team/*", gitea.url), "token": gitea.token, "scheme": "bearer" }]);

    for (revision, name) in revisions {
        let path = format!("/team/r.git{revision}#skills/a");
        assert_eq!(gitea.fetch(basic.clone(), &path).await.unwrap(), name, "{path}");
    }
    for (path, name) in [
        ("/team/r/src/branch/feature/x/skills/a", "feature"),
        ("/team/r/raw/tag/v1/skills/a/SKILL.md", "tagged"),
        ("/team/r/archive/v1.zip#skills/a", "tagged"),
        ("/team/r/archive/main.tar.gz", "new"),
    ] {
        assert_eq!(gitea.fetch(bearer.clone(), path).await.unwrap(), name, "{path}");
    }
    for (credentials, path, code) in [
        (json!([]), "/team/r.git", Code::SourceRefused),
        (bearer, "/team/absent.git", Code::SourceNotFound),
    ] {
        assert_eq!(gitea.fetch(credentials, path).await.unwrap_err()[0].code, code, "{path}");
    }
    gitea.rename("r", "renamed");
    assert_eq!(gitea.fetch(basic, "/team/r.git").await.unwrap(), "new");
}

#[tokio::test]
async fn a_squid_with_our_export_passes_a_fetch_from_a_listed_host() {
    let git = GitServer::start(Options::default());
    git.repository("r.git").commit("main", &[("SKILL.md", skill("a"))]);
    let (_squid, port) =
        proxies::squid(&proxies::policy("limited", &["git.test"], &[]), &["git.test"]);
    let through = dialer().proxy(&format!("http://127.0.0.1:{port}")).unwrap();
    let source = format!("http://git.test:{}/r.git", git.http.port);
    assert_eq!(fetch(through, json!([]), &source).await.unwrap(), "a");
}
