//! A sandbox: a home that is prepared, and a real program started on it for one prompt.

use std::path::PathBuf;
use std::process::Command;

use astrabox::program::{Layout, SandboxSetup};
use astrabox::{AstraBox, Context, Diagnostics, Document, Home, LinkStore, Report, RuntimeProfile};
use serde_json::{Value, json};

use crate::launch::Launch;
use crate::model::{Call, StandIn, Transcript};
use crate::mount::Mount;
use crate::process::Process;

pub const INSPECTOR: &str = env!("CARGO_BIN_EXE_inspector");

/// How a home holds its Skills and plugins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Copied,
    /// As links into a read-only mount.
    Linked,
}

pub struct Sandbox {
    /// The last plan's. They go before the directory that holds them.
    mounts: Vec<Mount>,
    pub program: &'static str,
    pub astrabox: AstraBox,
    pub context: Context,
    /// Also the local root.
    pub root: tempfile::TempDir,
    pub home: PathBuf,
    /// Where the program is started.
    pub project: PathBuf,
    pub model: StandIn,
    /// What the last plan asked of the embedder.
    asked: SandboxSetup,
    /// The last plan's.
    pub warnings: Diagnostics,
}

impl Sandbox {
    pub fn new(program: &'static str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let profile =
            Document::from_value(&json!({ "networking": { "allowed_hosts": ["127.0.0.1"] } }));
        std::fs::create_dir(root.path().join("project")).unwrap();
        Self {
            mounts: Vec::new(),
            program,
            astrabox: AstraBox::builder().local_root(root.path()).build().unwrap(),
            context: Context::new(RuntimeProfile::parse(&profile).unwrap()).program(program),
            home: root.path().join("home"),
            project: root.path().join("project"),
            root,
            model: StandIn::start(None),
            asked: SandboxSetup::default(),
            warnings: Diagnostics::default(),
        }
    }

    pub fn in_form(program: &'static str, form: Form) -> Self {
        let mut sandbox = Self::new(program);
        if form == Form::Linked {
            let [store, mount] = ["store", "mount"].map(|name| sandbox.root.path().join(name));
            let store = LinkStore::new(store).unwrap().mounted_at(mount.to_str().unwrap()).unwrap();
            sandbox.context = sandbox.context.layout(Layout::default().linked_to(store));
        }
        sandbox
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        testkit::write(self.root.path().join(path), content);
    }

    pub async fn accepts(&self, agent: &Value) -> bool {
        self.astrabox.check(&Document::from_value(agent), &self.context).await.is_ok()
    }

    /// Writes the home, and does what the plan asks of the embedder.
    pub async fn prepare(&mut self, agent: &Value) -> Report {
        let prepared = self
            .astrabox
            .prepare_document(&Document::from_value(agent), &self.context)
            .await
            .unwrap();
        let report = prepared.plan().apply(&Home::create(&self.home).unwrap()).unwrap();
        self.warnings = prepared.warnings().clone();
        self.asked = prepared.plan().sandbox.clone();
        self.mounts.clear();
        for mount in &self.asked.mounts {
            self.mounts.push(Mount::read_only(&mount.from, mount.to.clone()));
        }
        for arguments in &self.asked.commands {
            let mut process = Process::start(self.command(&arguments[0]).args(&arguments[1..]));
            assert!(process.succeeds(), "{arguments:?}: {}", process.output());
        }
        report
    }

    /// A command with only the variables that a sandbox would have.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(&self.project).env_clear().env("HOME", &self.home);
        command.env("PATH", std::env::var_os("PATH").unwrap()).envs(&self.asked.variables);
        command.envs([
            ("TERM", "dumb"),
            ("T_VAR", "a-variable"),
            ("npm_config_fetch_retries", "0"),
        ]);
        command
    }

    /// Runs one prompt, in which a model of the embedder's makes these calls.
    pub fn run(&self, calls: Vec<Call>) -> Transcript {
        self.run_as(Launch::with_model(&self.model.url(), "none"), calls)
    }

    #[track_caller]
    pub fn run_as(&self, launch: Launch<'_>, calls: Vec<Call>) -> Transcript {
        self.run_command(&mut self.prompt_command(launch), calls)
    }

    #[track_caller]
    pub fn run_command(&self, command: &mut Command, calls: Vec<Call>) -> Transcript {
        self.model.script(calls);
        let mut process = Process::start(command);
        let succeeded = process.succeeds();
        let transcript = self.model.take_transcript();
        let output = process.output();
        assert!(succeeded && transcript.reached_the_model(), "{output}");
        assert!(transcript.made_every_call(), "{:#?}\n{output}", transcript.results);
        transcript
    }
}
