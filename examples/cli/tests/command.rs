//! The command as people and scripts run it.
#![cfg(test)]

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::client::{first_line, send};
use testkit::git::{GitServer, Options};
use testkit::{Running, skill, snapshot, visible, within};

/// A user's directory, with a profile that lists loopback.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("profile.yaml", "networking: {allowed_hosts: [127.0.0.1]}");
        desk
    }

    fn write(&self, path: &str, content: impl ToString) {
        testkit::write(self.0.path().join(path), content.to_string());
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_astrabox"));
        command
            .args(line.split(' '))
            .current_dir(&self.0)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.0.path().join("user"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The exit code, and all that it printed.
    fn run(&self, line: &str) -> (i32, String) {
        let output = self.command(line).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    }

    fn json(&self, line: &str) -> Value {
        let (code, text) = self.run(&format!("--json {line}"));
        let object: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(object["ok"], code == 0, "{text}");
        object
    }
}

#[test]
fn an_agent_is_checked_previewed_prepared_locked_and_exported() {
    let (desk, git) = (Desk::new(), GitServer::start(Options::default()));
    let repo = git.repository("r.git");
    let id = repo.commit("main", &[("a/SKILL.md", skill("a"))]);
    desk.write("agent.json", json!({ "skills": [format!("{}@main#a", repo.url)], "mcp_servers": { "s": { "url": "https://mcp.example.com/" } } }));
    let agent =
        "agent.json --program codex --profile profile.yaml --resolve mcp.example.com=93.184.215.14";
    assert_eq!(
        desk.json(&format!("check {agent}"))["egress"][0]["because"],
        json!(["/mcp_servers/s"])
    );
    assert_eq!(
        desk.json(&format!("check {agent} --resolve mcp.example.com=10.0.0.1"))["diagnostics"][0]["status"],
        403
    );
    assert!(git.http.take_requests().is_empty());

    let planned = desk.json(&format!("plan {agent} --home home --lock lock.json"));
    assert!(!desk.0.path().join("home").exists() && snapshot(&desk.0)["lock.json"].contains(&id));
    assert_eq!(
        desk.json(&format!("prepare {agent} --home home --lock lock.json --offline"))["changes"],
        planned["changes"]
    );
    assert!(
        desk.run(&format!("prepare {agent} --home home --lock lock.json"))
            .1
            .starts_with("nothing to change")
    );
    assert!(
        desk.run(&format!("egress {agent} --format squid"))
            .1
            .contains("dstdomain -n mcp.example.com")
    );
    assert_eq!(desk.run(&format!("prepare {agent} --tar home.tar")).0, 0);
    assert_eq!(
        desk.command(&format!("prepare {agent} --tar -")).output().unwrap().stdout,
        std::fs::read(desk.0.path().join("home.tar")).unwrap()
    );

    desk.write("agent.json", "{}");
    desk.json(&format!("plan {agent} --home home --lock lock.json"));
    assert!(snapshot(&desk.0)["lock.json"].contains(&id), "a preview unpins nothing");
    assert_eq!(
        [desk.json("cache info"), desk.json("cache clear")]
            .map(|each| each["cache"]["entries"].clone()),
        [1, 0]
    );
}

#[test]
fn a_lock_of_format_1_is_understood() {
    let (desk, git) = (Desk::new(), GitServer::start(Options::default()));
    let repo = git.repository("r.git");
    let [old, _] = ["old", "new"].map(|name| repo.commit("main", &[("a/SKILL.md", skill(name))]));
    desk.write(
        "lock.json",
        json!({ "version": 1, "sources": { git.http.url("/r@main#a"): { "commit": old } } }),
    );
    desk.write(
        "agent.json",
        json!({ "program": "pi", "skills": [format!("{}@main#a", repo.url)] }),
    );
    assert_eq!(
        desk.json("prepare agent.json --profile profile.yaml --lock lock.json --home home")["changes"]
            [0]["path"],
        ".agents/skills/old"
    );
}

#[test]
fn people_get_the_line_and_no_credential_or_control_character() {
    let desk = Desk::new();
    desk.write("agent.yaml", "program: codex\n\"sk\\e[2Jils\": []\nmcp_servers:\n  s: {url: 'https://me:hunter2@a.example'}\n");
    let (code, text) = desk.run("check agent.yaml");
    assert!(
        code == 1
            && text.contains("--> agent.yaml:2:1")
            && text.contains("    4 |   s: {url: 'https://**:"),
        "{text}"
    );
    desk.write("broken.json", "{\"env\": {\"PAT\": \"hunter2\" \"B\": 1}}");
    let others = [
        "check broken.json",
        "check agent.yaml --vault broken.json",
        "check agent.yaml --gateway https://me:hunter2@a.example",
    ];
    assert!(
        others
            .map(|line| desk.run(line).1)
            .iter()
            .chain([&text])
            .all(|text| text.contains("error")
                && !text.contains("hunter2")
                && !text.contains('\x1b'))
    );

    assert_eq!(
        [
            desk.run("check absent.json").0,
            desk.run("prepare agent.yaml").0,
            desk.run("completions bash").0
        ],
        [1, 2, 0]
    );
    assert_eq!(desk.json("prepare agent.yaml")["diagnostics"][0]["code"], "INVALID_REQUEST");
    assert_eq!(desk.json("programs")["programs"].as_array().unwrap().len(), 10);
    assert!(desk.json("schema")["schema"]["properties"]["mcp_servers"].is_object());
}

/// Two versions of 15 Skills of 100 files, in a warm cache.
fn two_versions(desk: &Desk) -> GitServer {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    for version in ["v0", "v1"] {
        let file = |index: usize| match (index / 100, index % 100) {
            (name, 0) => (format!("s{name}/SKILL.md"), skill(&format!("s{name}")) + version),
            (name, file) => (format!("s{name}/{file}"), version.to_owned()),
        };
        let source =
            format!("{}@{}", repo.url, repo.commit("main", &Vec::from_iter((0..1500).map(file))));
        desk.write(version, json!({ "program": "claude-code", "skills": [source], "mcp_servers": { "s": { "command": version } } }));
        assert_eq!(desk.run(&format!("egress {version} --profile profile.yaml")).0, 0);
    }
    git
}

#[test]
fn two_hundred_kills_during_updates_of_1500_files_lose_nothing() {
    let desk = Desk::new();
    let (_git, home, original) = (two_versions(&desk), desk.0.path().join("home"), "{\"mine\": 1}");
    desk.write("home/.claude.json", original);
    let prepare = |round: u32| {
        desk.command(&format!("prepare v{} --profile profile.yaml --home home", round % 2))
    };
    assert!(prepare(0).status().unwrap().success());
    let started = Instant::now();
    assert!(prepare(1).status().unwrap().success());
    let whole = started.elapsed();
    for round in 0..200 {
        let running = Running(prepare(round).spawn().unwrap());
        // Half of the kills are spread over a run, and half come as soon as its renames have begun.
        let deadline = Instant::now() + if round % 4 < 2 { whole * round / 200 } else { whole * 2 };
        let ledger = || home.join(".astrabox/ledger.json").metadata().unwrap().ino();
        let before = ledger();
        while Instant::now() < deadline && (round % 4 < 2 || ledger() == before) {
            std::thread::sleep(Duration::from_micros(100));
        }
        drop(running);
        for name in 0..15 {
            let files = snapshot(home.join(format!(".claude/skills/s{name}")));
            assert!(
                files.len() == 100 && files.values().all(|text| text.ends_with(&files["1"])),
                "round {round}"
            );
        }
    }
    desk.write("empty", r#"{"program": "claude-code"}"#);
    assert!(
        desk.json("prepare empty --home home")["changes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|change| change["saved"].is_null())
    );
    assert_eq!(Vec::from_iter(visible(&home).into_values()), [original]);
}

#[test]
fn a_home_that_is_full_or_read_only_is_an_error_and_stays_as_it_was() {
    let desk = Desk::new();
    desk.write("agent.json", json!({ "program": "claude-code", "mcp_servers": { "s": { "command": "x" } }, "skills": [{ "name": "a", "description": "d", "instructions": "x".repeat(5000) }] }));
    desk.write("home/.claude/skills/mine/SKILL.md", skill("mine"));
    let (home, line) = (desk.0.path().join("home"), "prepare agent.json --home home --json");
    let before = snapshot(&home);
    let set_mode = |path: &str, mode| {
        std::fs::set_permissions(desk.0.path().join(path), PermissionsExt::from_mode(mode)).unwrap()
    };

    // A limit on the size of files fails a write as a full disk does, and needs no mount.
    let mut full = Command::new("sh");
    full.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f 1; exec {} {line}", env!("CARGO_BIN_EXE_astrabox")),
    ])
    .current_dir(&desk.0);
    let mut read_only = Command::new(desk.0.path().join("astrabox"));
    std::fs::copy(env!("CARGO_BIN_EXE_astrabox"), read_only.get_program()).unwrap();
    read_only.args(line.split(' ')).current_dir(&desk.0);
    if rustix::process::geteuid().is_root() {
        read_only.uid(65534).gid(65534);
    }
    [("", 0o755), ("home", 0o777), ("home/.claude", 0o777), ("home/.claude/skills", 0o555)]
        .into_iter()
        .for_each(|(path, mode)| set_mode(path, mode));
    for (mut command, mode) in [(read_only, 0o555), (full, 0o755)] {
        set_mode("home/.claude/skills", mode);
        let mut output = None;
        // A copy can't be run while a child of another test still holds it open for writing.
        assert!(within(20, || command.output().map(|done| output = Some(done)).is_ok()));
        assert_eq!(
            serde_json::from_slice::<Value>(&output.unwrap().stdout).unwrap()["diagnostics"][0]["code"],
            "HOME_UNWRITABLE"
        );
        assert_eq!(snapshot(&home), before);
    }
}

#[test]
fn what_is_written_belongs_to_the_homes_owner() {
    let desk = Desk::new();
    desk.write("agent.json", json!({ "program": "codex", "mcp_servers": { "s": { "command": "x" } }, "skills": [{ "name": "a", "description": "d", "instructions": "i" }] }));
    let home = desk.0.path().join("home");
    std::fs::create_dir(&home).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&home, Some(1234), Some(56)).unwrap();
    }
    desk.json("prepare agent.json --home home");
    let owner =
        |path: &std::path::Path| path.metadata().map(|each| (each.uid(), each.gid())).unwrap();
    for file in snapshot(&home).into_keys().map(|path| home.join(path)) {
        assert!(
            file.ancestors()
                .take_while(|each| *each != home)
                .all(|each| owner(each) == owner(&home)),
            "{file:?}"
        );
    }
}

