//! The clients that an agent's own commands use, with nothing but the plan's variables.

use std::process::Command;

use serde_json::json;
use testkit::git::{GitServer, Options};
use testkit::http::{Request, Server, respond};

use super::{CANARY, Caller};
use crate::registries;

/// Each fetches `$URL` with the header `X-Key: $KEY`, and prints the answer.
const CLIENTS: [&str; 6] = [
    r#"curl -fsS -H "X-Key: $KEY" "$URL""#,
    r#"node -e 'const { URL: url, KEY } = process.env;
        fetch(url, { headers: { "X-Key": KEY } }).then((r) => r.text()).then(console.log)'"#,
    r#"node -e 'const { URL: url, KEY } = process.env;
        https.get(url, { headers: { "X-Key": KEY } }, (r) => r.pipe(process.stdout))'"#,
    r#""$PYTHON" -c 'import sys, urllib.request as u
print(u.urlopen(u.Request(sys.argv[1], headers={"X-Key": sys.argv[2]})).read())' "$URL" "$KEY""#,
    r#""$PYTHON" -c 'import sys, requests
print(requests.get(sys.argv[1], headers={"X-Key": sys.argv[2]}).text)' "$URL" "$KEY""#,
    r#""$PYTHON" -c 'import sys, httpx
print(httpx.get(sys.argv[1], headers={"X-Key": sys.argv[2]}).text)' "$URL" "$KEY""#,
];

fn with_tools() -> Caller {
    let mut caller = Caller::new("shell");
    caller.share_tools();
    let tools = std::env::var("ASTRABOX_TOOLS").unwrap();
    caller.agent["env"]["PYTHON"] = json!(format!("{tools}/hermes/bin/python"));
    caller
}

fn echo(name: &str) -> Server {
    Server::start_as(Some(name), |request, reply| {
        respond(reply, 200, &[], format!("you sent {:?}\n", request.header("x-key")))
    })
}

fn keys_sent_to(server: &Server) -> Vec<String> {
    let key = |request: Request| request.header("x-key").unwrap().to_owned();
    server.take_requests().into_iter().map(key).collect()
}

#[test]
fn each_client_reaches_an_intercepted_and_a_tunnelled_host() {
    let mut caller = with_tools();
    let [api, docs] = ["api.test", "docs.test"].map(echo);
    let urls = [caller.list("api.test", &api), caller.list("docs.test", &docs)].join(" ");
    let key = caller.secret("key", "api.test");
    caller.agent["env"]["KEY"] = json!("{{secret:key}}");

    let output =
        caller.run(&format!("for URL in {urls}; do export URL\n{}\ndone", CLIENTS.join("\n")));
    assert_eq!(
        output.matches("you sent Some(\"astrabox-secret-").count(),
        2 * CLIENTS.len(),
        "{output}"
    );
    assert_eq!(keys_sent_to(&api), vec![key; CLIENTS.len()]);
    assert!(keys_sent_to(&docs).iter().all(|key| key.starts_with("astrabox-secret-")));
}

/// OpenSSL writes each of these keys in another form.
#[test]
fn an_embedders_own_ca_is_accepted_by_each_client() {
    for make_key in ["genrsa -traditional 2048", "ecparam -genkey -name secp384r1"] {
        let mut caller = with_tools();
        let script = format!(
            "mkdir ca && cd ca && openssl {make_key} >ca-key.pem &&
             openssl req -x509 -key ca-key.pem -subj /CN=Corp \
             -addext keyUsage=critical,keyCertSign \
             -addext 'nameConstraints=critical,permitted;DNS:api.test' >ca.pem"
        );
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .current_dir(&caller.root)
                .status()
                .unwrap()
                .success()
        );
        caller.option("ca-dir", "ca");
        let api = echo("api.test");
        caller.agent["env"]["URL"] = json!(caller.list("api.test", &api));
        let key = caller.secret("key", "api.test");
        caller.agent["env"]["KEY"] = json!("{{secret:key}}");
        caller.run(&CLIENTS.join("\n"));
        assert_eq!(keys_sent_to(&api), vec![key; CLIENTS.len()]);
    }
}

#[test]
fn git_clones_and_pushes_over_https() {
    let login = "bot:canary-4e1d-git-9b27f0c3";
    let server = GitServer::start(Options {
        login: Some(login),
        tls: Some("git.test"),
        ..Options::default()
    });
    let repository = server.repository("private/app.git");
    repository.commit("main", &[("README", "hello")]);
    let mut caller = Caller::new("shell");
    let url = caller.list("git.test", &server.http) + "/private/app.git";
    let token = &login[login.find(CANARY).unwrap()..];
    caller.vault["git"] =
        json!([{ "url": url, "username": "bot", "token": token, "access": "write" }]);
    caller.agent["repositories"] = json!([{ "url": url, "access": "write" }]);

    // Git sends a push of this size in chunks.
    caller.run(&format!(
        "git clone -q {url}; cd app; head -c 3000000 /dev/urandom >large; git add large
         git -c user.name=a -c user.email=a@example.com commit -qm 'Add a file'; git push -q"
    ));
    assert_eq!(repository.git(&["log", "-1", "--format=%s"], ""), "Add a file");
}

#[test]
fn npm_installs_from_the_profiles_registry_with_a_token() {
    let mut caller = with_tools();
    let script = "#!/usr/bin/env node\nconsole.log('stripes')";
    let registry = Server::start_as(Some("npm.test"), registries::npm("https", script));
    let url = caller.list("npm.test", &registry);
    caller.profile["registries"]["npm"] = json!(url);
    let token = caller.secret("npm", "npm.test");
    caller.agent["env"]["NPM_TOKEN"] = json!("{{secret:npm}}");

    let login =
        format!("echo \"{}/:_authToken=$NPM_TOKEN\" >~/.npmrc", url.trim_start_matches("https:"));
    assert!(caller.run(&format!("{login}; npx -y zebra")).contains("stripes"));
    let download =
        registry.take_requests().into_iter().find(|request| request.path() == "/zebra.tgz");
    assert_eq!(download.unwrap().header("authorization"), Some(&*format!("Bearer {token}")));
}

#[test]
fn uv_and_pip_install_from_an_index_that_serves_its_files_from_a_second_host() {
    let mut caller = with_tools();
    let files = Server::start_as(Some("files.test"), registries::wheel("print('stripes')"));
    let index = registries::index(&caller.list("files.test", &files));
    let index = Server::start_as(Some("pypi.test"), index);
    caller.profile["registries"]["pypi"] = json!(caller.list("pypi.test", &index) + "/simple");
    // The index is intercepted, and the host of its files is tunnelled.
    caller.secret("index", "pypi.test");
    caller.agent["env"]["INDEX_TOKEN"] = json!("{{secret:index}}");

    let output = caller.run(
        r#""${PYTHON%python}uv" pip install -q --python "$PYTHON" --target by-uv zebra
        "$PYTHON" -m pip install -q --disable-pip-version-check --target by-pip zebra
        for folder in by-uv by-pip; do PYTHONPATH=$folder "$PYTHON" -c 'import zebra'; done"#,
    );
    assert_eq!(output.matches("stripes").count(), 2, "{output}");
}
