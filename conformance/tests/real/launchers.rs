//! Servers that the real `npx` and `uvx` start.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use astrabox::{
    Agent, BackendError, Context, Document, Home, Pool, Prepared, RuntimeProfile, Sandboxes,
};
use serde_json::{Value, json};
use testkit::http::Server;

use crate::process::Process;
use crate::registries;
use crate::sandbox::{INSPECTOR, Sandbox};

/// Registries whose `zebra` is the inspector.
struct Registries([Server; 3]);

impl Registries {
    fn for_sandbox(sandbox: &mut Sandbox) -> Self {
        let npm = Server::start(registries::npm("http", &format!("#!/bin/sh\nexec {INSPECTOR}")));
        let module = format!("import os\ndef main(): os.execl('{INSPECTOR}', 'inspector')");
        let files = Server::start(registries::wheel(&module));
        let index = Server::start(registries::index(&files.url("")));
        let profile = json!({
            "networking": { "allowed_hosts": ["127.0.0.1"] },
            "registries": { "npm": npm.url(""), "pypi": index.url("/simple") },
        });
        let profile = RuntimeProfile::parse(&Document::from_value(&profile)).unwrap();
        sandbox.context = Context::new(profile).program(sandbox.program);
        Self([npm, files, index])
    }

    fn take_paths(&self) -> Vec<String> {
        let requests = self.0.iter().flat_map(Server::take_requests);
        let paths = requests.map(|request| request.path().to_owned());
        // OpenCode asks for a package of its own, whatever its servers are.
        paths.filter(|path| !path.starts_with("/@opencode-ai")).collect()
    }
}

fn agent() -> Value {
    let servers = json!({
        "vianpx": { "command": "npx", "args": ["-y", "zebra"] },
        "viauvx": { "command": "uvx", "args": ["zebra"] },
    });
    json!({ "mcp_servers": servers })
}

fn assert_both_answer(sandbox: &Sandbox) {
    let seen = sandbox.run(vec![("vianpx", "nap", json!({})), ("viauvx", "nap", json!({}))]);
    assert!(seen.results.iter().all(|result| result.contains("slept well")), "{:?}", seen.results);
}

async fn after_the_plans_commands_no_registry_is_asked(program: &'static str) {
    let mut sandbox = Sandbox::new(program);
    let registries = Registries::for_sandbox(&mut sandbox);
    sandbox.prepare(&agent()).await;
    assert!(!registries.take_paths().is_empty());
    assert_both_answer(&sandbox);
    assert_eq!(registries.take_paths(), [""; 0]);
}

crate::on_each_program!(after_the_plans_commands_no_registry_is_asked);

#[tokio::test]
async fn without_those_commands_each_launcher_downloads_for_itself() {
    let mut sandbox = Sandbox::new("claude-code");
    let registries = Registries::for_sandbox(&mut sandbox);
    sandbox.prepare(&agent()).await;
    std::fs::remove_dir_all(sandbox.home.join(".cache")).unwrap();
    registries.take_paths();
    assert_both_answer(&sandbox);
    assert!(registries.take_paths().contains(&"/zebra.tgz".to_owned()));
}

/// Makes homes in a directory, and runs their plans' commands.
struct Homes(PathBuf);

#[async_trait::async_trait]
impl Sandboxes for Homes {
    type Sandbox = PathBuf;

    async fn create(&self, prepared: &Arc<Prepared>) -> Result<PathBuf, BackendError> {
        let home = tempfile::tempdir_in(&self.0).unwrap().keep();
        prepared.plan().apply(&Home::open(&home).unwrap()).unwrap();
        let setup = &prepared.plan().sandbox;
        for arguments in &setup.commands {
            let mut command = Command::new(&arguments[0]);
            command.args(&arguments[1..]).current_dir(&home).env_clear().envs(&setup.variables);
            command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &home);
            assert!(Process::start(&mut command).succeeds());
        }
        Ok(home)
    }
}

#[tokio::test]
async fn a_pools_sandbox_has_fetched_its_packages_by_the_time_it_is_claimed() {
    let mut sandbox = Sandbox::new("claude-code");
    let registries = Registries::for_sandbox(&mut sandbox);
    sandbox.prepare(&agent()).await;
    let (agent, _) = Agent::read(&Document::from_value(&agent()), Some("claude-code")).unwrap();
    let pool = Pool::new(sandbox.astrabox.clone(), Homes(sandbox.root.path().to_owned()), 1);
    pool.warm("a", &agent, &sandbox.context).await.unwrap();
    registries.take_paths();

    // On this runtime the pool makes the next one only once the test waits, which it never does.
    sandbox.home = pool.claim("a", &agent, &sandbox.context).await.unwrap().sandbox;
    assert_both_answer(&sandbox);
    assert_eq!(registries.take_paths(), [""; 0]);
}