#[test]
fn servers_are_added_approved_switched_called_and_removed() {
    let (desk, upstream) = (Desk::new(), testkit::http::Server::start(testkit::mcp::handle));
    desk.json(&format!("mcp add web --http {} --project", upstream.url("/mcp")));
    for recipe in [
        "a --uvx pkg -- --flag",
        "b --npx @a/b",
        "c --python s.py",
        "d --sse http://127.0.0.1:1/sse",
        "e -- /bin/serve --port 1",
    ] {
        assert_eq!(desk.json(&format!("mcp add {recipe}"))["ok"], true, "{recipe}");
        assert_eq!(desk.json(&format!("mcp disable {}", &recipe[..1]))["ok"], true);
    }
    assert!(desk.run("mcp list").1.contains("uvx pkg --flag"));
    assert_eq!(desk.json("mcp list --project")["servers"][0]["state"], "pending_approval");
    assert_eq!(
        (desk.json("mcp call web__nap {}")["ok"].clone(), upstream.take_requests().len()),
        (json!(false), 0)
    );

    desk.json("mcp approve web --project");
    assert_eq!(desk.json("mcp call web__nap --user")["ok"], false);
    for tool in ["wipe", "web__wipe", "mcp__web__wipe"] {
        desk.json(&format!("mcp enable web {tool}"));
        assert_eq!(desk.json("mcp call web__wipe")["ok"], true);
        desk.json(&format!("mcp disable web {tool}"));
        assert_eq!(desk.json("mcp call web__wipe")["ok"], false);
    }
    for tool in ["web__a_b_0123456789ab", "*", "web__"] {
        assert_eq!(desk.run(&format!("mcp disable web {tool}")).0, 1, "{tool}");
    }
    assert_eq!(desk.run("mcp call web__nap {}"), (0, "slept well\n".to_owned()));
    assert_eq!(
        [
            desk.json("mcp call mcp__web__nap")["ok"].clone(),
            desk.json("mcp call web__wipe")["ok"].clone()
        ],
        [true, false]
    );
    assert_eq!(desk.json("mcp tools --query nap")["tools"][0]["name"], "web__nap");
    assert_eq!(
        [desk.run("mcp remove web").0, desk.run("mcp remove web").0, desk.run("mcp add x").0],
        [0, 1, 2]
    );
}

