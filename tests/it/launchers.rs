//! Which servers' packages are fetched ahead, and by which commands.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use astrabox::home::ServerState;
use serde_json::{Value, json};

use crate::world::{World, profile};

fn world() -> World {
    let registries = json!({ "npm": "https://npm.test", "pypi": "https://pypi.test" });
    World { context: profile(json!({ "registries": registries })), ..World::new() }
}

fn agent(server: &Value) -> Value {
    json!({ "program": "claude-code", "mcp_servers": { "s": server } })
}

fn launching(line: &str) -> Value {
    let (command, arguments) = line.split_once(' ').unwrap();
    json!({ "command": command, "args": Vec::from_iter(arguments.split(' ')) })
}

/// Adds a shell script to the commands that [`fetches`] finds.
fn add_command(world: &World, name: &str, script: &str) {
    let bin = world.root.path().join("bin");
    let text = bin.join(format!("{name}.text"));
    testkit::write(&text, format!("#!/bin/sh\n{script}\n"));
    // A file that this process has had open can't be run while another test starts a child.
    assert!(Command::new("cp").arg(text).arg(bin.join(name)).status().unwrap().success());
    std::fs::set_permissions(bin.join(name), PermissionsExt::from_mode(0o755)).unwrap();
}

/// Runs the plan's commands with an `npx` and a `uv` that fail, and gives the directory and the
/// arguments of each call, without the options that all have.
async fn fetches(world: &World, agent: &Value) -> Vec<String> {
    let bin = world.root.path().join("bin");
    for name in ["npx", "uv"] {
        add_command(
            world,
            name,
            &format!("echo \"$NPM_CONFIG_CACHE$UV_TOOL_DIR {name} $*\"; exit 1"),
        );
    }
    let mut calls = Vec::new();
    for arguments in &world.prepare(agent).await.unwrap().plan().sandbox.commands {
        let mut command = Command::new(&arguments[0]);
        command.args(&arguments[1..]).env_clear().env("HOME", "~").env("PATH", &bin);
        let output = command.output().unwrap();
        assert!(output.status.success());
        let is_usual = |word: &&str| {
            ["--yes", "--no-", "--log", "--fetch", "--quiet", "--upgrade"]
                .iter()
                .any(|start| word.starts_with(start))
        };
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            calls.push(Vec::from_iter(line.split(' ').filter(|word| !is_usual(word))).join(" "));
        }
    }
    calls
}

#[tokio::test]
async fn a_package_is_fetched_into_the_directory_that_its_server_is_given() {
    let world = world();
    for (line, expected) in [
        ("npx -y @scope/server /data", "npx --package=@scope/server -- true"),
        ("npx server@latest --port 1", "npx --package=server@latest -- true"),
        ("npx --yes -- server", "npx --package=server -- true"),
        ("npx -q -p a --package=b@^1 run", "npx --package=a --package=b@^1 -- true"),
        ("npx -y it's@$(id);x", "npx --package=it's@$(id);x -- true"),
        ("uvx server --zone UTC", "uv tool install server"),
        (
            "uvx -p 3.12 --with=a --from b[x]==1 run",
            "uv tool install --python=3.12 --with=a b[x]==1",
        ),
    ] {
        let agent = agent(&launching(line));
        world.install(&agent).await.unwrap();
        let entry = &world.json(".claude.json")["mcpServers"]["s"];
        let directory =
            entry["env"]["NPM_CONFIG_CACHE"].as_str().or(entry["env"]["UV_TOOL_DIR"].as_str());
        let directory = directory.unwrap().replace("${HOME}", "~");
        assert_eq!(fetches(&world, &agent).await, [format!("{directory} {expected}")]);
        assert_eq!(entry["args"], launching(line)["args"]);
    }
}

#[tokio::test]
async fn a_server_is_left_alone_unless_it_is_certain_what_it_downloads() {
    let world = world();
    let lines = [
        "npx tsx server.ts",
        "npx -y ./server",
        "npx -y github:owner/server",
        "npx -y owner/server",
        "npx -y server.tgz",
        "npx --registry https://other.test -y server",
        "npx -y ${SERVER}",
        "npx -y",
        "uvx --from git+https://git.test/server server",
        "uvx --index other server",
        "uvx python server.py",
        "bunx server",
    ];
    let mut servers = Vec::from(lines.map(launching));
    for (key, value) in
        [("cwd", json!("/work")), ("env", json!({ "npm_config_prefer_offline": "false" }))]
    {
        servers.push(json!({ "command": "npx", "args": ["-y", "server"], key: value }));
    }
    for server in servers {
        assert_eq!(fetches(&world, &agent(&server)).await, [""; 0], "{server}");
        world.install(&agent(&server)).await.unwrap();
        assert!(!world.read(".claude.json").contains("astrabox-servers"), "{server}");
    }
    assert_eq!(fetches(&World::new(), &agent(&launching("npx -y server"))).await, [""; 0]);
    // The sandbox has a command of this name.
    assert_eq!(fetches(&world, &agent(&launching("npx -y uv"))).await, [""; 0]);
}

#[tokio::test]
async fn a_package_of_several_servers_is_fetched_once() {
    let servers = json!({ "a": launching("npx -y server a"), "b": launching("npx -y server b") });
    let agent = json!({ "program": "codex", "mcp_servers": servers });
    assert_eq!(fetches(&world(), &agent).await.len(), 1);
}

#[tokio::test]
async fn a_users_own_entry_of_the_same_server_still_serves() {
    let world = world();
    let server = launching("npx -y server");
    world.write(".claude.json", json!({ "mcpServers": { "s": server } }).to_string());
    let report = world.install(&agent(&server)).await.unwrap();
    assert_eq!(report.servers["s"], ServerState::Configured);
    assert_eq!(world.json(".claude.json")["mcpServers"]["s"], server);
}

#[tokio::test]
async fn a_server_that_asks_uvx_for_the_latest_is_fetched_and_written_as_it_is() {
    let world = world();
    let agent = agent(&launching("uvx aws.server@latest"));
    let [fetch] = &fetches(&world, &agent).await[..] else { panic!("not one fetch") };
    assert!(fetch.ends_with(" uv tool install aws.server"), "{fetch}");
    world.install(&agent).await.unwrap();
    let entry = &world.json(".claude.json")["mcpServers"]["s"];
    assert_eq!(entry["args"], json!(["aws.server@latest"]));
    assert!(!entry.to_string().contains("UV_"), "{entry}");
}

#[tokio::test]
async fn a_variable_that_only_starts_like_a_launchers_changes_nothing() {
    let mut server = launching("npx -y server");
    server["env"] = json!({ "HOMEASSISTANT_URL": "x", "PATH_TO_DB": "y", "NODE_RED_URL": "z" });
    assert_eq!(fetches(&world(), &agent(&server)).await.len(), 1);
}

#[tokio::test]
async fn a_fetch_has_a_deadline_and_leaves_nothing_if_that_passes() {
    let world = world();
    add_command(&world, "timeout", "echo \"$NPM_CONFIG_CACHE after $1\"; exit 124");
    add_command(&world, "rm", "echo \"$2 is deleted\"");
    let calls = fetches(&world, &agent(&launching("npx -y server"))).await;
    let directory = calls[0].split(' ').next().unwrap();
    assert_eq!(calls, [format!("{directory} after 300"), format!("{directory} is deleted")]);
}
