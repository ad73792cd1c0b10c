//! What all benchmarks share: a git server with its repositories, and scratch directories.

use std::path::{Path, PathBuf};
use std::process::Command;

use astrabox::{Context, Document, RuntimeProfile};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options};

use crate::measure::binary;
use crate::repositories::{Repository, SHAPES};

const PROFILE: &str = r#"{"networking": {"allowed_hosts": ["127.0.0.1"]}, "registries": {"npm": "http://127.0.0.1:1"}}"#;

pub struct Bench {
    pub git: GitServer,
    pub repositories: [Repository; 3],
    scratch: tempfile::TempDir,
}

impl Bench {
    /// Serves the clones in `folder`, or without it generated repositories.
    pub fn new(folder: Option<&Path>) -> Self {
        let git = GitServer::start(Options::default());
        let repositories = SHAPES.map(|shape| match folder {
            Some(folder) => Repository::cloned(&git, shape.name, folder),
            None => Repository::generated(&git, shape),
        });
        Self { git, repositories, scratch: tempfile::tempdir().unwrap() }
    }

    /// A new directory. None is deleted before the end, which would disturb the file system.
    pub fn directory(&self) -> PathBuf {
        tempfile::tempdir_in(&self.scratch).unwrap().keep()
    }

    /// A new directory with this Agent and the profile.
    pub fn desk(&self, agent: &Value) -> PathBuf {
        let desk = self.directory();
        testkit::write(desk.join("agent.json"), agent.to_string());
        testkit::write(desk.join("profile.json"), PROFILE);
        desk
    }

    /// All Skills of the first repository: about 400 files and 11 MB.
    pub fn large_agent(&self) -> Value {
        let repository = &self.repositories[0];
        let source = |path: &String| repository.source(self.git.http.port, path);
        let skills: Vec<String> = repository.skills.iter().map(source).collect();
        json!({ "program": "claude-code", "skills": skills })
    }
}

/// A context with the profile that every desk has.
pub fn context() -> Context {
    Context::new(RuntimeProfile::parse(&Document::json(PROFILE)).unwrap())
}

/// The command on a desk's Agent, with the desk's cache.
pub fn astrabox(desk: &Path, line: &str) -> Command {
    let mut command = Command::new(binary("astrabox"));
    command.current_dir(desk).env("ASTRABOX_CACHE", "cache");
    command.args(line.split(' ')).args(["agent.json", "--profile", "profile.json"]);
    command
}