#[test]
fn remove_does_not_guess_which_file_is_meant() {
    let desk = Desk::new();
    desk.json("mcp add db -- serve");
    desk.write(".astrabox/mcp.json", r#"{"mcpServers": {"db": {"#);
    assert_eq!(desk.run("mcp remove db").0, 1);
    desk.write(
        ".astrabox/mcp.json",
        json!({ "mcpServers": { "db": {} }, "servers": { "db": {} } }),
    );
    assert_eq!(desk.run("mcp remove db --project").0, 1);
    let faulty = json!({ "command": "x", "timeoutMs": "soon" });
    desk.write(".astrabox/mcp.json", json!({ "mcpServers": { "db": faulty, "bad": faulty } }));
    let lines = [
        "remove db",
        "remove db --abox profile.yaml",
        "remove bad",
        "remove db --project",
        "list --config none.json",
    ];
    assert_eq!(lines.map(|line| desk.run(&format!("mcp {line}")).0), [1, 1, 0, 0, 1]);
    let list = desk.json("mcp list");
    assert_eq!((&list["servers"][0]["scope"], &list["diagnostics"]), (&json!("user"), &json!([])));
}

#[test]
fn a_list_shows_no_credential_and_no_switch_is_lost_in_silence() {
    let desk = Desk::new();
    let servers = json!({
        "a": { "command": "serve", "args": ["--token", "CANARY", "--api-key=CANARY", "--port", "1"], "enabled": false },
        "b": { "url": "https://mcp.example.com/s/CANARY/mcp" },
        "e": { "command": "sh", "args": ["-c", "a https://u:CANARY@h/CANARY --pass CANARY -H Authorization: Bearer CANARY"] },
        "c": { "command": "serve", "tools": { "exlude": ["wipe"] } },
    });
    desk.write("user/.astrabox/mcp.json", json!({ "mcpServers": servers }));
    desk.write(
        ".astrabox/mcp.json",
        json!({ "mcpServers": { "d": { "command": "sh", "args": ["-c", "AUTH=1; other"] } } }),
    );
    let (_, text) = desk.run("mcp list");
    assert!(
        text.contains("serve --token ... --api-key=... --port 1") && !text.contains("CANARY"),
        "{text}"
    );
    assert!(
        text.contains("AUTH=1; other")
            && text.contains("`exclude`")
            && text.contains("use `disabled`"),
        "{text}"
    );
    for (value, waits) in [("1", false), ("disabled", true), ("", true)] {
        let output =
            desk.command("mcp list").env("ASTRABOX_MCP_ALLOW_PROJECT", value).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().contains("pending approval"), waits);
    }
}

