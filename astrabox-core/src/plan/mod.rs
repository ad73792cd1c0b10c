//! From an Agent to the wanted state of a home, worked out without looking at any home.
//!
//! The steps are, in order: gather all that the Agent asks for, check its secrets, join it with
//! what was fetched into a [`Resolved`], and have the program write that into a [`Plan`]. None of
//! them needs a network.

mod build;
mod command_skills;
mod downloads;
pub(crate) mod extensions;
mod gateway;
pub(crate) mod grants;
mod inventory;
pub(crate) mod launchers;
mod links;
mod model;
mod name_conflicts;
pub(crate) mod needed_host;
mod network;
mod own_parts;
mod plugins;
pub(crate) mod portability;
pub(crate) mod resolved;
pub(crate) mod secrets;
mod servers;
mod slips;
pub(crate) mod source_request;
mod target;
mod unfillable;
mod unsupported;
mod variables;
mod writer;

use std::sync::Arc;

use serde_json::json;

use crate::agent::{Agent, McpServer};
use crate::audit::recorder::Recorder;
use crate::diagnostic::Diagnostics;
use crate::document::Document;
use crate::files::{Digest, RelPath};
use crate::links::MountContents;
use crate::program::{Entry, HomeCheck, Installed, Item, Layout, Place, Registry, SandboxSetup};
use needed_host::NeededHost;
pub use plugins::{PartOutcome, PartReport, PluginReport};
pub use resolved::Resolved;
pub use target::Target;

/// Says whether a document is a valid Agent that its program honours, and returns it with the
/// warnings.
///
/// This gives the same verdict as the `astrabox` crate's `check`, short of what that looks up: the
/// catalog's entries, the vault's secrets, and whether the profile allows each host and source.
pub fn check(
    document: &Document,
    programs: &Registry,
    target: &Target,
) -> Result<(Agent, Diagnostics), Diagnostics> {
    let (agent, mut problems) = Agent::read(document, None)?;
    let program = programs.program_of(&agent, &mut problems);
    let declaration = program.map(|program| program.declaration());
    let resolved = problems.absorb(Resolved::without_fetching(&agent, declaration, target));
    if let Some(program) = program {
        problems.absorb(Plan::build(program, &resolved, target));
    } else if !problems.has_errors() {
        problems.extend(portability::check_portability(&agent, programs, target));
    }
    document.locate(problems).finish(agent)
}

/// The entries that a home should hold, and what the embedder must do in the sandbox.
///
/// A plan knows nothing of any one home and holds no secret. [`apply`](Self::apply) it,
/// [`diff`](Self::diff) it or [`write_tar`](Self::write_tar) it, any number of times.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) program: &'static str,
    pub(crate) export_only: bool,
    pub(crate) layout: Layout,
    pub(crate) places: Vec<Place>,
    /// Where the program looks for Skills, if it knows them by their frontmatter.
    pub(crate) named_by_frontmatter: Vec<RelPath>,
    pub(crate) items: Vec<Item>,
    pub(crate) installed: Installed,
    pub(crate) home_check: Option<HomeCheck>,
    plugin_servers: Vec<McpServer>,
    gateway_servers: Vec<McpServer>,
    plugins: Vec<PluginReport>,
    downloads: Vec<NeededHost>,
    bridged_hosts: Vec<NeededHost>,
    /// The Skills and plugins that homes link to, and don't hold.
    pub(crate) linked: Option<Arc<MountContents>>,
    pub(crate) recorder: Recorder,
    /// What the embedder must do in the sandbox.
    pub sandbox: SandboxSetup,
}

impl Plan {
    /// The same plan, whose applies are reported.
    #[doc(hidden)]
    pub fn recorded_by(self, recorder: Recorder) -> Self {
        Self { recorder, ..self }
    }

    /// The program's id.
    pub fn program(&self) -> &str {
        self.program
    }

    /// The plugins' servers that the program will start, or connect to itself.
    pub fn plugin_servers(&self) -> impl Iterator<Item = &McpServer> + Clone {
        self.plugin_servers.iter()
    }

    /// The plugins' servers that the program expects at the gateway, each as `PLUGIN.SERVER`.
    pub fn plugin_gateway_servers(&self) -> &[McpServer] {
        &self.gateway_servers
    }

    /// What becomes of each plugin's parts, in a home where nothing of the user's is in the way.
    pub fn plugins(&self) -> &[PluginReport] {
        &self.plugins
    }

    /// The hosts of the remote servers that commands such as `mcp-remote` stand for.
    #[doc(hidden)]
    pub fn bridged_hosts(&self) -> &[NeededHost] {
        &self.bridged_hosts
    }

    /// The hosts that the program and its servers' launchers download from.
    #[doc(hidden)]
    pub fn downloads(&self) -> &[NeededHost] {
        &self.downloads
    }

    /// A digest of all that the plan writes and asks for. Equal plans give equal homes.
    pub fn fingerprint(&self) -> Digest {
        let entries = self.items.iter().flat_map(|item| &item.entries).map(|entry| match entry {
            Entry::Value(file, selector, value) => {
                Digest::of_value(&json!([file.path, selector, value]))
            }
            Entry::Tree(path, files) => {
                Digest::of_parts([path.as_str().as_bytes(), files.digest().as_ref()])
            }
        });
        let rest = Digest::of_value(&json!([self.program, self.sandbox]));
        let at_gateway = self.gateway_servers.iter().map(|server| Digest::of_value(&json!(server)));
        Digest::of_parts(entries.chain([rest]).chain(at_gateway))
    }
}
