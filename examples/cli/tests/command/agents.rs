//! Checking, preparing, locking and exporting an Agent.

use serde_json::{Value, json};
use testkit::client::{first_line, send};
use testkit::git::{GitServer, Options};
use testkit::{Running, skill, snapshot, visible};

use crate::Desk;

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
            && text.contains("    4 |   s: {url: 'https://me:*******@a.example'}"),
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

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let desk = Desk::new();
    desk.write("agent.yaml", "program: pi");
    for line in [
        "egress agent.yaml --format cilium",
        "--json check agent.yaml",
        "prepare agent.yaml --tar -",
    ] {
        let output = desk.command_after("exec >/dev/full", line).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}");
        assert!(complaint.contains("No space left on device"), "{complaint}");
    }
}