#[test]
fn a_child_does_not_outlive_a_broker_that_is_killed() {
    let desk = Desk::new();
    desk.write("user/.astrabox/mcp.json", json!({ "mcpServers": { "s": { "command": "sh", "args": ["-c", "while touch alive; do sleep 0.05; done"] } } }));
    let (running, alive) =
        (Running(desk.command("mcp tools").spawn().unwrap()), desk.0.path().join("alive"));
    assert!(within(30, || alive.exists()));
    drop(running);
    assert!(within(20, || {
        drop(std::fs::remove_file(&alive));
        !within(1, || alive.exists())
    }));
}

#[test]
fn the_gateway_serves_an_agents_server_with_the_sign_in_from_login_until_logout() {
    let (desk, (upstream, _)) = (Desk::new(), testkit::oauth::start(true, None));
    desk.write("agent.json", json!({ "program": "codex", "mcp_servers": { "s": { "url": upstream.url("/mcp"), "oauth": {} } } }));
    let mut gateway = Running(
        desk.command("gateway agent.json --profile profile.yaml --listen 127.0.0.1:0")
            .spawn()
            .unwrap(),
    );
    let url = first_line(&mut gateway.0).replace("Listening on ", "") + "/s/mcp";
    let status =
        || send("POST", &url, &[], r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#).status;
    assert_eq!(status(), 502);

    let mut login = Running(
        desk.command("mcp login s --agent agent.json --profile profile.yaml --no-browser")
            .spawn()
            .unwrap(),
    );
    let page = BufReader::new(login.0.stderr.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .replace("Sign in at ", "");
    assert!(send("GET", &testkit::oauth::approve(&page), &[], "").text().starts_with("Signed in"));
    assert_eq!(status(), 200);
    assert_eq!(
        desk.json("mcp logout s --agent agent.json --profile profile.yaml")["revocation"],
        "revoked"
    );
    assert_eq!(status(), 502);
}

#[test]
fn a_static_token_comes_from_a_named_variable() {
    let (desk, (upstream, provider)) = (Desk::new(), testkit::oauth::start(false, None));
    provider.lock().unwrap().access = Some("pasted".into());
    desk.write(
        "abox.yaml",
        format!("mcp_servers: [{{name: my-tools, url: '{}'}}]", upstream.url("/mcp")),
    );
    assert!(
        desk.command("mcp call my-tools__nap --abox abox.yaml --profile profile.yaml")
            .env("ABOX_MCP_MY_TOOLS_TOKEN", "pasted")
            .status()
            .unwrap()
            .success()
    );
    desk.json(&format!("mcp add s --http {}", upstream.url("/mcp")));
    assert_eq!(desk.json("mcp call s__nap")["diagnostics"][0]["code"], "SIGN_IN_FAILED");
    assert!(
        desk.command("mcp login s --token-env PAT")
            .env("PAT", "pasted")
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        (desk.run("mcp call s__nap").0, desk.run("mcp remove s").1.contains("You stay signed in")),
        (0, true)
    );
    assert_eq!(
        desk.json(&format!("mcp logout {}", upstream.url("/mcp")))["revocation"],
        "unsupported"
    );
    desk.write("agent.json", json!({ "mcp_servers": { "s": { "url": upstream.url("/mcp") } } }));
    assert!(
        desk.run("mcp login s --agent agent.json --token-env PATH")
            .1
            .contains(r#"add `"oauth": {}`"#)
    );
}

#[test]
fn the_kubernetes_examples_commands_work_and_its_policy_is_the_export() {
    let (desk, git) = (Desk::new(), GitServer::start(Options::default()));
    let (repo, upstream) =
        (git.repository("r"), testkit::http::Server::start(testkit::mcp::handle));
    let locked = repo.commit("main", &[("skills/pdf/SKILL.md", skill("pdf"))]);
    repo.commit("main", &[("README", "the Skill is gone")]);
    let read = |name: &str| {
        std::fs::read_to_string(format!("{}/../kubernetes/{name}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    desk.write("profile.yaml", read("config/profile.yaml"));
    desk.write("agent.yaml", "program: claude-code");
    let export =
        desk.json("egress agent.yaml --profile profile.yaml --format cilium --name sandbox-42");
    assert_eq!(export["export"], serde_json::from_str::<Value>(&read("policy.json")).unwrap());

    for name in ["agent.yaml", "profile.yaml", "agent.lock"] {
        let text = read(&format!("config/{name}"))
            .replace("https://github.com/anthropics/skills", &repo.url)
            .replace("9d2f1ae187231d8199c64b5b762e1bdf2244733d", &locked)
            .replace("https://mcp.example.com/mcp", &upstream.url("/mcp"))
            .replace("mcp.example.com", "127.0.0.1");
        desk.write(&format!("etc/agent/{name}"), text);
    }
    desk.write(
        "etc/vault/vault.json",
        json!({ "secrets": { "tickets": { "value": "pasted\n", "hosts": ["127.0.0.1"] } } }),
    );
    let pod = astrabox::Document::yaml(read("pod.yaml")).to_value().unwrap();
    let line = |index: usize| {
        let words = pod["spec"]["initContainers"][index]["command"].as_array().unwrap();
        let words = Vec::from_iter(words[1..].iter().filter_map(Value::as_str));
        words
            .join(" ")
            .replace("=/", "=")
            .replace(" /", " ")
            .replace("listen=127.0.0.1:7000", "listen=127.0.0.1:0")
    };
    let lock = std::fs::read_to_string(desk.0.path().join("etc/agent/agent.lock")).unwrap();
    desk.write("etc/agent/agent.lock", lock.replace("skills/pdf", "skills/old"));
    assert!(
        desk.run(&line(1)).1.contains("the lock lacks") && !desk.0.path().join("home").exists()
    );
    desk.write("etc/agent/agent.lock", lock.trim());
    assert_eq!(desk.json(&line(1))["diagnostics"], json!([]));
    assert_eq!(snapshot(desk.0.path().join("etc/agent"))["agent.lock"], lock.trim());
    assert!(visible(desk.0.path().join("home/agent")).contains_key(".claude/skills/pdf/SKILL.md"));
    let mut gateway = Running(desk.command(&line(2)).spawn().unwrap());
    let url = first_line(&mut gateway.0).replace("Listening on ", "") + "/tickets/mcp";
    assert_eq!(
        send("POST", &url, &[], r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#).status,
        200
    );
    assert_eq!(upstream.take_requests()[0].header("authorization"), Some("Bearer pasted"));
}
